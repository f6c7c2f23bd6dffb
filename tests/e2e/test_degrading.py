"""A service that is down takes only its own features with it."""

import pytest

from moorage.api.jobs.v1.states_pb2 import RunStatus
from tests.support.installation import attempt_of
from tests.support.serving import Served
from tests.support.waiting import until

BYSTANDERS = ("metrics", "proxy", "ledger", "logs")


def test_runs_start_end_and_stop_without_the_services_that_watch_them_which_then_catch_up(moorage, tmp_path):
    if "--split" not in moorage.flags:
        pytest.skip("its services share one process")
    moorage.write("data.txt", "sent\n")
    before = moorage.submit(
        f"seq 3; until [ -e {tmp_path}/go ]; do sleep 0.02; done; seq 4 6; touch {tmp_path}/past", "sleep 600"
    )
    moorage.await_output(before, "3\n")
    web = Served(moorage).apply().ready()
    with moorage.paused(BYSTANDERS):
        (tmp_path / "go").touch()
        moorage.cli(
            "apply", "-y", "-d", "-f", moorage.task("cat data.txt; seq 400000", name="during", files=["data.txt"])
        )
        more_than_fit = [moorage.submit(f"echo {number}") for number in range(5)]
        moorage.cli("wait", "during", *(run.name for run in more_than_fit))
        assert before.name in moorage.cli("ps").out
        assert web.run.id in moorage.cli("get", web.name).out
        until((tmp_path / "past").exists)
        moorage.cli("stop", before.name, "-y")
        assert moorage.wait(before).status == RunStatus.terminated
    during = moorage.client.get("during")
    assert moorage.output(during) == "sent\n" + "".join(f"{number}\n" for number in range(1, 400_001))
    assert [moorage.output(run) for run in (before, *more_than_fit)] == [
        "1\n2\n3\n4\n5\n6\n",
        *(f"{n}\n" for n in range(5)),
    ]
    until(lambda: attempt_of(during).id in moorage.cli("event", "--json").out, "the ledger's catching up")
