"""Two replicas of every service, with mutual TLS. The tests are one story, and the last ones take it apart."""

import itertools
import re
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue

import grpc
import psycopg
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from moorage.api.jobs.v1.agent_pb2 import WatchAssignmentsRequest
from moorage.api.jobs.v1.agent_pb2_grpc import JobAgentServiceStub
from moorage.api.jobs.v1.runs_pb2 import ApplyRunRequest, GetRunRequest, StopRunRequest
from moorage.api.jobs.v1.runs_pb2_grpc import RunServiceStub
from moorage.api.proxy.v1.tunnels_pb2 import Frame, OpenTunnelRequest, Target
from moorage.api.proxy.v1.tunnels_pb2_grpc import TunnelServiceStub
from moorage.wire.channels import with_token
from moorage.wire.status import from_rpc_error
from moorage_chassis.rpc.peers import SERVICES_NAME
from tests.support.installation import wait_for_file
from tests.support.serving import Served, ask
from tests.support.spread import Spread
from tests.support.waiting import PATIENCE, is_open, until

pytestmark = pytest.mark.postgres

HOSTS = ("127.0.0.2", "127.0.0.3")
MAX_CALLS = 8


@pytest.fixture(scope="module")
def moorage(tmp_path_factory, postgres):
    database = postgres.new_database()
    settings = {"database": database, "mutual_tls": True, "shutdown_delay": 3, "max_calls": MAX_CALLS}
    spread = Spread(tmp_path_factory.mktemp("replicas"), HOSTS, **settings)
    spread.database = database
    try:
        spread.start_services(HOSTS[0])
        spread.start_envoy()
        spread.open_up(HOSTS[0])
        spread.start_services(HOSTS[1])  # after the first has taken the lead of every service
        until(lambda: all(health(spread, HOSTS[1], name) == "SERVING" for name in spread.ports), "the second replicas")
        yield spread
    finally:
        spread.close()


@pytest.fixture(scope="module")
def web(moorage):
    web = Served(moorage)
    return web.apply(env={"FIXED": str(web.keys["port"])}).ready()


def health(moorage, host, service, kind=""):
    with grpc.insecure_channel(f"{host}:{moorage.ports[service] + 2}") as channel:
        try:
            reply = HealthStub(channel).Check(HealthCheckRequest(service=kind), timeout=PATIENCE)
        except grpc.RpcError:
            return "absent"
    return HealthCheckResponse.ServingStatus.Name(reply.status)


def scrape(moorage):
    return ask(moorage.port, "/metrics", token=moorage.token).body.decode()


@contextmanager
def calling(*calls):
    """Makes each call over and over, with no retry. Gives the count of each outcome."""
    outcomes, done = Counter(), threading.Event()

    def repeat():
        for place, call in itertools.cycle(enumerate(calls)):
            if done.wait(0.01):
                return
            reply = call()
            outcomes["fine" if reply.status == 200 else f"call {place}: {reply.body}"] += 1

    with ThreadPoolExecutor() as pool:
        repeating = pool.submit(repeat)
        try:
            yield outcomes
        finally:
            done.set()
            repeating.result()


def test_calls_are_shared_among_replicas_and_things_are_counted_once(moorage, web):
    def replicas_that_listed():
        list(moorage.client.runs())
        return re.findall(r'^moorage_rpc_total\{.*\.ListRuns".*replica="([\d.]+):', scrape(moorage), re.MULTILINE)

    until(lambda: sorted(replicas_that_listed()) == list(HOSTS), "a call on each replica")
    assert len(re.findall(r"^moorage_service_replicas_serving\{.* 1(?:\.0)?$", scrape(moorage), re.MULTILINE)) == 1


def test_every_replica_of_proxy_knows_the_traffic_and_carries_tunnels(moorage, web):
    assert web.ask().status == 200
    until(lambda: web.traffic.windows[-1].requests == 1, "the request in the stats")
    assert [web.traffic.windows[-1].requests for _ in range(4)] == [1] * 4
    replica = moorage.client.services.replica(web.name, None)
    opening = OpenTunnelRequest(project="main", run=replica.id, target=Target(port=web.keys["port"]))
    request = OpenTunnelRequest(frame=Frame(data=b"GET / HTTP/1.0\r\n\r\n"))
    for host in (*[HOSTS[0]] * 2, *[HOSTS[1]] * 2):  # the host's answers take turns among the replicas
        with moorage.dial(host, "proxy") as channel:
            sent = SimpleQueue()
            frames = TunnelServiceStub(with_token(channel, moorage.token)).OpenTunnel(
                itertools.chain([opening, request], iter(sent.get, None))
            )
            assert b" 200 " in next(frame.data for frame in frames if frame.data)
            sent.put(None)


def test_a_caller_without_a_certificate_gets_nothing_but_the_probes(moorage):
    address, trust = f"{HOSTS[0]}:{moorage.ports['jobs']}", (moorage.home / "keys/ca.crt").read_bytes()
    named = [("grpc.ssl_target_name_override", SERVICES_NAME)]
    for channel in (
        grpc.insecure_channel(address),
        grpc.secure_channel(address, grpc.ssl_channel_credentials(trust), named),
    ):
        with channel, pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            HealthStub(channel).Check(HealthCheckRequest(), timeout=PATIENCE)
    assert ask(moorage.port, "/console/sign-in").status == 200
    for service in ("proxy", "console"):
        with socket.create_connection((HOSTS[0], moorage.ports[service] + 1), PATIENCE) as connection:
            connection.sendall(b"GET / HTTP/1.1\r\nhost: a\r\n\r\n")
            assert not connection.recv(100).startswith(b"HTTP")


def test_a_busy_replica_refuses_users_with_a_hint_and_still_takes_a_stop(moorage):
    run = moorage.submit("echo started; sleep 600")
    moorage.await_output(run, "started")
    with (
        moorage.dial(HOSTS[0], "jobs") as channel,
        ThreadPoolExecutor(MAX_CALLS + 1) as pool,
        psycopg.connect(moorage.database) as holder,
    ):
        runs = RunServiceStub(with_token(channel, moorage.token))
        request = ApplyRunRequest(project="main", spec=moorage.client.get(run.id).spec)
        request.spec.ClearField("name")
        del request.spec.commands[:]
        request.spec.commands.append("true")
        holder.execute("SELECT 1 FROM moorage_jobs.service_state FOR UPDATE")  # every write now waits
        applying = [pool.submit(runs.ApplyRun, request) for _ in range(MAX_CALLS + 1)]
        refused = until(lambda: [each for each in applying if each.done()], "a refusal")
        error = from_rpc_error(refused[0].exception())
        assert (error.code, error.reason, error.retry_after) == ("UNAVAILABLE", "OVERLOADED", 1)
        with pytest.raises(grpc.RpcError, match="too busy"):
            runs.GetRun(GetRunRequest(project="main", name=run.id))
        path = "/v1/projects/main/runs"
        busy = until(lambda: (reply := ask(moorage.port, path, token=moorage.token)).status == 503 and reply)
        assert busy.headers["Retry-After"] == "1"
        stopping = pool.submit(runs.StopRun, StopRunRequest(project="main", name=run.id, abort=True))
        agent = JobAgentServiceStub(with_token(channel, moorage.agent_token))
        assert next(agent.WatchAssignments(WatchAssignmentsRequest())).items
        holder.rollback()
        assert stopping.result().id == run.id
        accepted = [each.result() for each in applying if each not in refused]
    assert [moorage.status(moorage.wait(each)) for each in (run, *accepted)] == ["terminated", *["done"] * MAX_CALLS]


def test_stopping_the_leading_replicas_fails_no_call_and_the_others_go_on(moorage, web):
    gate = moorage.work / "gate"
    run = moorage.submit("echo before", wait_for_file(gate), "echo after")
    following = moorage.client.logs(run.id, follow=True)
    assert next(following) == b"before\n"
    paths = ("runs", f"runs/{web.name}/traffic", "gateways", "fleets", "volumes", "events", "secrets")
    calls = [lambda path=path: ask(moorage.port, f"/v1/projects/main/{path}", token=moorage.token) for path in paths]
    with calling(web.ask, *calls) as outcomes:
        leaving = moorage.processes.pop(HOSTS[0])
        leaving.terminate()
        until(lambda: health(moorage, HOSTS[0], "jobs") != "SERVING", "the end of its readiness")
        assert leaving.wait(PATIENCE) == 0
        so_far = outcomes.total()
        until(lambda: outcomes.total() > so_far + 2 * len(calls), "more calls")
    assert set(outcomes) == {"fine"}
    gate.touch()
    assert b"".join(following) == b"after\n"
    assert moorage.finish("echo scheduled")[1] == "scheduled\n"
    until(lambda: web.traffic.routed, "Envoy with the new leader")


def test_an_envoy_that_is_told_to_stop_finishes_its_requests(moorage, web):
    moorage.await_answer(moorage.port + 3, "/ready")
    moorage.processes.pop("agent").kill()  # its watches would use up the whole grace
    gate, envoy = moorage.work / "last-event", moorage.processes["envoy"]
    with web.events(gate) as (reply, _):
        envoy.terminate()
        until(lambda: ask(moorage.port + 3, "/ready").status == 503, "the end of its readiness")
        until(lambda: not is_open(moorage.port + 1), "the listener's end")
        gate.touch()
        assert b"data:" in reply.read()
    assert envoy.wait(PATIENCE) == 0


def test_a_replica_that_is_told_to_stop_finishes_its_calls(moorage, web):
    last, sent = moorage.processes[HOSTS[1]], SimpleQueue()
    with moorage.dial(HOSTS[1], "jobs") as channel:
        get = channel.stream_unary("/moorage.api.jobs.v1.RunService/GetRun")
        reply = get.future(iter(sent.get, None), metadata=[("authorization", f"Bearer {moorage.token}")])
        last.terminate()
        until(lambda: not is_open(moorage.ports["jobs"], HOSTS[1]), "the listener's end")
        sent.put(GetRunRequest(project="main", name=web.name).SerializeToString())
        sent.put(None)
        assert web.name.encode() in reply.result(PATIENCE)
    assert last.wait(PATIENCE) == 0
