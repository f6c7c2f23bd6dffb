"""A `max_duration` that is changed while its job runs."""

from datetime import timedelta

from moorage.api.jobs.v1.states_pb2 import AttemptReason
from tests.support.installation import attempt_of, is_alive
from tests.support.waiting import until

FIRST_LIMIT = timedelta(seconds=10)
SECOND = timedelta(seconds=1)


def start(moorage, **keys):
    """Returns the run and its process."""
    run = moorage.submit("echo $$", "sleep 600", **keys)
    moorage.await_output(run, "\n")
    return run, int(moorage.output(run))


def ending(moorage, run):
    attempt = attempt_of(moorage.wait(run))
    assert attempt.termination_reason == AttemptReason.max_duration_exceeded
    return attempt.status_message.removeprefix("Stopped after its `max_duration` of ")


def test_a_changed_limit_holds_without_the_agent_and_the_next_agent_changes_it_again(plain):
    plain.configure(local_blocks=4)
    plain.up()

    def changed(before, after):
        run, pid = start(plain, max_duration=before)
        plain.client.queue.change(run.id, max_duration=after)
        return run, pid

    longer, longer_pid = changed(FIRST_LIMIT.seconds, timedelta(hours=1))
    endless, endless_pid = changed(FIRST_LIMIT.seconds, "off")
    shorter, shorter_pid = changed("1h", FIRST_LIMIT)
    # Its start shows that the agent has heard the changes, and its end that the first limits are over.
    clock, clock_pid = start(plain, max_duration=FIRST_LIMIT.seconds)
    plain.kill("server")
    plain.kill("agent")

    until(lambda: not (is_alive(shorter_pid) or is_alive(clock_pid)), "the end of the jobs that are out of time")
    assert (is_alive(longer_pid), is_alive(endless_pid)) == (True, True)

    plain.up()
    for run in (longer, endless):
        plain.client.queue.change(run.id, max_duration=SECOND)
    assert [ending(plain, run) for run in (shorter, clock, longer, endless)] == ["10s", "10s", "1s", "1s"]
