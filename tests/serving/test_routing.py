import json
import socket
import sys
from contextlib import closing

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from websockets.sync.client import connect as websocket

from moorage_agent.serving.sockets import listeners
from tests.support.serving import Served, ask, connect, download_slowly
from tests.support.waiting import until

MIB = 1 << 20
SIZES = list(range(1_000_000, 8_000_000, 500_000))  # so that the end of some reply waits in Envoy's buffer
GRPC_APP = """\
import os, grpc
from concurrent.futures import ThreadPoolExecutor
from grpc_health.v1 import health, health_pb2_grpc
server = grpc.server(ThreadPoolExecutor(4))
health_pb2_grpc.add_HealthServicer_to_server(health.HealthServicer(), server)
server.add_insecure_port(f"127.0.0.1:{os.environ['PORT']}")
server.start()
server.wait_for_termination()
"""


def test_a_replica_sees_its_own_path_and_who_asked_and_neither_token_nor_console_cookie(serve):
    web = serve()
    forged = {
        "X-Real-IP": "1.1.1.1",
        "X-Forwarded-For": "1.1.1.1",
        "X-Forwarded-Proto": "https",
    }
    headers = {"Cookie": "a=1; moorage_session=secret; b=moorage_session", **forged}
    seen = web.ask("/a/b%2Fc?x=//1", headers=headers, host="example.test", source="127.0.0.7").seen
    assert seen["path"] == "/a/b%2Fc?x=//1"
    assert {key: value for key, value in seen["headers"].items() if key != "accept-encoding"} == {
        "host": f"example.test:{web.port}",
        "cookie": "a=1; b=moorage_session",
        "x-envoy-external-address": "127.0.0.7",
        "x-real-ip": "127.0.0.7",
        "x-forwarded-for": "1.1.1.1,127.0.0.7",
        "x-forwarded-host": f"example.test:{web.port}",
        "x-forwarded-proto": "http",
        "x-forwarded-prefix": web.path,
    }
    assert "cookie" not in web.ask(headers={"Cookie": "moorage_session=secret"}).seen["headers"]
    assert web.ask("?q=1").headers["location"].endswith(f"{web.path}/?q=1")
    assert ask(web.port, f"{web.path}x/", token=web.moorage.token).status == 404
    assert ask(web.port, "/x", host=f"{web.name}.main.localhost", token=web.moorage.token).seen["path"] == "/x"

    web.apply(strip_prefix=False)
    until(lambda: web.ask("/a").seen["path"] == f"{web.path}/a")
    assert web.phases == {0: "serving"}


def test_events_and_websockets_pass_as_they_come(serve, tmp_path):
    web = serve()
    with web.events(tmp_path / "gate") as (reply, first):
        assert first["replica"] == "0"
        (tmp_path / "gate").touch()
        assert reply.read().endswith(b"data: [DONE]\n\n")
    url, headers = f"ws://127.0.0.1:{web.port}{web.path}/", {"Authorization": f"Bearer {web.moorage.token}"}
    with websocket(url, additional_headers=headers, proxy=None, close_timeout=1) as link:
        for text in ("one", "two"):
            link.send(text)
            assert link.recv() == text
    with pytest.raises(Exception, match="401"):
        websocket(url, proxy=None)


@pytest.mark.curl
@pytest.mark.parametrize(("flag", "version"), [("--http2-prior-knowledge", "2"), ("--http1.0", "1")])
def test_other_versions_of_http_reach_an_http1_replica(serve, moorage, flag, version):
    web = serve(auth=False)
    done = moorage.run("curl", "-sf", flag, "-w", "\n%{http_version}", f"http://127.0.0.1:{web.port}{web.path}/x")
    body, got = done.out.split("\n")
    assert (json.loads(body)["path"], got[0]) == ("/x", version)


def test_grpc_is_served_by_host_name_with_streams(serve, moorage):
    moorage.write("app.py", GRPC_APP)
    web = serve(files=["app.py"], commands=[f"exec {sys.executable} app.py"])
    options = [("grpc.default_authority", f"{web.name}.main.localhost"), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(f"127.0.0.1:{web.port}", options) as channel:
        health, token = HealthStub(channel), [("authorization", f"Bearer {moorage.token}")]
        assert health.Check(HealthCheckRequest(), metadata=token).status == HealthCheckResponse.SERVING
        assert next(health.Watch(HealthCheckRequest(), metadata=token)).status == HealthCheckResponse.SERVING
        with pytest.raises(grpc.RpcError) as refusal:
            health.Check(HealthCheckRequest())
    assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_a_body_of_64_mib_arrives_and_a_larger_one_is_refused_however_it_is_sent(serve):
    web = serve()
    assert web.ask(body=bytes(64 * MIB)).seen["size"] == 64 * MIB
    for framing in (f"Content-Length: {64 * MIB + 1}", "Transfer-Encoding: chunked"):
        with socket.create_connection(("127.0.0.1", web.port)) as link:
            lines = f"POST {web.path}/ HTTP/1.1", "Host: x", f"Authorization: Bearer {web.moorage.token}", framing
            head = "\r\n".join(lines) + "\r\n\r\n"
            chunk = b"%x\r\n%s" % (64 * MIB + 1, bytes(64 * MIB + 1)) if "chunked" in framing else b""
            link.sendall(head.encode() + chunk)
            assert link.recv(4096).startswith(b"HTTP/1.1 413")


def test_the_body_and_idle_limits_are_settings(plain):
    plain.configure(max_body_size="1MB", request_idle_timeout=1)
    web = Served(plain.up()).apply().ready()
    refusal = web.ask(headers={"Content-Length": MIB + 1})
    assert (refusal.status, b"`max_body_size` of 1 MB" in refusal.body) == (413, True)
    assert web.ask("/?gate=/nowhere").status in (408, 504)
    assert web.ask("/events?count=8&pause=0.2").body.endswith(b"[DONE]\n\n")


def test_a_slow_caller_that_sends_connection_close_gets_the_whole_reply(serve):
    web = serve(auth=False)
    assert download_slowly(web.port, f"{web.path}/unsized?size=", SIZES, {"Connection": "close"}, pause=2) == SIZES


def test_a_longer_close_timeout_lets_such_a_caller_pause_longer(plain):
    plain.configure(request_close_timeout="2m")
    web = Served(plain.up(), auth=False).apply().ready()
    assert download_slowly(web.port, f"{web.path}/unsized?size=", SIZES, {"Connection": "close"}, pause=12) == SIZES


def test_a_busy_connection_to_a_replica_is_renewed_between_requests(serve):
    web = serve()
    first = web.ask("/peer").seen
    until(lambda: web.ask("/peer").seen != first, "another connection")


def test_the_least_busy_replica_gets_the_request(serve, tmp_path):
    web = serve(replicas=2)
    with web.events(tmp_path / "gate") as (_, busy):
        others = set()
        for _ in range(20):
            with closing(connect(web.port)) as link:  # one at a time, and each to its end
                link.request("GET", f"{web.path}/", headers={"Authorization": f"Bearer {web.moorage.token}"})
                others.add(json.loads(link.getresponse().read())["replica"])
    assert others == {"0", "1"} - {busy["replica"]}


def test_a_failed_connect_is_tried_on_another_replica_and_counts_once(plain):
    web = Served(plain.up(), replicas=2).apply().ready()
    token, victim = plain.token, web.run.deployment.replicas[0]
    plain.kill("server")  # so that nobody tells Envoy
    with pytest.raises(ConnectionError):
        ask(victim.port, "/crash")
    until(lambda: not listeners(victim.port), "a closed port")  # a dying process may close that after its connections
    assert {web.ask(token=token, body=b"x" * 1000).seen["replica"] for _ in range(20)} == {"1"}
    plain.up()
    until(lambda: web.phases == {1: "serving", 2: "serving"}, "a replacement")


def test_one_services_odd_settings_break_no_other_and_a_deleted_name_can_be_used_again(serve, moorage):
    first = serve(env=["MARK=first"])
    odd = serve(
        model="%REQ(x)% \"é' \\ {{}}",
        probes=[],
        rate_limits=[{"prefix": "/$(*+'", "rps": 1000, "key": {"type": "header", "header": "%X%"}}],
        gateway="missing",
    )
    assert odd.traffic.problem == "The project has no gateway `missing`"
    assert first.ask().seen["mark"] == "first"
    assert odd.ask("/$(*+'").status == 200

    moorage.cli("stop", "-y", first.name)
    moorage.cli("delete", "-y", first.name)
    until(lambda: first.ask().status == 404)
    assert serve(name=first.name, env=["MARK=second"]).ask().seen["mark"] == "second"


def test_among_many_services_each_path_leads_to_its_own(serve, moorage):
    web = serve(name="many", model="m")
    for number in range(10):
        last = Served(moorage, name=f"many-{number}", replicas=0).apply()
    last.apply(replicas=1, env=["MARK=last"]).ready()
    assert (web.ask("/a").seen["mark"], last.ask("/a").seen["mark"], web.ask(token="").status) == ("", "last", 401)
    assert ask(web.port, f"{web.path}-x/", token=moorage.token).status == 404
    assert ask(web.port, "/proxy/models/main/completions", token=moorage.token, body='{"model": "m"}').status == 200


def test_a_taken_port_for_services_is_refused_at_the_start(plain):
    with socket.create_server(("127.0.0.1", plain.port + 1)):
        assert f"Cannot use port {plain.port + 1}" in plain.cli("up", "-d", code=1).err
