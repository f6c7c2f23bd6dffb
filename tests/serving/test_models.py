import json
from collections import Counter
from contextlib import ExitStack, closing

import openai
import pytest

from tests.support.serving import ask, connect
from tests.support.waiting import until

MODELS = "/proxy/models/main"


def client_of(web):
    return openai.OpenAI(base_url=web.traffic.model_urls[-1], api_key=web.moorage.token, max_retries=0)


def chat(*contents, model="m"):
    return json.dumps({"messages": [{"role": "user", "content": each} for each in contents], "model": model})


def test_the_endpoint_lists_models_and_routes_by_name_with_streaming(serve, moorage):
    llama = serve(model="meta/llama", env=["MARK=llama"])
    asleep = {"replicas": "0..1", "scaling": {"metric": "rps", "target": 1}}
    serve(model={"name": "qwen", "format": "openai", "prefix": "/api"}, env=["MARK=qwen"], **asleep)
    with client_of(llama) as client:
        assert sorted(model.id for model in client.models.list()) == ["meta/llama", "qwen"]
        assert client.models.retrieve("meta/llama").owned_by == "main"
        for model, mark in (("meta/llama", "llama"), ("qwen", "qwen")):
            stream = client.chat.completions.create(model=model, messages=[], stream=True)
            assert "".join(chunk.choices[0].delta.content for chunk in stream) == f"Hello from {mark}"
        with pytest.raises(openai.NotFoundError, match="`GET models` lists"):
            client.chat.completions.create(model="gpt", messages=[])

    def post(path, body, token=moorage.token):
        return ask(llama.port, MODELS + path, token=token, body=body)

    large = chat("x" * (10 << 20), model="qwen")
    seen = post("/v1/embeddings", large).seen
    assert (seen["path"], seen["size"], "authorization" in seen["headers"]) == ("/api/embeddings", len(large), False)
    assert post("/chat/completions", chat(model="qwen"), token="").status == 401
    assert [post("/chat/completions", body).status for body in ("{", "[]", '{"model": 1}')] == [404] * 3
    assert "has a model of the same name" in serve(name="zz-twin", model="qwen").traffic.problem


def test_a_models_default_probe_asks_for_one_token_and_its_limits_hold_at_the_endpoint(moorage, serve):
    web = serve(model="m", rate_limits=[{"prefix": "/v1/chat", "rps": 1 / 60}])
    (probe,) = moorage.client.services.replica(web.name).spec.service.probes
    assert (probe.method, probe.url, json.loads(probe.body)["max_tokens"]) == ("POST", "/v1/chat/completions", 1)

    def status(path):
        return ask(web.port, MODELS + path, token=moorage.token, body=chat()).status

    assert [status(path) for path in ("/chat/completions", "/v1/chat/completions", "/embeddings")] == [200, 429, 200]
    assert web.ask("/v1/chat/completions", body=chat()).status == 429
    assert status("//chat/completions") == 400


def test_prompts_with_one_start_go_to_one_replica_unless_it_is_overloaded(serve, moorage, tmp_path):
    web = serve(model="m", routing="prefix", replicas=3)

    def replica(body, path=f"{MODELS}/chat/completions"):
        return ask(web.port, path, token=moorage.token, body=body).seen["replica"]

    starts = [f"{number} " + 'You are a "helpful" assistant. ' * 9 for number in range(30)]
    homes = [replica(chat(start)) for start in starts]
    assert set(homes) == {"0", "1", "2"}
    assert [replica(chat(start + "More.", "A second turn")) for start in starts] == homes
    assert [replica(chat([{"type": "text", "text": start}])) for start in starts] == homes
    direct = [replica(json.dumps({"prompt": start + "?"}), f"{web.path}/v1/completions") for start in starts]
    assert direct == homes
    assert len({replica(chat("Hi", f"Turn {number}")) for number in range(10)}) == 1

    with ExitStack() as stack:
        links = [stack.enter_context(closing(connect(web.port))) for _ in range(12)]
        for link in links:
            headers = {"Authorization": f"Bearer {moorage.token}"}
            link.request("POST", f"{MODELS}/chat/completions?gate={tmp_path}/gate", chat(starts[0]), headers)
        until(lambda: web.traffic.in_flight == len(links))
        (tmp_path / "gate").touch()
        spread = Counter(json.loads(link.getresponse().read())["replica"] for link in links)
    assert len(spread) > 1
