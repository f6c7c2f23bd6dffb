"""Generated and malformed messages. tests/soak/test_fuzz.py sends many more, and to PostgreSQL too."""

import json
import math

import pytest

from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.api.jobs.v1.agent_pb2 import ReportAttemptsRequest
from moorage.wire.channels import MAX_REQUEST_SIZE
from tests.support.fuzz import oversize
from tests.support.fuzz.batch import Batch
from tests.support.fuzz.scene import METHODS, Scene
from tests.support.fuzz.server import MEMORY_CAP, SealedServer
from tests.support.logs import check_no_traceback

pytestmark = [pytest.mark.lab, pytest.mark.xdist_group("malformed")]


@pytest.fixture(scope="module")
def server():
    server = SealedServer()
    try:
        yield server.up()
    finally:
        server.close()


@pytest.fixture(scope="module")
def scene(server):
    return Scene(server, "quick")


def send(server, scene, name, *requests):
    data = [each if isinstance(each, bytes) else each.SerializeToString() for each in requests]
    return server.call(METHODS[name], data, scene.token_for(METHODS[name]), listen_for=60)


def test_a_call_without_a_message_is_answered(server, scene):
    assert {send(server, scene, name).message for name in ("SignOut", "WatchRun")} == {"The call has no request."}


def test_past_a_limit_the_refusal_names_it_and_takes_little_memory(server, scene):
    server.forget_peak("server")
    before = server.memory("server", "VmRSS")

    assert "4194304" in send(server, scene, "SignOut", oversize.too_large()).message
    for name, most in (("ApplyPipeline", "20,000"), ("ReportAttempts", "250,000")):
        _, crowd = next(oversize.crowds(METHODS[name].input_type))
        assert send(server, scene, name, crowd).message == f"A request may hold at most {most} values."
    for _ in range(40):
        assert send(server, scene, "GetRun", bytes(MAX_REQUEST_SIZE)).code == "INVALID_ARGUMENT"
    body = json.dumps({"spec": {"commands": ["x" * (1 << 20)]}})
    assert server.request("POST", "/v1/projects/quick/runs", body, server.token)[0] == 413

    assert server.memory("server", "VmHWM") - before < MEMORY_CAP


def test_an_agents_text_loses_its_nuls_and_its_impossible_times_are_refused(server, scene):
    beat = scene.request(METHODS["Heartbeat"])
    beat.hardware.gpu_problem = "no\0 driver"
    assert send(server, scene, "Heartbeat", beat).code == "OK"
    host = Instance.FromString(send(server, scene, "GetInstance", scene.request(METHODS["GetInstance"])).reply)
    assert host.hardware.gpu_problem == "no driver"

    answer = send(
        server, scene, "ReportAttempts", ReportAttemptsRequest(reports=[{"start_time": {"seconds": 1 << 62}}])
    )
    assert answer.message == "start_time: is negative or too large"


@pytest.mark.parametrize("count", [math.nan, math.inf, 1e300])
def test_an_envoys_impossible_counts_are_passed_over(server, scene, count):
    report = scene.request(METHODS["StreamMetrics"])
    for family in report.envoy_metrics:
        family.metric[0].gauge.value = family.metric[0].counter.value = count
    assert send(server, scene, "StreamMetrics", report).code == "OK"
    assert send(server, scene, "GetTraffic", scene.request(METHODS["GetTraffic"])).code == "OK"


def test_every_rpc_answers_clearly(server, scene):
    """Last, since it leaves nothing of the scene."""
    batch = Batch(server, seed=1)

    batch.run(scene, each=1)

    assert not batch.unclear, batch.report()
    assert batch.codes.keys() == METHODS.keys()
    assert len(batch.never_accepted()) < len(METHODS) / 5, "the requests no longer get past the lookups"
    check_no_traceback(server.home)
