"""Sweeps, pipelines, schedules and the queue's commands, as a user meets them."""

import json
import os
import re
from pathlib import Path

import pexpect
import pytest

from moorage.api.jobs.v1.states_pb2 import RunReason
from tests.support.installation import Installation, attempt_of, read_until, wait_for_file
from tests.support.waiting import PATIENCE, until

EXAMPLES = Path(__file__).parents[2] / "examples"
WHOLE_HOST = {"cpu": len(os.sched_getaffinity(0))}


@pytest.fixture(scope="module")
def _server(tmp_path_factory):
    installation = Installation(tmp_path_factory.mktemp("batch"), local_blocks=4)
    yield installation.up()
    installation.close()


@pytest.fixture
def moorage(_server, tmp_path):
    """Of its own, since the examples leave volumes behind."""
    _server.work = tmp_path
    yield _server
    _server.clear()


def test_the_preempted_example_resumes_from_its_checkpoint(moorage):
    arguments = ("apply", "-y", "-f", EXAMPLES / "checkpoint", "-e", "STEPS=1000000000")
    with moorage.background(moorage.program, *arguments) as attached:
        read_until(attached, "step 1: pi is about")
        assert moorage.finish("echo urgent", priority=90, resources=WHOLE_HOST)[1] == "urgent\n"
        saved = read_until(attached, r"Saved step (\d+)")[1]
        read_until(attached, "Following attempt 2")
        assert read_until(attached, r"Resuming from step (\d+)|Starting afresh")[1] == saved
    assert "reempted" in moorage.cli("why", "patient").out


def test_a_sweep_is_one_object_and_what_failed_is_rerun_alone(moorage, tmp_path):
    commands = ("printf '<%s>' ${{ matrix.word }}", f"test ${{{{ matrix.word }}}} != 007 -o -e {tmp_path}/mended")
    file = moorage.task(*commands, name="words", matrix={"word": ["it's $HOME", "007", "*"]}, max_parallel=2)
    applied = moorage.cli("apply", "-y", "-f", file, code=1)
    lines = ["[0] <it's $HOME>", "[1] <007>", "[2] <*>"]
    assert sorted(applied.out.splitlines()) == moorage.cli("logs", "words").out.splitlines() == lines
    assert "It had word=007" in applied.err
    assert re.search(r"\nwords +failed +\[#+] 3/3, 1 failed[^\n]*\n$", moorage.cli("ps").out)
    assert re.search(r"\nwords.1 +failed \(1\).*word=007\n$", moorage.cli("members", "words", "-s", "failed").out)
    assert moorage.cli("logs", "words.2").out == "<*>"
    (tmp_path / "mended").touch()
    assert moorage.cli("rerun", "words").out == "[1] <007>\n"


def test_more_members_than_streams_are_each_followed_once(moorage, tmp_path):
    moorage.submit(wait_for_file(tmp_path / "go"), "echo ${{ matrix.index }}", name="many", array=40)
    with moorage.background(moorage.program, "logs", "-f", "many") as following:
        read_until(following, "`many`: ")
        (tmp_path / "go").touch()
        lines = [line for line in following.stdout if line.startswith("[")]
    assert sorted(lines) == sorted(f"[{index}] {index}\n" for index in range(40))
    assert "40 of 40 ended: 40 done" in moorage.cli("wait", "many").err


def test_on_a_terminal_a_sweep_has_a_bar_and_ctrl_c_can_go_on_or_stop_it(moorage, tmp_path):
    commands = ("echo started", wait_for_file(tmp_path / "go"), "echo went on", "sleep 600")
    arguments = ["apply", "-y", "-f", str(moorage.task(*commands, name="asked", array=3, max_parallel=1))]
    with pexpect.spawn(
        moorage.program, arguments, env=moorage.environment, timeout=PATIENCE, encoding="utf-8"
    ) as screen:
        screen.expect(r"\[0] started\s+asked \[\.{20}] 0 of 3 ")
        screen.sendintr()
        screen.expect_exact("[c]ontinue")
        (tmp_path / "go").touch()
        screen.sendline("c")
        screen.expect_exact("[0] went on")
        screen.sendintr()
        screen.expect_exact("[s]top")
        screen.sendline("s")
        screen.expect_exact("`asked` is terminated")
        screen.expect(pexpect.EOF)
    assert (screen.exitstatus, moorage.client.get("asked").sweep.stopped) == (1, 3)


def test_the_pipeline_example_takes_the_branch_that_fits(moorage):
    assert moorage.cli("apply", "-y", "-f", EXAMPLES / "pipeline").out == "The total is 80200\n"
    assert moorage.client.get("alert").termination_reason == RunReason.dependency_unmet
    assert (
        moorage.cli("apply", "-y", "-f", EXAMPLES / "pipeline", "-e", "FAIL=2", code=1).out == "A shard has failed.\n"
    )


def test_a_pipeline_with_an_unknown_name_submits_nothing(moorage):
    task = "type: task\ncommands: [x]\n"
    file = moorage.write("graph.yml", f"{task}name: first\n---\n{task}depends_on: frist")
    error = moorage.cli("apply", "-y", "-f", file, code=1).err
    assert re.search(r"graph.yml:7: `depends_on\[0]` names `frist`, .* Did you mean `first`", error)
    assert "first" not in [run.name for run in moorage.client.runs()]


def test_a_run_is_requeued_held_changed_and_released(moorage, tmp_path):
    run = moorage.submit("echo try $MOORAGE_ATTEMPT", wait_for_file(tmp_path / "go"), name="slow")
    moorage.await_output(run, "try 1")
    moorage.cli("requeue", "--hold", "slow")
    until(lambda: moorage.status(run) == "pending" and attempt_of(moorage.client.get(run.id)).number == 2)
    assert "pending (held)" in moorage.cli("ps").out
    assert moorage.cli("logs", "slow").out.startswith("try 1\n")
    flags = ("--priority", 7, "--max-duration", "1h", "--max-cost", 2.5)
    spec = json.loads(moorage.cli("update", "slow", *flags, "--json").out)["spec"]
    assert (spec["priority"], spec["max_duration"], spec["max_cost"]) == (7, "3600s", 2.5)
    assert re.search(r"\n- +slow +\w+ +7 .* held ", moorage.cli("queue").out)
    with moorage.background(moorage.program, "logs", "-f", "slow") as following:
        read_until(following, "`slow` is pending")
        (tmp_path / "go").touch()
        moorage.cli("release", "slow")
        assert following.stdout.read() == "try 2\n"


def test_queue_and_why_give_the_place_and_the_cause(moorage, tmp_path):
    blocker = moorage.submit(wait_for_file(tmp_path / "go"), resources=WHOLE_HOST)
    until(lambda: moorage.status(blocker) == "running")
    moorage.submit("true", name="next")
    moorage.submit("true", name="yearly", schedule={"cron": "0 0 29 2 *"})
    moorage.submit("true", name="after", depends_on=blocker.name)
    entries = json.loads(moorage.cli("queue", "--json").out)["entries"]
    assert {(each["name"], each["position"], each["cause"]) for each in entries} == {
        ("next", 1, "busy"),
        ("yearly", 0, "schedule"),
        ("after", 0, "dependency"),
    }
    assert re.search(r"Cause: busy.*\nlocal +busy ", moorage.cli("why", "next").out, re.DOTALL)
    moorage.cli("hold", "next")
    (tmp_path / "go").touch()
    moorage.cli("wait", "after")
    assert moorage.status(moorage.client.get("next")) == "pending"
