"""The scheduler's copy of the attempts that have not ended, and of what users hold and may hold."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import bindparam, case, func, select
from sqlalchemy.orm import Session

from moorage.api.common.v1.allowance_pb2 import Allowance
from moorage.api.jobs.v1.runs_pb2 import Placement
from moorage.api.jobs.v1.states_pb2 import AttemptReason, AttemptStatus
from moorage_chassis.db.database import Database
from moorage_chassis.db.watch import read_changes
from moorage_jobs import ordering, usage
from moorage_jobs.queue import Queue, Waiter
from moorage_jobs.sharing.shares import Load, Scope, Use
from moorage_jobs.sharing.tenants import Tenant, Tenants
from moorage_jobs.tables import ATTEMPTS, PARKED, Attempt, Due, Run

_MIRRORED = select(
    *(Attempt.id, Attempt.run_id, Attempt.project, Attempt.job_num, Attempt.status, Attempt.reason),
    *(Attempt.priority, Attempt.sequence, Attempt.shape, Attempt.not_before, Attempt.give_up_at),
    *(Attempt.rent_round, Attempt.rent_after, Attempt.rent_problem),
    *(Attempt.preemptible, Attempt.longest, Attempt.gpus, Attempt.price, Attempt.passed),
    *(Attempt.placed_at, Attempt.started_at, Attempt.stop_at),
    case((Attempt.has_volumes, Attempt.placement)).label("mounting"),
    *(Run.replica_num, Run.user_name, Run.warning),
).join(Run)
_LIVE = _MIRRORED.where(Attempt.status.in_(ATTEMPTS.moves))
_CHANGED = _MIRRORED.where(Attempt.revision > bindparam("after"))
_DUE = select(func.count()).select_from(Due)


class _News(NamedTuple):
    attempts: Sequence[Any]
    uses: dict[Scope, Use]
    allowances: Sequence[Allowance] | None
    due: int


class Mirror:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._cursor = ""
        self.due = 0
        """How many sweeps and dependent runs have yet to learn of the attempts that have just ended."""
        self._forget()

    def _forget(self) -> None:
        self.queue = Queue()
        self.tenants = Tenants()
        self.resting: dict[str, datetime] = {}
        """When node 0 of a run is due back in the queue."""
        self.mounting: dict[str, Placement] = {}
        self.uses: dict[Scope, Use] = {}
        self.allowances: Sequence[Allowance] = ()

    async def catch_up(self) -> None:
        (news,), position = await self._db.read(lambda session: read_changes(session, self._cursor, _news))
        if position.snapshot:
            self._forget()
        self.uses.update(news.uses)
        self.due = news.due
        if news.allowances is not None:
            self.allowances = news.allowances
        queued: defaultdict[str, list[Any]] = defaultdict(list)
        for row in news.attempts:
            self.queue.discard(row.id)
            self.tenants.discard(row.id)
            self.resting.pop(row.id, None)
            self.mounting.pop(row.id, None)
            if row.status != AttemptStatus.submitted:
                if not ATTEMPTS.is_final(row.status):
                    self.tenants.add(_tenant(row))
                    self.mounting.update({row.id: row.mounting} if row.mounting else {})
            elif not row.not_before:
                queued[row.run_id].append(row)  # the nodes of a queued run always change together
            elif row.job_num == 0 and row.not_before != PARKED:
                self.resting[row.id] = row.not_before
        for nodes in queued.values():
            self.queue.add(_waiter(sorted(nodes, key=lambda each: each.job_num)))
        self._cursor = position.cursor


def _news(session: Session, after: int | None) -> list[_News]:
    attempts = session.connection().execute(_LIVE if after is None else _CHANGED, {"after": after}).all()
    # Use changes only with an attempt that takes something.
    has_use = after is None or any(row.gpus or row.price for row in attempts)
    uses = usage.changed_uses(session, after) if has_use else {}
    has_ends = after is None or any(ATTEMPTS.is_final(row.status) for row in attempts)
    due = session.scalars(_DUE).one() if has_ends else 0
    return [_News(attempts, uses, usage.changed_allowances(session, after), due)]


def _waiter(nodes: Sequence[Any]) -> Waiter:
    row, ids = nodes[0], tuple(each.id for each in nodes)
    renting = ordering.order_id(row.id, row.rent_round), row.rent_round, row.rent_after, row.rent_problem
    terms = (row.project, row.user_name), row.preemptible, row.longest
    return Waiter(-row.priority, row.sequence, row.replica_num, ids, row.shape, row.give_up_at, *renting, *terms)


def _tenant(row: Any) -> Tenant:
    return Tenant(
        id=row.id,
        run_id=row.run_id,
        scope=(row.project, row.user_name),
        priority=row.priority,
        sequence=row.sequence,
        load=Load(row.gpus, row.price),
        since=row.placed_at,
        ends_by=(row.started_at or row.placed_at) + timedelta(seconds=row.longest) if row.longest else None,
        preemptible=row.preemptible,
        passed=row.passed or (),
        is_leaving=row.status == AttemptStatus.terminating,
        is_preempted=row.reason == AttemptReason.preempted,
        stop_at=row.stop_at,
        warning=row.warning,
    )
