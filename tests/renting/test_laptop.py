"""A server that its machines cannot reach, and that goes away."""

from datetime import UTC, datetime, timedelta

from moorage.api.jobs.v1.states_pb2 import AttemptReason, RunStatus
from moorage.api.ledger.v1.costs_pb2 import CostKind
from moorage.api.ledger.v1.events_pb2 import EventFilter
from tests.support.installation import attempt_of
from tests.support.stories import story_of_a_volume
from tests.support.waiting import until


def test_machines_shut_down_without_the_server_and_hand_over_their_results_when_it_returns(own_aws):
    aws = own_aws(host="127.0.0.1", address="", local=False, shutdown_after=3, silence_limit=4).up()
    gate, wait = aws.gate()
    finishing = aws.submit("echo once >> /mnt/starts", "echo on", wait, "echo result", spot_policy="spot", retry=True)
    endless = aws.submit("echo on", "sleep 1000", max_duration="15s")
    unattended = aws.client.apply(aws.dev_environment(inactivity_duration="15s"))
    for run, text in ((finishing, "on"), (endless, "on"), (unattended, "ready")):
        aws.await_output(run, text)
    assert all(host.setup.forwarded for host in aws.hosts())

    assert "Still billing: 3 rented machines" in aws.cli("down").err
    gate.touch()

    until(lambda: {vm.state for vm in aws.cloud.vms} == {"stopped"}, "the shutdown of all")
    aws.cloud.expired = True  # as a login that has run out overnight
    aws.up()
    until(lambda: aws.cloud.calls.count("GetCallerIdentity") > 25, "many failed calls")
    assert aws.status(finishing) == "running"
    aws.cloud.expired = False

    ended = [aws.wait(run) for run in (finishing, endless, unattended)]
    assert (ended[0].status, attempt_of(ended[0]).number) == (RunStatus.done, 1)
    assert (aws.output(finishing), (aws.shared / "starts").read_text()) == ("on\nresult\n", "once\n")
    reasons = [AttemptReason.Enum.Name(attempt_of(run).termination_reason) for run in ended[1:]]
    assert reasons == ["max_duration_exceeded", "inactivity_duration_exceeded"]
    assert len(aws.cloud.vms) == 3
    aws.empty()

    machines, _ = story_of_a_volume(aws, "us-east-1")  # as the opt-in test on the real AWS does

    assert machines == [vm.id for vm in aws.cloud.vms[3:]]

    def billing():
        """A machine that has shut down costs nothing, until it is woken."""
        events = aws.client.ledger.events(EventFilter(kinds=["instance"]), last=None)
        changes = [event.message == "Costs nothing more" for event in events if event.message.startswith("Costs")]
        return changes.count(True), changes.count(False)

    until(lambda: billing() == (8, 8), "the end of all charges")
    report = aws.client.ledger.costs(["backend"])
    assert sorted((line.backend, line.kind, line.cost > 0) for line in report.lines) == [
        ("aws", kind, True) for kind in CostKind.values()[1:]
    ]
    until(lambda: aws.client.ledger.costs(since=datetime.now(UTC) - timedelta(seconds=0.1)).total.cost == 0)
