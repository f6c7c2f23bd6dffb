"""The jobs and hosts that the restored records lack. Each is left alone until a person lets it go."""

from collections import Counter

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.common.v1.states_pb2 import Occasion
from moorage.api.jobs.v1 import strangers_pb2 as pb
from moorage.api.jobs.v1.agent_pb2 import Assignment, Goal
from moorage.errors import FailedPrecondition
from moorage.wire.messages import copy_of
from moorage.wire.roll_call import ROLL_CALL
from moorage.wire.times import timestamp
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.tables import backup_time
from moorage_jobs import topics
from moorage_jobs.tables import Answer, Stranger

JOB, HOST = "job", "host"
WAITING = select(Stranger).where(~Stranger.let_go)


def require_answer(session: Session, instance_id: str) -> bool:
    """Returns whether the server was ever restored."""
    is_restored = backup_time(session) is not None
    if is_restored and session.get(Answer, instance_id) is None:
        raise FailedPrecondition("The server was restored, and must hear what this host has run.", reason=ROLL_CALL)
    return is_restored


def add(tx: Transaction, instance_id: str, told: pb.Stranger) -> None:
    if tx.session.get(Stranger, told.id):
        return
    told.MergeFrom(pb.Stranger(find_time=timestamp(tx.now)))
    ended = told.ended or told.kind == HOST
    row = Stranger(id=told.id, instance_id=instance_id, told=told, ended=ended, let_go=False, revision=tx.revision)
    tx.session.add(row)
    what = f"It is on `{told.host}`, and the" if told.kind == JOB else "The"
    message = f"{what} restored server has no record of it. It is left alone until `moorage strangers let-go`"
    journal.note(tx, _thing(told), message, occasion=Occasion.leak)


def record_end(tx: Transaction, instance_id: str, attempt_id: str) -> None:
    require_answer(tx.session, instance_id)  # an answer that is on its way may still call the job running
    if (row := tx.session.get(Stranger, attempt_id)) and row.instance_id == instance_id and not row.ended:
        row.ended = True
        _publish(tx, row, "It has ended")


def hosts_at_work(session: Session) -> list[str]:
    return list(session.scalars(select(Stranger.instance_id).where(~Stranger.ended).distinct()))


def end_all(tx: Transaction, instance_id: str) -> None:
    for row in tx.session.scalars(select(Stranger).where(Stranger.instance_id == instance_id, ~Stranger.ended)).all():
        row.ended = True
        _publish(tx, row, "Its host is gone")


def let_go(tx: Transaction, row: Stranger) -> None:
    if not row.let_go:
        row.let_go = True
        _publish(tx, row, "Let go")


def assignments(session: Session, instance_id: str, after: int | None) -> list[Assignment]:
    query = select(Stranger).where(Stranger.instance_id == instance_id, Stranger.revision > (after or 0))
    return [Assignment(attempt_id=row.id, goal=_goal_of(row)) for row in session.scalars(query) if row.told.kind == JOB]


def count_by_host(session: Session) -> Counter[str]:
    """Of those that wait, or are still being stopped."""
    return Counter(session.scalars(select(Stranger.instance_id).where(~(Stranger.let_go & Stranger.ended))))


def message_of(row: Stranger) -> pb.Stranger:
    message = copy_of(row.told)
    message.ended = row.ended and message.kind == JOB
    return message


def _goal_of(row: Stranger) -> Goal.ValueType:
    if not row.let_go:
        return Goal.GOAL_LEAVE
    return Goal.GOAL_WITHDRAWN if row.ended else Goal.GOAL_STOP


def _publish(tx: Transaction, row: Stranger, message: str) -> None:
    row.revision = tx.revision
    journal.note(tx, _thing(row.told), message)
    tx.wake(topics.STRANGERS, topics.MOUNTS, topics.of_instance(row.instance_id))


def _thing(told: pb.Stranger) -> journal.Thing:
    kind, name = ("job", told.run or told.id) if told.kind == JOB else ("instance", told.host)
    return journal.Thing(told.project, kind, told.id, name)
