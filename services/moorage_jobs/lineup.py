"""A project's queue as its users see it. The waiting members of a sweep, or replicas of a service, are one entry."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Select, case, func, literal, select, union
from sqlalchemy.orm import Session

from moorage.api.jobs.v1 import queue_pb2 as pb
from moorage.wire.page_tokens import page_of
from moorage.wire.times import timestamp
from moorage_jobs import store
from moorage_jobs.sharing import loads
from moorage_jobs.tables import Attempt, Run, Sweep
from moorage_jobs.views import Viewer

_TOP = func.coalesce(Run.parent_id, Run.id)


def page(session: Session, viewer: Viewer, request: pb.ListQueueRequest) -> pb.ListQueueResponse:
    shares = viewer.meter.shares(request.project)
    query = _entries(request.project, shares)
    span, token = page_of(request, session.scalars(select(func.count()).select_from(query.subquery())).one())
    rows = session.execute(query.offset(span.start).limit(span.stop - span.start)).all()
    runs = {run.id: run for run in session.scalars(select(Run).where(Run.id.in_(row.id for row in rows)))}
    reply = pb.ListQueueResponse(next_page_token=token)
    reply.shares.extend(pb.Share(user=user, gpu_hours=hours) for user, hours in shares.items())
    for position, row in enumerate(rows, span.start + 1):
        run = runs[row.id]
        first = store.first_waiting(session, run)
        wait = viewer.wait(run, first)
        reply.entries.add(
            position=0 if row.is_pending else position,
            id=run.id,
            name=run.name,
            user=run.user_name,
            priority=run.spec.priority if row.priority < 0 else row.priority,
            preemptible=run.spec.preemptible,
            count=row.amount,
            gpus=loads.least_rented(viewer.situation(run, first).shape).gpus,
            submit_time=timestamp(run.submitted_at),
            cause=wait.cause,
            message=wait.message,
        )
    return reply


def position_of(session: Session, run: Run, shares: Mapping[str, float]) -> int:
    """Zero if it is not queued."""
    entries = _entries(run.project, shares, numbered=True).subquery()
    own = entries.c.id == (run.parent_id or run.id), entries.c.is_pending == 0
    return session.scalar(select(entries.c.position).where(*own)) or 0


def _entries(project: str, shares: Mapping[str, float], *, numbered: bool = False) -> Select[*tuple[Any, ...]]:
    waiting = (
        select(
            _TOP.label("id"),
            func.count().label("amount"),
            func.min(case((Attempt.not_before.is_(None), 0), else_=1)).label("is_pending"),
            func.max(Attempt.priority).label("priority"),
            func.min(Attempt.sequence).label("sequence"),
        )
        .join_from(Attempt, Run)
        .where(Attempt.project == project, *store.WAITING)
        .group_by(_TOP)
        .cte()
    )
    unmade = select(Sweep.run_id).join(Run).where(Sweep.made < Sweep.total, Run.active)
    listed = union(select(waiting.c.id), unmade).subquery()
    amount = func.coalesce(waiting.c.amount, 0) + func.coalesce(Sweep.total - Sweep.made, 0)
    is_pending, priority = func.coalesce(waiting.c.is_pending, 1), func.coalesce(waiting.c.priority, -1)
    share = case(dict(shares), value=Run.user_name, else_=0.0) if shares else literal(0.0)
    order: Sequence[Any] = is_pending, priority.desc(), share, func.coalesce(waiting.c.sequence, Run.sequence), Run.id
    query = (
        select(Run.id, amount.label("amount"), is_pending.label("is_pending"), priority.label("priority"))
        .join_from(listed, Run, Run.id == listed.c.id)
        .outerjoin(waiting, waiting.c.id == Run.id)
        .outerjoin(Sweep, Sweep.run_id == Run.id)
        .where(Run.project == project, Run.active)
    )
    if numbered:
        return query.add_columns(func.row_number().over(order_by=order).label("position"))
    return query.order_by(*order)
