"""Generated and malformed messages, at length. MOORAGE_FUZZ_ROUNDS sets how many, and MOORAGE_SOAK_SEED which."""

import os
import random

import pytest

from moorage.api.common.v1 import access_pb2
from moorage.api.common.v1.access_pb2 import Permission
from tests.support.fuzz import oversize
from tests.support.fuzz.batch import Batch
from tests.support.fuzz.scene import METHODS, Scene
from tests.support.fuzz.server import MEMORY_CAP, SealedServer
from tests.support.fuzz.specs import CLOUDS, SPECS
from tests.support.logs import check_no_traceback

ROUNDS = int(os.environ.get("MOORAGE_FUZZ_ROUNDS", "5"))
SEED = int(os.environ.get("MOORAGE_SOAK_SEED") or random.randrange(10**6))
REPORTERS = (Permission.PERMISSION_AGENT, Permission.PERMISSION_ENVOY)

pytestmark = [pytest.mark.lab, pytest.mark.timeout(600 * ROUNDS)]


@pytest.fixture
def server(request):
    is_postgres = getattr(request, "param", "") == "postgres"
    server = SealedServer(*(("--database", request.getfixturevalue("postgres").new_database()) if is_postgres else ()))
    try:
        yield server.up()
    finally:
        server.close()


@pytest.mark.parametrize("server", ["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)], indirect=True)
def test_every_rpc_answers_clearly(server, capfd):
    batch = Batch(server, SEED)
    for number in range(ROUNDS):
        if number == ROUNDS - 1:
            batch.run(Scene(server, "clouds", SPECS | {"BackendSpec": CLOUDS}), each=8)
            server.cli("recover")
        batch.run(Scene(server, f"round{number}"), each=25)
        server.cli("recover")  # its tokens may have gone with the signing key

    with capfd.disabled():
        sent = sum(codes.total() for codes in batch.codes.values())
        print(f"\nMOORAGE_SOAK_SEED={SEED}: {sent:,} requests to {len(batch.codes)} RPCs.")
        print(f"None was accepted by: {', '.join(batch.never_accepted())}")
    assert not batch.unclear, batch.report()
    check_no_traceback(server.home)


def test_every_rpc_refuses_what_is_past_a_limit_within_the_memory_cap(server, capfd):
    scene, costs = Scene(server, "limits"), []
    server.forget_peak("server")
    before = server.memory("server", "VmRSS")

    def refusal(method, request):
        used = server.processor_seconds("server")
        answer = server.call(method, [request], scene.token_for(method), listen_for=60)
        costs.append(server.processor_seconds("server") - used)
        return answer

    for name, method in METHODS.items():
        answer = refusal(method, oversize.too_large())
        assert (name, answer.code, "4194304" in answer.message) == (name, "RESOURCE_EXHAUSTED", True), answer
        most = "250,000" if method.GetOptions().Extensions[access_pb2.permission] in REPORTERS else "20,000"
        for field, crowd in oversize.crowds(method.input_type):
            assert refusal(method, crowd).message == f"A request may hold at most {most} values.", (name, field)

    growth = server.memory("server", "VmHWM") - before
    with capfd.disabled():
        print(f"\n{len(costs)} refusals took up to {max(costs):.2f} s of processor each, and {growth:.0f} MiB in all.")
    assert growth < MEMORY_CAP
    check_no_traceback(server.home)
