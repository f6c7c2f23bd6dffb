"""Keeps the queue in memory, asks `placement` for a plan, and carries it out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

from sqlalchemy import case, select
from sqlalchemy.orm import Session

from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.api.instances.v1.internal_pb2 import ApplyPlanRequest
from moorage.api.instances.v1.internal_pb2_grpc import InstancesInternalServiceStub
from moorage.api.instances.v1.renting_pb2 import Order, OrderSpec
from moorage.api.instances.v1.states_pb2 import Contact, InstanceStatus
from moorage.api.jobs.v1.runs_pb2 import Placement
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import AttemptReason, AttemptStatus
from moorage.api.volumes.v1.states_pb2 import Attachment
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.watch import read_changes
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_jobs import fit, gangs, ordering, placement, preparing, progress, store, topics
from moorage_jobs.hosts import Hosts
from moorage_jobs.policy import Policy
from moorage_jobs.progress import Berth, Reason
from moorage_jobs.queue import Queue, Waiter
from moorage_jobs.surroundings import Surroundings
from moorage_jobs.tables import ATTEMPTS, Attempt, Run
from moorage_jobs.volume_choice import Shelf

# Both databases limit the parameters of one statement.
MAX_CHANGES = 2000

_MIRRORED = select(
    Attempt.id,
    Attempt.run_id,
    Attempt.job_num,
    Attempt.status,
    Attempt.priority,
    Attempt.sequence,
    Attempt.shape,
    Attempt.not_before,
    Attempt.give_up_at,
    Attempt.rent_round,
    Attempt.rent_after,
    Attempt.rent_problem,
    case((Attempt.has_volumes, Attempt.placement)).label("mounting"),
    Run.replica_num,
).join(Run)


@dataclass
class _Changes:
    """What to write, by attempt id. In all but `placed` and `lost`, node 0 stands for its run."""

    placed: dict[str, Berth] = field(default_factory=dict)
    hopeless: dict[str, str] = field(default_factory=dict)
    lost: dict[str, tuple[Reason, str]] = field(default_factory=dict)
    rested: list[str] = field(default_factory=list)
    orders: dict[str, Order] = field(default_factory=dict)
    failed_orders: dict[str, ordering.Setback] = field(default_factory=dict)

    @property
    def touched(self) -> list[str]:
        parts = self.placed, self.hopeless, self.lost, self.rested, self.orders, self.failed_orders
        return list(dict.fromkeys(attempt_id for part in parts for attempt_id in part))


class Scheduler:
    def __init__(self, chassis: Chassis, policy: Policy, hosts: Hosts, around: Surroundings, term: Term) -> None:
        self._policy = policy
        self._around = around
        self._chassis = chassis
        self._hosts = hosts
        self._term = term
        self._instances = InstancesInternalServiceStub(chassis.peer("instances"))
        self._cursor = ""
        self._queue = Queue()
        self._resting: dict[str, datetime] = {}
        self._placed: set[str] = set()
        self._mounting: dict[str, Placement] = {}
        self._followed: Mapping[str, Order] = {}

    async def run(self) -> None:
        with self._chassis.db.wakeups.subscribe(topics.SCHEDULE) as alarm:
            await self._chassis.reconcile("schedule", self.run_pass, alarm)

    async def run_pass(self) -> datetime | None:
        hosts = await self._hosts.current()  # before the attempts: a fresh allocation must not look orphaned
        members, orders = self._hosts.members, self._around.orders.items
        await self._catch_up()
        now = self._chassis.world.now()
        changes = _Changes(rested=[attempt_id for attempt_id, until in self._resting.items() if until <= now])
        released = self._review_allocations(hosts, changes)
        # Blocks that a failed pass left behind are put on record first, or their owners would be placed twice.
        unplanned = bool(changes.placed)
        plan = (
            placement.Plan() if unplanned else placement.plan(self._queue, members, released, self._market(now, orders))
        )
        changes.hopeless = {
            waiter.attempt_ids[0]: why for waiter, why in plan.hopeless if self._may_give_up(waiter, now)
        }
        changes.failed_orders = {waiter.attempt_ids[0]: why for waiter, why in plan.failed_orders}
        news = (order for order in orders.values() if self._followed.get(order.id) is not order)
        changes.orders = {ordering.attempt_of(order.id): order for order in news if order.id not in plan.spent_orders}
        if released or plan.gangs or plan.to_order or plan.spent_orders:
            request = ApplyPlanRequest(
                release_attempt_ids=released, gangs=plan.gangs, release_order_ids=plan.spent_orders
            )
            if plan.to_order:
                request.orders.extend(
                    await self._chassis.db.read(partial(_order_specs, plan=plan, policy=self._policy))
                )
            reply = await self._instances.ApplyPlan(request)
            self._hosts.merge(reply.instances)
            self._review_allocations({instance.id: instance for instance in reply.instances}, changes)
            for attempt_id in plan.volume_ids.keys() & changes.placed.keys():  # the plan knew of more claims on them
                changes.placed[attempt_id].placement.volume_ids[:] = plan.volume_ids[attempt_id]
        touched = changes.touched
        for start in range(0, len(touched), MAX_CHANGES):
            await self._term.write(partial(_write, changes=changes, ids=touched[start : start + MAX_CHANGES]))
        self._followed = orders
        if unplanned or any(claim.allocation.attempt_id not in changes.placed for claim in plan.claims):
            return now  # a refusal means that the host had changed, and the reply has told us how
        if orders and changes.placed:
            return now  # to let go of their orders
        deadlines = [*self._resting.values(), *(waiter.give_up_at for waiter, _ in plan.hopeless), plan.next_order_at]
        return min((deadline for deadline in deadlines if deadline and deadline > now), default=None)

    def _market(self, now: datetime, orders: Mapping[str, Order]) -> placement.Market:
        volumes = self._around.volumes.items.values()
        settling = {use.instance_id for each in volumes for use in each.uses if use.attempt_id not in self._placed}
        settling.update(each.instance_id for each in volumes if each.attachment == Attachment.detaching)
        return placement.Market(now, orders, self._around.renting_projects, self._shelf(), settling - {""})

    def _shelf(self) -> Shelf:
        taken = {each: place.instance_id for place in self._mounting.values() for each in place.volume_ids}
        return Shelf(self._around.volumes.items.values(), taken, is_known=self._around.volumes.is_synced)

    def _may_give_up(self, waiter: Waiter, now: datetime) -> bool:
        return waiter.give_up_at <= now and (not waiter.rent_round or self._around.knows_who_rents)

    async def _catch_up(self) -> None:
        rows, position = await self._chassis.db.read(partial(read_changes, cursor=self._cursor, read=_changed_attempts))
        if position.snapshot:
            self._queue, self._resting, self._placed, self._mounting = Queue(), {}, set(), {}
        queued: defaultdict[str, list[Any]] = defaultdict(list)
        for row in rows:
            self._queue.discard(row.id)
            self._resting.pop(row.id, None)
            self._placed.discard(row.id)
            self._mounting.pop(row.id, None)
            if row.status != AttemptStatus.submitted:
                if not ATTEMPTS.is_final(row.status):
                    self._placed.add(row.id)
                    self._mounting.update({row.id: row.mounting} if row.mounting else {})
            elif not row.not_before:
                queued[row.run_id].append(row)  # the nodes of a queued run always change together
            elif row.job_num == 0:
                self._resting[row.id] = row.not_before
        for nodes in queued.values():
            row, *others = sorted(nodes, key=lambda each: each.job_num)
            ids, order_id = (row.id, *(each.id for each in others)), ordering.order_id(row.id, row.rent_round)
            renting = order_id, row.rent_round, row.rent_after, row.rent_problem
            self._queue.add(
                Waiter(-row.priority, row.sequence, row.replica_num, ids, row.shape, row.give_up_at, *renting)
            )
        self._cursor = position.cursor

    def _review_allocations(self, hosts: Mapping[str, Instance], changes: _Changes) -> set[str]:
        """Notes the attempts that have got blocks or lost their host. Returns those whose blocks are to be freed."""
        released, shelf, volumes = set(), self._shelf(), self._around.volumes
        # An attempt keeps its blocks until its disks have left, which keeps the host from being reused or ended.
        detaching = {use.attempt_id for volume in volumes.items.values() for use in volume.uses}
        for host in hosts.values():
            for allocation in host.allocations:
                attempt_id = allocation.attempt_id
                if attempt_id in self._placed:
                    if loss := _loss_of(host):
                        changes.lost[attempt_id] = loss
                elif waiter := self._queue.get(attempt_id):
                    shape = gangs.shapes_by_rank(shelf.resolve(waiter.shape))[waiter.attempt_ids.index(attempt_id)]
                    if shelf.is_blind_to(shape):
                        continue
                    env = RunSpec(env=host.env).SerializeToString()
                    sealed = self._chassis.vault.seal(env) if env else None
                    changes.placed[attempt_id] = Berth(fit.placement_of(shape, host, allocation), sealed)
                    shelf.take(changes.placed[attempt_id].placement.volume_ids, host.id)
                elif not host.HasField("rental") or (volumes.is_synced and attempt_id not in detaching):
                    released.add(attempt_id)
        return released


def _loss_of(host: Instance) -> tuple[Reason, str] | None:
    if host.contact != Contact.lost and host.status != InstanceStatus.terminated:
        return None
    if host.interrupted:
        return (
            AttemptReason.interrupted_by_no_capacity,
            f"The spot machine `{host.name}` was taken back by its provider",
        )
    if host.HasField("rental") and host.contact == Contact.lost:
        return AttemptReason.instance_unreachable, f"The host `{host.name}` was lost. {host.status_message}"
    what = "was removed by force" if host.status == InstanceStatus.terminated else "was silent for too long"
    return AttemptReason.instance_unreachable, f"The host `{host.name}` {what}"


def _order_specs(session: Session, plan: placement.Plan, policy: Policy) -> list[OrderSpec]:
    specs = []
    for waiter, shape, on_hand in plan.to_order:
        first = session.get_one(Attempt, waiter.attempt_ids[0])
        specs.append(ordering.order_for(first.run.spec, shape, on_hand, policy))
        specs[-1].id, specs[-1].run_id = waiter.order_id, first.within.id
    return specs


def _changed_attempts(session: Session, after: int | None) -> Sequence[Any]:
    changed = Attempt.status.in_(ATTEMPTS.moves) if after is None else Attempt.revision > after
    return session.execute(_MIRRORED.where(changed)).all()


def _write(tx: Transaction, changes: _Changes, ids: list[str]) -> None:
    """Each attempt is checked again, since a user or an agent may have moved it after the plan was made."""
    for attempt in sorted(store.attempts_by_id(tx.session, ids).values(), key=lambda attempt: attempt.job_num):
        if ATTEMPTS.is_final(attempt.status):
            continue
        if attempt.id in changes.lost:
            progress.finish(tx, attempt, *changes.lost[attempt.id])
        elif attempt.status == AttemptStatus.submitted:
            gang = store.gang_of(tx.session, attempt)
            if (order := changes.orders.get(attempt.id)) and order.id == ordering.order_id(
                attempt.id, attempt.rent_round
            ):
                preparing.follow_order(tx, gang, order)
            if attempt.id in changes.placed:
                progress.assign(tx, gang, [changes.placed[member.id] for member in gang])
            elif attempt.id in changes.hopeless:
                progress.give_up(tx, gang, changes.hopeless[attempt.id])
            elif attempt.id in changes.failed_orders:
                preparing.order_failed(tx, gang, changes.failed_orders[attempt.id])
            elif attempt.not_before:
                progress.rejoin_queue(tx, gang)
