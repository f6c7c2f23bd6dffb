"""Puts a scrape together from every service's series and the jobs' samples."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Mapping
from datetime import datetime
from functools import partial
from itertools import chain

import grpc
from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.common.v1.diagnostics_pb2 import ReadMetricsRequest, ReadMetricsResponse
from moorage.api.common.v1.diagnostics_pb2_grpc import DiagnosticsInternalServiceStub
from moorage.api.metrics.v1.agent_pb2 import Frame, Relay
from moorage.wire.channels import with_token
from moorage_chassis.rpc import addresses
from moorage_chassis.service import Chassis
from moorage_chassis.world import run_in
from moorage_metrics.exporting import job_series
from moorage_metrics.exporting.exposition import Family, written
from moorage_metrics.policy import Policy
from moorage_metrics.roster import Roster
from moorage_metrics.store import RELAY_LASTS
from moorage_metrics.tables import Latest, Relayed

PEER_TIMEOUT = 5
PIECE_SIZE = 1 << 19
_PROJECT_LABELS = ("project", "project_name", "dstack_project_name")

Reports = Mapping[str, Mapping[str, ReadMetricsResponse]]
"""By service, and then by each replica that answers."""


class Exporter:
    def __init__(self, chassis: Chassis, policy: Policy, roster: Roster) -> None:
        self._chassis = chassis
        self._policy = policy
        self._roster = roster
        self._labels: dict[str, str] = {}
        self._thread = chassis.world.executor(1, "scrape")

    async def scrape(self, project: str) -> AsyncGenerator[bytes, None]:
        """An empty project stands for all, and for the server itself."""
        now, names = self._chassis.world.now(), list(self._chassis.wiring.peers)
        reports = {name: asyncio.create_task(self._reports_of(name)) for name in names}
        try:
            frames, relays = await self._chassis.db.read(partial(self._fresh, now=now))
            of_jobs = await run_in(self._thread, lambda: self._job_families(project, frames, relays, now))
            by_service = {name: await report for name, report in reports.items()}
        finally:
            for report in reports.values():
                report.cancel()
        pieces = _joined(chain(_service_families(by_service, project), of_jobs))
        while piece := await run_in(self._thread, lambda: next(pieces, b"")):
            yield piece

    async def _reports_of(self, service: str) -> dict[str, ReadMetricsResponse]:
        try:
            replicas = await addresses.resolve(self._chassis.wiring.peers[service])
        except OSError:
            return {}
        reports = await asyncio.gather(*map(self._report_of, replicas))
        return {replica: report for replica, report in zip(replicas, reports, strict=True) if report is not None}

    async def _report_of(self, replica: str) -> ReadMetricsResponse | None:
        peer = DiagnosticsInternalServiceStub(
            with_token(self._chassis.sibling(replica), self._chassis.wiring.service_key)
        )
        try:
            report: ReadMetricsResponse = await peer.ReadMetrics(
                ReadMetricsRequest(), timeout=PEER_TIMEOUT, wait_for_ready=False
            )
        except grpc.RpcError:
            return None
        return report

    def _fresh(self, session: Session, now: datetime) -> tuple[dict[str, Frame], dict[str, Relay]]:
        frames = select(Latest.instance_id, Latest.frame).where(Latest.time >= now - self._policy.max_gap * 2)
        relays = select(Relayed.instance_id, Relayed.relay).where(Relayed.time >= now - RELAY_LASTS)
        return dict(session.execute(frames).all()), dict(session.execute(relays).all())

    def _job_families(
        self, project: str, frames: Mapping[str, Frame], relays: Mapping[str, Relay], now: datetime
    ) -> list[Family]:
        jobs = self._roster.jobs
        new = [key for key in jobs if key not in self._labels]
        self._labels = {key: text for key, text in self._labels.items() if key in jobs}
        self._labels.update(zip(new, written(job_series.labels_of(jobs[key]) for key in new), strict=True))
        jobs = {key: job for key, job in jobs.items() if project in ("", job.project)}
        hosts = {job.placement.instance_id for job in jobs.values()}
        relays = {host: relay for host, relay in relays.items() if host in hosts}
        return [*job_series.sampled(jobs, self._labels, frames, now), *job_series.relayed(jobs, self._labels, relays)]


def _service_families(reports: Reports, project: str) -> Iterator[Family]:
    families: dict[str, Family] = {}
    up = Family("moorage_up", "gauge", "Whether the service answers.")
    for service, by_replica in reports.items():
        up.set(f'component="{service}"', int(bool(by_replica)))
        of_projects: dict[str, str] = {}
        for replica, given in ((replica, each) for replica, report in by_replica.items() for each in report.families):
            source = {"component": service} | ({} if addresses.is_socket(replica) else {"replica": replica})
            kept = []
            for series in given.series:
                owner = next((series.labels[key] for key in _PROJECT_LABELS if key in series.labels), None)
                # While the lead moves, two replicas may report them.
                if project in ("", owner) and (owner is None or of_projects.setdefault(given.name, replica) == replica):
                    kept.append((series, {**series.labels, **source} if owner is None else series.labels))
            for (series, _), text in zip(kept, written(labels for _, labels in kept), strict=True):
                family = families.setdefault(given.name, Family(given.name, given.type, given.help))
                family.set(text, series.value, series.name)
    yield from families.values()
    if not project:
        yield up


def _joined(families: Iterator[Family]) -> Iterator[bytes]:
    gathered = bytearray()
    for piece in (piece for family in families for piece in family.pieces()):
        gathered += piece
        if len(gathered) >= PIECE_SIZE:
            yield bytes(gathered)
            gathered.clear()
    yield bytes(gathered)
