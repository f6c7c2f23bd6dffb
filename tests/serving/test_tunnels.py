"""Through an Envoy that has joined, and so has only tunnels to the replicas on the server's host."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect as websocket

from moorage_proxy.relay import DIAL_PATIENCE
from tests.serving.test_gateways import answer, apply_gateway
from tests.serving.test_routing import GRPC_APP
from tests.support.serving import ask, connect, download_slowly
from tests.support.waiting import free_port, until

UNREACHED = "No replica of the service could be reached.\n"


@pytest.fixture
def port(moorage):
    apply_gateway(moorage, certificate=None)
    token, port = moorage.cli("gateway", "invite", "edge").out.strip(), free_port()
    join = ("gateway", "join", "--host", "127.0.0.1", "--http-port", port, "--https-port", port + 1, token)
    with moorage.background(moorage.program, *join):
        until(lambda: answer(port), "its start")
        yield port


def test_a_tunnel_that_cannot_open_says_so_in_each_protocol_and_is_not_kept(serve, moorage, port):
    moorage.write("app.py", GRPC_APP)
    host = f"{serve(auth=False).name}.apps.test"
    rpc = serve(auth=False, files=["app.py"], commands=[f"exec {sys.executable} app.py"])
    options = [("grpc.default_authority", f"{rpc.name}.apps.test"), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(f"127.0.0.1:{port}", options) as channel:
        with moorage.without_relay():
            for body in (None, b"x" * 100_000):
                reply = ask(port, host=host, body=body)
                assert (reply.status, reply.headers["retry-after"], reply.body.decode()) == (503, "10", UNREACHED)
                assert "x-moorage-unreached" not in reply.headers
            with pytest.raises(InvalidStatus, match="503"):
                websocket(f"ws://{host}/", sock=connect(port).sock, proxy=None)
            with pytest.raises(grpc.RpcError) as refusal:
                HealthStub(channel).Check(HealthCheckRequest())
            assert (refusal.value.code(), refusal.value.details()) == (grpc.StatusCode.UNAVAILABLE, UNREACHED)
        assert HealthStub(channel).Check(HealthCheckRequest()).status == HealthCheckResponse.SERVING
    assert ask(port, host=host).status == 200


def test_a_slow_caller_gets_all_of_a_reply_that_ends_with_its_connection(serve, port):
    host = f"{serve(auth=False).name}.apps.test"
    sizes = list(range(5_000_000, 17_000_000, 750_000))  # so that the end waits in each buffer on the way
    assert download_slowly(port, "/unsized?size=", sizes, host=host) == sizes


def test_a_prompt_reaches_the_only_replica_though_its_first_tunnel_was_given_up(serve, moorage, port):
    host = f"{serve(auth=False, model='m', routing='prefix').name}.apps.test"
    with ThreadPoolExecutor() as pool:
        with moorage.paused(["agent"]):
            reply = pool.submit(ask, port, "/v1/completions", host=host, body=json.dumps({"prompt": "Hi"}))
            time.sleep(DIAL_PATIENCE + 1)
        assert reply.result().status == 200
    assert ask(port, "/v1/completions", host=host, body=json.dumps({"prompt": "Hi"})).status == 200
