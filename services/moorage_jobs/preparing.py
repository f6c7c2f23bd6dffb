"""What is recorded of an attempt's way to its host: renting, and attaching its volumes."""

from collections.abc import Sequence

from moorage.api.instances.v1.renting_pb2 import Order
from moorage.api.instances.v1.states_pb2 import OrderStatus
from moorage.api.jobs.v1.internal_pb2 import Preparations
from moorage.api.jobs.v1.runs_pb2 import Step
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.wire.messages import copy_of
from moorage_chassis.db.database import Transaction
from moorage_jobs import notices, ordering, progress, store, topics
from moorage_jobs.outcomes import Gang
from moorage_jobs.tables import Attempt

MAX_STEPS = 200


def follow_order(tx: Transaction, gang: Gang, order: Order) -> None:
    first, record = gang[0], _edit(gang[0])
    for message in order.steps[record.steps_of_order :]:
        first.renting_since = first.renting_since or tx.now
        record.steps.append(Step(number=record.steps[-1].number + 1 if record.steps else 1, message=message))
        notices.move_run(tx, first.run, RunStatus.provisioning, message)
    record.steps_of_order = len(order.steps)
    del record.steps[:-MAX_STEPS]
    if order.status == OrderStatus.waiting:
        _back_to_queue(tx, gang, order.status_message)
        first.rent_after = None
    elif order.status == OrderStatus.renting and first.run.status == RunStatus.provisioning:
        first.run.message = order.status_message
    tx.wake(*notices.watchers_of(first.run))


def order_failed(tx: Transaction, gang: Gang, setback: ordering.Setback) -> None:
    first, record = gang[0], _edit(gang[0])
    record.steps_of_order, record.wasted_machines = 0, record.wasted_machines + setback.wasted_machines
    first.rent_after = ordering.next_order_at(tx.now, first.rent_round, record.wasted_machines) if setback.why else None
    first.rent_round += 1
    _back_to_queue(tx, gang, setback.why)


def await_volumes(tx: Transaction, attempt: Attempt, message: str) -> None:
    attempt.message = message
    if attempt.run.status == RunStatus.provisioning:
        attempt.run.message = message
    tx.wake(*notices.watchers_of(attempt.run))


def volumes_attached(tx: Transaction, attempt: Attempt, devices: Sequence[str]) -> None:
    _edit(attempt).devices[:] = devices
    progress.start_those_due(tx, store.gang_of(tx.session, attempt))


def _back_to_queue(tx: Transaction, gang: Gang, problem: str) -> None:
    gang[0].rent_problem = problem
    for attempt in gang:
        attempt.revision = tx.revision
    if gang[0].run.status == RunStatus.provisioning:
        message = f"No machine can be had: {problem}" if problem else "Back in the queue"
        notices.move_run(tx, gang[0].run, RunStatus.submitted, message)
    tx.wake(topics.SCHEDULE, *notices.watchers_of(gang[0].run))


def _edit(attempt: Attempt) -> Preparations:
    attempt.preparations = copy_of(attempt.preparations)
    return attempt.preparations
