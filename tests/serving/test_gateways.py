import json
import socket
import ssl
from contextlib import closing, suppress

import pytest
import yaml

from moorage_server.authority import Authority
from tests.support.acme import pebble
from tests.support.installation import read_until
from tests.support.serving import Load, Served, ask, connect
from tests.support.waiting import free_port, until


def apply_gateway(moorage, code=0, **keys):
    keys = {"type": "gateway", "name": "edge", "domain": "apps.test", **keys}
    return moorage.cli("apply", "-y", "-f", moorage.write("gateway.yml", yaml.safe_dump(keys)), code=code)


def own_certificate(folder, name="*.apps.test"):
    folder.mkdir()
    file = Authority(folder).certify([name], folder)
    return {"type": "file", "path": str(file)}, ssl.create_default_context(cafile=folder / "ca.crt")


def answer(*arguments, **options):
    with suppress(OSError):
        return ask(*arguments, **options)
    return None


def test_a_gateway_serves_each_service_and_the_models_under_its_domain(serve, moorage, tmp_path):
    certificate, trust = own_certificate(tmp_path / "ca")
    web, token = serve(model="m"), moorage.token
    assert "Point the DNS record *.apps.test" in apply_gateway(moorage, certificate=certificate).err
    plain, apart, host = serve(https=False), serve(gateway=False), f"{web.name}.apps.test"
    assert web.traffic.urls[0] == f"https://{host}:{moorage.https_port}/"
    seen = ask(moorage.https_port, "/a", host=host, tls=trust, token=token).seen
    assert (seen["path"], seen["headers"]["x-forwarded-proto"]) == ("/a", "https")
    assert ask(moorage.https_port, host=host, tls=trust).status == 401
    assert ask(moorage.http_port, "/a?b", host=host).headers["location"] == f"https://{host}:{moorage.https_port}/a?b"
    assert ask(moorage.http_port, host=f"{plain.name}.apps.test", token=token).status == 200
    assert ask(moorage.http_port, host=f"{apart.name}.apps.test", token=token).status == 404
    assert ask(moorage.http_port, f"{apart.path}/", token=token).status == 404
    assert ask(web.port, f"{apart.path}/", host=f"{plain.name}.apps.test", token=token).seen["path"] == "/"
    models = {"host": "gateway.apps.test", "tls": trust, "token": token}
    assert ask(moorage.https_port, "/v1/completions", body='{"model": "m"}', **models).seen["path"] == "/v1/completions"
    assert "PRIVATE" not in moorage.cli("gateway", "get", "edge", "--json").out

    renewed, new_trust = own_certificate(tmp_path / "next")
    with closing(connect(moorage.https_port, host=host, tls=trust)) as kept:
        apply_gateway(moorage, certificate=renewed)
        assert ask(moorage.https_port, host=host, tls=new_trust, token=token).status == 200
        kept.request("GET", "/", headers={"Authorization": f"Bearer {token}"})
        assert kept.getresponse().status == 200

    apply_gateway(moorage, name="other", domain="${{ run.project_name }}.Other.test", certificate=None)
    moorage.cli("gateway", "update", "other", "--set-default")
    assert ask(moorage.http_port, host=f"{web.name}.main.other.test", token=token).status == 200
    assert [each["spec"]["default"] for each in json.loads(moorage.cli("gateway", "--json").out)["gateways"]] == [
        False,
        True,
    ]
    moorage.cli("gateway", "delete", "-y", "edge", "other")
    until(lambda: answer(moorage.http_port) is None, "its port to close")
    assert web.ask().status == 200


def test_a_bad_certificate_or_domain_is_refused_and_a_taken_port_is_named(serve, moorage, tmp_path):
    certificate, _ = own_certificate(tmp_path / "ca")
    other, _ = own_certificate(tmp_path / "other", "*.other.test")
    cases = {
        "is for *.other.test, and must be for `*.apps.test`": {"certificate": other},
        "`certificate.key_path` is not the key of": {"certificate": {**certificate, "key_path": other["path"]}},
        "is for web.apps.test, and must": {"certificate": own_certificate(tmp_path / "one", "web.apps.test")[0]},
        "is not a certificate in PEM": {"certificate": {"type": "file", "path": "gateway.yml"}},
        "cannot be read": {"certificate": {"type": "file", "path": "missing.pem"}},
        "must be a DNS name": {"domain": "apps.test:80"},
        "`backend` is refused": {"backend": "aws"},
    }
    for message, keys in cases.items():
        assert message in apply_gateway(moorage, code=1, **keys).err
    with socket.create_server(("127.0.0.1", moorage.http_port)):
        said = apply_gateway(moorage, code=1, certificate=None).err
        assert f"cannot listen on 127.0.0.1:{moorage.http_port}: address already in use" in said
        web = serve()
        assert web.ask().status == 200
    until(lambda: not moorage.client.gateways.get("edge").problem, "another try")
    assert ask(moorage.http_port, host=f"{web.name}.apps.test", token=moorage.token).status == 200
    assert "has the domain apps.test already" in apply_gateway(moorage, code=1, name="twin").err


def test_an_authority_that_cannot_be_reached_is_named(serve, moorage):
    apply_gateway(moorage)
    web = serve()
    until(lambda: "has no certificate yet: https://127.0.0.1:9/ failed" in web.traffic.problem)
    assert web.ask().status == 200


@pytest.mark.acme
def test_certificates_are_obtained_and_renewed_through_acme(plain, tmp_path):
    with pebble(tmp_path, plain.http_port, lifetime=15) as (settings, trust):
        plain.configure(**settings)
        apply_gateway(plain.up())
        web = Served(plain, model="m").apply().ready()
        secure = {"host": f"{web.name}.apps.test", "tls": trust}
        assert until(lambda: answer(plain.https_port, token=plain.token, **secure), "a certificate").status == 200
        until(lambda: answer(plain.https_port, host="gateway.apps.test", tls=trust), "one for the models")

        def serial():
            with closing(connect(plain.https_port, **secure)) as link:
                return link.sock.getpeercert()["serialNumber"]

        first = serial()
        until(lambda: serial() != first, "its renewal")
    assert web.traffic.problem == ""
    assert secure["host"] in plain.cli("gateway", "get", "edge").out


def test_a_joined_envoy_serves_its_gateway_counts_with_the_rest_and_is_waited_for(serve, moorage, tmp_path):
    apply_gateway(moorage, certificate=None)
    web, apart, port = serve(env=["MARK=a"]), serve(gateway=False), free_port()
    token = moorage.cli("gateway", "invite", "edge").out.strip()
    join = ("gateway", "join", "--host", "127.0.0.1", "--http-port", port, "--https-port", port + 1)
    assert "not a whole token" in moorage.cli(*join, token[:20], code=1).err
    there = Served(moorage, name=web.name)
    there.port, there.path, where = port, "", {"host": f"{web.name}.apps.test"}
    with moorage.background(moorage.program, *join, token) as joined:
        assert until(lambda: answer(port, token=moorage.token, **where), "its start").seen["mark"] == "a"
        assert there.ask(token="", **where).status == 401
        assert ask(port, f"{apart.path}/", token=moorage.token).status == 404
        assert web.ask().status == 200
        until(lambda: web.traffic.windows[2].requests == 2, "both Envoys' counts")
        assert list(web.traffic.tunnelled_replicas) == [0]
        with Load(there, **where) as load:
            load.await_more()
            web.apply(env=["MARK=b"]).ready()
            load.await_more()
        assert load.failures == []

        (invited,) = moorage.client.gateways.get("edge").envoys
        assert list(invited.connected) == [socket.gethostname()]
        moorage.cli("gateway", "evict", "edge", invited.id)
        read_until(joined, "That token has been evicted")
        assert (joined.wait(), answer(port)) == (1, None)
    assert "has been evicted" in moorage.cli(*join, token, code=1).err
