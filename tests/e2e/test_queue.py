import os

import pytest

from moorage.api.jobs.v1.states_pb2 import AttemptReason, RunReason, RunStatus
from tests.support.installation import attempt_of, wait_for_file
from tests.support.waiting import until

WHOLE_HOST = {"cpu": len(os.sched_getaffinity(0))}


def test_the_queue_goes_by_priority_and_then_by_submission(moorage, tmp_path):
    blocker = moorage.submit(wait_for_file(tmp_path / "go"), resources=WHOLE_HOST)
    until(lambda: moorage.status(blocker) == "running")
    priorities = {"low-1": 0, "high-1": 90, "low-2": 0, "middle": 50, "high-2": 90}
    for name, priority in priorities.items():
        moorage.submit(f"echo {name} >> {tmp_path}/order", name=name, priority=priority, resources=WHOLE_HOST)
    why = moorage.cli("why", "middle").out
    assert "`local-0` has 0 of 4 blocks free, and the run needs 4" in why
    assert "number 3 in the queue" in why
    (tmp_path / "go").touch()
    moorage.cli("wait", *priorities)
    assert (tmp_path / "order").read_text().split() == ["high-1", "high-2", "middle", "low-1", "low-2"]


def test_no_more_jobs_run_than_there_are_blocks(moorage, tmp_path):
    runs = [moorage.submit(wait_for_file(tmp_path / f"go-{number}")) for number in range(6)]
    until(lambda: [moorage.status(run) for run in runs] == ["running"] * 4 + ["submitted"] * 2)
    (tmp_path / "go-2").touch()
    until(lambda: moorage.status(runs[4]) == "running")
    assert moorage.status(runs[5]) == "submitted"
    assert moorage.client.stop(runs[5].id).status == RunStatus.terminated


def test_a_run_that_can_never_fit_fails_at_once_and_says_why(moorage):
    file = moorage.task("true", name="huge", resources={"cpu": 100_000})
    assert "and the run needs 100000" in moorage.cli("apply", "-y", "-f", file, code=1).err
    assert attempt_of(moorage.client.get("huge")).termination_reason == AttemptReason.failed_to_start_due_to_no_capacity
    moorage.cli("wait", "huge", code=1)


def test_a_container_without_docker_is_refused_with_the_key_that_needs_it(moorage):
    moorage.write("a.txt", "a")
    run, _ = moorage.finish("true", files=["a.txt:/etc/a.txt"])
    assert "cannot run the container that `files` needs: Docker is not running" in run.status_message


def test_retry_makes_a_hopeless_run_wait_without_holding_up_others(moorage):
    patient = moorage.submit("true", resources={"gpu": "NoSuchModel"}, retry=True, priority=100)
    brief = moorage.submit("true", resources={"gpu": "NoSuchModel"}, retry={"duration": 1})
    assert moorage.finish("true")[0].status == RunStatus.done
    assert moorage.wait(brief).termination_reason == RunReason.retry_limit_exceeded
    assert moorage.status(patient) == "submitted"


def test_each_freed_block_goes_to_the_oldest_of_the_highest_priority(plain, tmp_path):
    plain.configure(local_blocks=8)
    plain.up()
    first = [plain.submit(wait_for_file(tmp_path / f"go-{number}")) for number in range(8)]
    until(lambda: {plain.status(run) for run in first} == {"running"})
    waiting = [plain.submit("sleep 600", priority=50 + number % 2) for number in range(12)]
    expected = [*waiting[1::2], *waiting[0::2]]
    for number, run in enumerate(first):
        (tmp_path / f"go-{number}").touch()
        plain.wait(run)
        until(lambda: plain.status(expected[number]) != "submitted")  # noqa: B023 - called at once
        assert [each for each in expected if plain.status(each) != "submitted"] == expected[: number + 1]


@pytest.mark.soak
@pytest.mark.timeout(600)
def test_a_thousand_members_and_the_run_after_them_each_run_once_across_a_kill(plain, tmp_path):
    plain.configure(local_blocks=16)
    plain.up()
    marks = tmp_path / "marks"
    marks.touch()
    sweep = plain.submit(f"echo ${{{{ matrix.index }}}} >> {marks}", name="sweep", array=1000)
    after = plain.submit(f"wc -l < {marks}", depends_on="sweep")
    next(run for run in plain.client.watch(sweep.id) if run.sweep.done >= 300)
    plain.kill("server")
    assert len(marks.read_text().split()) < 1000
    plain.up()
    assert plain.client.wait(after.id).status == RunStatus.done
    assert (plain.output(after), plain.client.get(sweep.id).sweep.done) == ("1000\n", 1000)
    assert sorted(map(int, marks.read_text().split())) == list(range(1000))
