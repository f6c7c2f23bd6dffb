"""Compares what a host has run with the restored records, and holds the runs that would start a second time."""

import re
from collections.abc import Iterator
from dataclasses import replace

from sqlalchemy import delete, select

from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.api.jobs.v1.agent_pb2 import AnswerRollCallRequest, Trace
from moorage.api.jobs.v1.states_pb2 import AttemptReason, AttemptStatus
from moorage.api.jobs.v1.strangers_pb2 import Stranger as Told
from moorage.units import count_of
from moorage.wire.roll_call import HOLDER
from moorage.wire.times import as_datetime
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.tables import backup_time
from moorage_jobs import progress, steering, store, topics
from moorage_jobs.batch import sweeps
from moorage_jobs.restoring import strangers
from moorage_jobs.tables import ATTEMPTS, Answer, Attempt, Run, Stranger

IDS_AT_ONCE = 2000
MAX_TEXT = 300
NAMED = 10

_ID = re.compile(r"[0-9a-f-]{36}")


def after_restore(tx: Transaction) -> None:
    """Every host is asked again."""
    tx.session.execute(delete(Answer))
    tx.session.execute(delete(Stranger))


def waiting_runs(tx: Transaction) -> list[Run]:
    """Those that may have run since the backup, on a machine that is gone and cannot tell."""
    runs = tx.session.scalars(select(Run).where(Run.active, Run.parent_id.is_(None), ~Run.is_service)).all()
    return [run for run in runs if not run.held_by and (run.is_sweep or store.first_waiting(tx.session, run))]


def hold(tx: Transaction, run: Run, why: str) -> None:
    """What runs goes on, and no further attempt starts. One that waits is replaced, since a host may know it."""
    tx = replace(tx, actor=HOLDER)
    journal.note(tx, run, f"{why}. It is held until `moorage release` or `moorage stop`")
    for gang in sweeps.gangs_of(tx.session, run):
        gang[0].run.held_by = HOLDER
        if gang[0].status == AttemptStatus.submitted:
            progress.interrupt(tx, gang, AttemptReason.requeued, why)
    steering.hold(tx, run, is_admin=True)


def record(tx: Transaction, instance_id: str, host: Instance | None, answer: AnswerRollCallRequest) -> None:
    """`host` is None if the records lack it too. Otherwise it speaks only for its own project."""
    since = backup_time(tx.session)
    if since is None or tx.session.get(Answer, instance_id) is not None:
        return
    tx.session.add(Answer(instance_id=instance_id))
    tx.wake(topics.STRANGERS)
    name = host.name if host else _text(answer.hostname)
    if not host and answer.folder:
        strangers.add(tx, instance_id, Told(id=instance_id, kind=strangers.HOST, host=name, path=_text(answer.folder)))
    ahead: dict[str, Run] = {}
    lost: list[str] = []
    for trace, attempt in list(_with_attempts(tx, answer)):
        if attempt and attempt.instance_id == instance_id:
            if not (attempt.assignment_revision or ATTEMPTS.is_final(attempt.status)):
                progress.tell_agent(tx, attempt)  # the host then reports how far it has come
            continue
        run = tx.session.get(Run, attempt.within.id if attempt else _text(trace.run_id))
        run = None if run and host and run.project != host.project else run
        if trace.cleared and not attempt and as_datetime(trace.finish_time) < since:
            continue  # its record was deleted before the backup
        run_name = run.name if run else _text(trace.run_name)
        if trace.cleared:
            lost.append(run_name)
        else:
            told = Told(id=trace.attempt_id, kind=strangers.JOB, run=run_name, host=name, path=_text(trace.output))
            told.project, told.ended = host.project if host else _text(trace.project), trace.HasField("finish_time")
            strangers.add(tx, instance_id, told)
        if run and run.active and not run.is_service:
            ahead[run.id] = run
    for run in ahead.values():
        hold(tx, run, f"It has run on `{name}` since the backup")
    if lost:
        runs = list(dict.fromkeys(lost))
        names = ", ".join(f"`{each}`" for each in runs[:NAMED]) + ", ..." * (len(runs) > NAMED)
        message = f"The restored records lack {count_of(len(lost), 'job')} that it has finished, of {names}"
        journal.note(tx, journal.Thing(host.project if host else "", "instance", instance_id, name), message)


def _with_attempts(tx: Transaction, answer: AnswerRollCallRequest) -> Iterator[tuple[Trace, Attempt | None]]:
    traces = [trace for trace in answer.traces if _ID.fullmatch(trace.attempt_id)]
    for start in range(0, len(traces), IDS_AT_ONCE):
        some = traces[start : start + IDS_AT_ONCE]
        attempts = store.attempts_by_id(tx.session, [trace.attempt_id for trace in some])
        yield from ((trace, attempts.get(trace.attempt_id)) for trace in some)


def _text(text: str) -> str:
    return text.replace("\0", "")[:MAX_TEXT]
