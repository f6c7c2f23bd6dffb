"""Samples, events, costs and traces of jobs on the server's own machine."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import AttemptStatus
from moorage.api.ledger.v1.events_pb2 import EventFilter
from moorage.errors import InvalidArgument
from moorage.wire.times import as_datetime
from tests.e2e.test_gateway import http
from tests.support.burning import assert_reads_as_it_burns
from tests.support.installation import attempt_of, read_until, wait_for_file
from tests.support.waiting import free_port, until


def test_a_process_that_burns_a_core_and_holds_500_mb_reads_so_even_after_its_end(moorage):
    run = assert_reads_as_it_burns(moorage)
    moorage.client.stop(run.id, abort=True)
    moorage.wait(run)

    metrics, hardware = moorage.client.metrics.get(run.name), next(moorage.client.instances()).hardware
    assert metrics.memory_total_bytes == pytest.approx(hardware.memory * 2**30 / 4)
    first, second, third, *_ = (as_datetime(point.time) for point in metrics.points)
    assert list(moorage.client.metrics.get(run.name, since=first, until=third).points) == metrics.points[1:3]
    assert list(moorage.client.metrics.get(run.name, until=second, limit=1).points) == metrics.points[1:2]
    heading, _, cpu, memory = moorage.cli("metrics", run.name).out.splitlines()
    assert heading.startswith(f"{run.name}-0-0  aborted")
    assert (cpu.split()[0], "▁" in cpu, " MB " in memory) == ("CPU", True, True)


def test_a_watch_sends_each_point_once_and_counts_what_is_started_over_ssh(moorage, tmp_path):
    run = moorage.submit("echo on", wait_for_file(tmp_path / "gate"))
    moorage.await_output(run, "on")
    hold = "held = b'x' * (200 << 20); import time; time.sleep(1000)"
    points = []
    with moorage.background(moorage.program, "exec", run.name, "--", "python", "-c", hold):
        for reply in moorage.client.metrics.watch(run.id):
            points += reply.points
            if points and points[-1].memory_usage_bytes > 200 << 20:
                (tmp_path / "gate").touch()
    assert reply.status == AttemptStatus.done
    assert points == moorage.client.metrics.get(run.id).points[: len(points)]


def test_a_window_that_the_samples_cannot_cover_is_refused(moorage):
    for window, phrase in ((timedelta(seconds=1), "at least 2s"), (timedelta(hours=2), "at most 1h")):
        spec = RunSpec(commands=["true"], utilization_policy={"min_gpu_utilization": 5, "time_window": window})
        with pytest.raises(InvalidArgument, match=f"time_window: must be {phrase}"):
            moorage.client.apply(spec)


def test_events_say_who_did_what_and_can_be_filtered_and_followed(moorage):
    other, _ = moorage.finish("true")
    run = moorage.submit("echo on", "sleep 1000")
    moorage.await_output(run, "on")
    with moorage.background(moorage.program, "event", "-w", "--target-run", run.name) as follower:
        read_until(follower, "admin .* submitted")
        moorage.client.stop(run.id, abort=True)
        read_until(follower, "terminated +Aborted by a user")
    moorage.client.delete(run.id)

    def story():
        events = list(moorage.client.ledger.events(EventFilter(targets=[f"run/{run.id}"])))
        return events[-1].message == "Deleted" and [(event.status, event.actor) for event in events]

    moves = ["submitted", "provisioning", "running", "terminating", "terminated", ""]
    assert until(story) == list(zip(moves, ["admin", "", "", "admin", "", "admin"], strict=True))
    lines = moorage.cli("event", "--within-run", other.name, "--kind", "job", "--json").out.splitlines()
    assert [json.loads(line)["status"] for line in lines] == ["submitted", "provisioning", "running", "done"]
    assert "instance local-0" in moorage.cli("event", "list", "--within-fleet", "local", "-n", 1).out
    assert http(moorage, "/v1/projects/main/events?filter.targets=nonsense")[0] == 400
    assert moorage.client.ledger.run_costs([other.id]) == {other.id: 0}


def test_a_project_is_scraped_without_the_servers_own_series(moorage):
    moorage.await_output(moorage.submit("echo on", "sleep 1000"), "on")
    until(lambda: b"dstack_job_memory_usage_bytes{" in http(moorage, "/metrics/project/main")[1])
    whole, own = (http(moorage, path)[1] for path in ("/metrics", "/metrics/project/main"))
    assert (b"moorage_rpc_total" in whole, b"moorage_rpc_total" in own) == (True, False)
    assert b'dstack_run_count_total{dstack_project_name="main",dstack_user_name="admin"}' in own
    assert [http(moorage, "/metrics", token=False)[0], http(moorage, "/metrics/project/none")[0]] == [401, 404]


def test_a_job_is_not_charged_for_the_time_in_which_the_server_was_away(plain, tmp_path):
    plain.configure(local_price=3600, local_blocks=1)
    run = plain.up().submit("echo on", wait_for_file(tmp_path / "gate"))
    plain.await_output(run, "on")
    plain.kill("server")
    (tmp_path / "gate").touch()
    attempt, back = attempt_of(plain.up().wait(run)), datetime.now(UTC)
    until(lambda: "done" in [event.status for event in plain.client.ledger.events()], "the ledger's news")
    start, end = as_datetime(attempt.start_time), as_datetime(attempt.finish_time)
    charged = timedelta(seconds=plain.client.ledger.run_costs([run.id])[run.id])
    assert end - start <= charged < end + (back - end) / 2 - as_datetime(attempt.submit_time)


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans = []

    def Export(self, request, context):  # noqa: N802
        for group in request.resource_spans:
            service = next(each.value.string_value for each in group.resource.attributes if each.key == "service.name")
            self.spans += [(service, span) for scope in group.scope_spans for span in scope.spans]
        return trace_service_pb2.ExportTraceServiceResponse()


def test_one_trace_follows_a_submit_through_the_scheduler_to_instances(plain):
    collector, server, address = Collector(), grpc.server(ThreadPoolExecutor(2)), f"127.0.0.1:{free_port()}"
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
    server.add_insecure_port(address)
    server.start()
    try:
        plain.configure(trace_collector=f"http://{address}")
        plain.up().finish("true")
        plain.cli("down")
    finally:
        server.stop(None)

    spans = {span.span_id: (service, span) for service, span in collector.spans}
    step, way = next(each for each in spans.values() if each[1].name.endswith("/ApplyPlan")), []
    while step:
        way.append((step[0], step[1].name.rpartition("/")[2]))
        step = spans.get(step[1].parent_span_id)
    assert way == [("moorage-instances", "ApplyPlan"), ("moorage-jobs", "schedule"), ("moorage-jobs", "ApplyRun")]
    assert not any(span.name.endswith("Heartbeat") for _, span in collector.spans)
