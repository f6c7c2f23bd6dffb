"""Tells the jobs service what became of attempts, in batches, until it has acknowledged."""

from __future__ import annotations

import asyncio
import logging
import time
from itertools import islice

import grpc

from moorage.api.jobs.v1.agent_pb2 import AttemptReport, Health, Outcome, ReportAttemptsRequest
from moorage.api.jobs.v1.agent_pb2_grpc import JobAgentServiceStub
from moorage.api.jobs.v1.states_pb2 import AttemptReason
from moorage.wire.backoff import Backoff
from moorage.wire.pace import Pace
from moorage.wire.status import from_rpc_error
from moorage.wire.times import timestamp_of_ns
from moorage_agent.supervision.folder import AttemptFolder
from moorage_agent.supervision.records import Status
from moorage_agent.supervision.spool import spooled_size

log = logging.getLogger(__name__)

BATCH_SIZE = 500


def report_of(attempt_id: str, status: Status, folder: AttemptFolder, health: Health | None) -> AttemptReport:
    report = AttemptReport(attempt_id=attempt_id, message=status.message, folder=status.cwd)
    if status.start_ns:
        report.start_time.FromNanoseconds(status.start_ns)
    if status.finish_ns:
        outcome = Outcome(
            reason=AttemptReason.Enum.Value(status.reason),
            exit_code=status.exit_code,
            log_size=spooled_size(folder),
            log_dropped=status.log_dropped,
            finish_time=timestamp_of_ns(status.finish_ns),
        )
        report.outcome.CopyFrom(outcome)
    elif health is not None:
        report.health.CopyFrom(health)
    return report


class Reporter:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._jobs = JobAgentServiceStub(channel)
        self._unsent: dict[str, tuple[AttemptReport, asyncio.Event]] = {}
        self._news = asyncio.Event()

    def report(self, report: AttemptReport) -> asyncio.Event:
        """Replaces the attempt's unsent report. The event is set when the server has this one."""
        acknowledged = asyncio.Event()
        self._unsent[report.attempt_id] = report, acknowledged
        self._news.set()
        return acknowledged

    async def run(self) -> None:
        backoff, pace = Backoff(), Pace()
        while True:
            if not self._unsent:
                self._news.clear()
                await self._news.wait()
            await pace.rest()
            batch = list(islice(self._unsent.values(), BATCH_SIZE))
            try:
                reports, now = [report for report, _ in batch], timestamp_of_ns(time.time_ns())
                with pace.working():
                    await self._jobs.ReportAttempts(ReportAttemptsRequest(reports=reports, send_time=now))
            except grpc.RpcError as error:
                if not backoff.failures:
                    log.info("cannot report, and will try again: %s", from_rpc_error(error))
                await asyncio.sleep(backoff.next_delay())
                continue
            backoff.reset()
            for report, acknowledged in batch:
                acknowledged.set()
                if self._unsent[report.attempt_id][0] is report:
                    del self._unsent[report.attempt_id]
