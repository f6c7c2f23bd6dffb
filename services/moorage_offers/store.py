"""Queries and changes on sources and marks."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from moorage.api.offers.v1.internal_pb2 import Fetched, MarkAvailabilityRequest
from moorage.api.offers.v1.states_pb2 import Availability
from moorage.wire.backends import backend_named
from moorage.wire.times import as_datetime
from moorage_chassis.db.database import Transaction
from moorage_offers import scope, topics
from moorage_offers.policy import Policy
from moorage_offers.tables import Backend, Mark, Source, StoredSnapshot

RETRY_AFTER = timedelta(minutes=5)
# Prices that nobody has configured are kept fresh for this long after they were last asked for.
INTEREST_LASTS = timedelta(days=1)
MARK_LASTS = {Availability.sold_out: timedelta(minutes=5), Availability.no_quota: timedelta(hours=1)}


@dataclass(frozen=True)
class State:
    """Everything but the snapshots themselves."""

    backends: Sequence[Backend]
    sources: Mapping[str, Source]
    marks: Sequence[Mark]

    def configured(self, project: str) -> dict[str, Collection[str]]:
        own = (backend for backend in self.backends if backend.project == project and backend.priced)
        return {backend.type: backend.spec.regions or (backend.regions or "").split() for backend in own}

    def renting(self, project: str) -> list[Backend]:
        return [backend for backend in self.backends if backend.project == project and backend.rents]

    def live_marks(self, project: str, now: datetime) -> list[scope.Mark]:
        return [
            scope.Mark(mark.backend, mark.region, mark.zone, mark.instance_type, mark.spot, mark.availability)
            for mark in self.marks
            if mark.project == project and mark.expires_at > now
        ]

    def kept_fresh(self, now: datetime) -> list[Source]:
        configured = {backend.type for backend in self.backends if backend.priced}
        sources = self.sources.values()
        return [
            each
            for each in sources
            if each.folder or each.backend in configured or now - each.asked_at < INTEREST_LASTS
        ]


def read_state(session: Session) -> State:
    sources = {source.backend: source for source in session.scalars(select(Source))}
    return State(session.scalars(select(Backend)).all(), sources, session.scalars(select(Mark)).all())


def read_snapshots(session: Session) -> list[bytes]:
    return list(session.scalars(select(StoredSnapshot.content).order_by(StoredSnapshot.backend)))


def apply_settings(tx: Transaction, policy: Policy, wanted: Collection[str]) -> None:
    """Prices from another source are dropped, so that two kinds are never mixed. A folder is read again at once."""
    for source in tx.session.scalars(select(Source)).all():
        if source.folder != policy.folder or (source.folder and source.backend not in wanted):
            tx.session.execute(delete(StoredSnapshot).where(StoredSnapshot.backend == source.backend))
            tx.session.delete(source)
        elif source.folder:
            source.refresh_at = tx.now
    tx.session.flush()
    ask_for(tx, wanted, policy.folder)


def ask_for(tx: Transaction, backends: Iterable[str], folder: str) -> None:
    for backend in backends:
        if source := tx.session.get(Source, backend):
            source.asked_at = tx.now
            if not source.snapshot_revision:
                source.refresh_at, source.tried_at = tx.now, None
        else:
            blank = {"problem": "", "version": "", "snapshot_revision": 0}
            tx.session.add(Source(backend=backend, folder=folder, asked_at=tx.now, refresh_at=tx.now, **blank))
    tx.wake(topics.CHANGED, topics.PRICES_DUE)


def record_fetch(tx: Transaction, backend: str, fetched: Fetched, interval: timedelta) -> None:
    """A failure keeps the last snapshot."""
    source = tx.session.get_one(Source, backend)
    source.tried_at, source.problem = tx.now, fetched.problem.replace("\0", "")
    source.refresh_at = tx.now + (min(interval, RETRY_AFTER) if fetched.problem else interval)
    if not fetched.problem:
        source.version, source.price_time = fetched.version, as_datetime(fetched.price_time)
    if fetched.HasField("snapshot"):
        tx.session.execute(delete(StoredSnapshot).where(StoredSnapshot.backend == backend))
        tx.session.add(StoredSnapshot(backend=backend, content=fetched.snapshot.SerializeToString()))
        source.snapshot_revision = tx.revision
    tx.wake(topics.CHANGED, topics.PRICES_DUE)


def mark(tx: Transaction, request: MarkAvailabilityRequest) -> None:
    lasts = request.ttl.ToTimedelta() or MARK_LASTS.get(request.availability)
    row = Mark(
        project=request.project,
        backend=backend_named(request.backend),
        region=request.region.lower(),
        zone=request.zone.lower(),
        instance_type=request.instance_type.lower(),
        spot=request.spot,
        availability=request.availability,
        expires_at=tx.now + lasts if lasts and request.availability in MARK_LASTS else tx.now,
    )
    tx.session.merge(row)
    tx.session.execute(delete(Mark).where(Mark.expires_at <= tx.now))
    tx.wake(topics.CHANGED)
