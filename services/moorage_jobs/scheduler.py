"""Asks `placement` for a plan, and carries it out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from sqlalchemy.orm import Session

from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.api.instances.v1.internal_pb2 import ApplyPlanRequest
from moorage.api.instances.v1.internal_pb2_grpc import InstancesInternalServiceStub
from moorage.api.instances.v1.renting_pb2 import Order, OrderSpec
from moorage.api.instances.v1.states_pb2 import Contact, InstanceStatus
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import AttemptReason, AttemptStatus
from moorage.api.volumes.v1.states_pb2 import Attachment
from moorage.units import dollars
from moorage.wire.pace import Pace
from moorage_chassis.db.database import Transaction
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_jobs import fit, gangs, ordering, placement, preparing, progress, store, topics
from moorage_jobs.batch.conductor import Conductor
from moorage_jobs.estate import is_gone
from moorage_jobs.hosts import Hosts
from moorage_jobs.mirror import Mirror
from moorage_jobs.policy import Policy
from moorage_jobs.progress import Berth, Reason
from moorage_jobs.queue import Waiter
from moorage_jobs.sharing import curbs
from moorage_jobs.surroundings import Surroundings
from moorage_jobs.tables import ATTEMPTS, Attempt
from moorage_jobs.volume_choice import Shelf

# Both databases limit the parameters of one statement.
MAX_CHANGES = 2000


@dataclass
class _Changes:
    """What to write, by attempt id. Of a run that has no host, node 0 stands for the rest in all but `placed`."""

    curbs: curbs.Curbs
    victims: dict[str, Waiter] = field(default_factory=dict)
    placed: dict[str, Berth] = field(default_factory=dict)
    hopeless: dict[str, str] = field(default_factory=dict)
    lost: dict[str, tuple[Reason, str]] = field(default_factory=dict)
    rested: list[str] = field(default_factory=list)
    orders: dict[str, Order] = field(default_factory=dict)
    failed_orders: dict[str, ordering.Setback] = field(default_factory=dict)

    @property
    def touched(self) -> list[str]:
        queued = self.placed, self.hopeless, self.rested, self.orders, self.failed_orders
        parts = *queued, self.lost, self.victims, self.curbs.warnings, self.curbs.over_budget, self.curbs.over_max_cost
        return list(dict.fromkeys(attempt_id for part in parts for attempt_id in part))


class Scheduler:
    def __init__(
        self, chassis: Chassis, policy: Policy, hosts: Hosts, around: Surroundings, conductor: Conductor, term: Term
    ) -> None:
        self._conductor = conductor
        self._policy = policy
        self._around = around
        self._chassis = chassis
        self._hosts = hosts
        self._term = term
        self._instances = InstancesInternalServiceStub(chassis.peer("instances"))
        self._mirror = Mirror(chassis.db)
        self._followed: Mapping[str, Order] = {}
        self._heirs: placement.Heirs = {}

    async def run(self) -> None:
        pace = Pace()

        async def paced_pass() -> datetime | None:
            await pace.rest()
            with pace.working():
                return await self.run_pass()

        with self._chassis.db.wakeups.subscribe(topics.SCHEDULE) as alarm:
            await self._chassis.reconcile("schedule", paced_pass, alarm)

    async def run_pass(self) -> datetime | None:
        estate = await self._hosts.current()  # before the attempts: a fresh allocation must not look orphaned
        orders = self._around.orders.items
        await self._mirror.catch_up()
        if self._mirror.due:  # or later runs would take the freed blocks from those that this end lets into the queue
            await self._conductor.work_off(self._term, self._mirror.due)
            await self._mirror.catch_up()
        now = self._chassis.world.now()
        changes = _Changes(curbs.decide(self._mirror.tenants, self._mirror.allowances, now))
        changes.rested = [attempt_id for attempt_id, until in self._mirror.resting.items() if until <= now]
        unsettled = {estate.holders[each] for each in estate.holders.keys() - self._mirror.tenants.ids}
        released = self._review_allocations(map(estate.known.__getitem__, sorted(unsettled | estate.forsaken)), changes)
        # Blocks that a failed pass left behind are put on record first, or their owners would be placed twice.
        unplanned = bool(changes.placed)
        plan = (
            placement.Plan(heirs=self._heirs)
            if unplanned
            else placement.plan(self._mirror.queue, estate, released, self._market(now, orders))
        )
        changes.hopeless = {
            waiter.attempt_ids[0]: why for waiter, why in plan.hopeless if self._may_give_up(waiter, now)
        }
        changes.victims, self._heirs = plan.victims, plan.heirs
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
            self._review_allocations(reply.instances, changes)
            for attempt_id in plan.volume_ids.keys() & changes.placed.keys():  # the plan knew of more claims on them
                changes.placed[attempt_id].placement.volume_ids[:] = plan.volume_ids[attempt_id]
            for attempt_id in plan.passed.keys() & changes.placed.keys():
                changes.placed[attempt_id] = changes.placed[attempt_id]._replace(passed=plan.passed[attempt_id])
        touched = changes.touched
        for start in range(0, len(touched), MAX_CHANGES):
            await self._term.write(partial(_write, changes=changes, ids=touched[start : start + MAX_CHANGES]))
        self._followed = orders
        if unplanned or any(claim.allocation.attempt_id not in changes.placed for claim in plan.claims):
            return now  # a refusal means that the host had changed, and the reply has told us how
        if orders and changes.placed:
            return now  # to let go of their orders
        deadlines = [*self._mirror.resting.values(), plan.next_order_at, changes.curbs.next_at]
        deadlines += (waiter.give_up_at for waiter, _ in plan.hopeless)
        return min((deadline for deadline in deadlines if deadline and deadline > now), default=None)

    def _market(self, now: datetime, orders: Mapping[str, Order]) -> placement.Market:
        volumes = self._around.volumes.items.values()
        settling = {
            use.instance_id for each in volumes for use in each.uses if use.attempt_id not in self._mirror.tenants
        }
        settling.update(each.instance_id for each in volumes if each.attachment == Attachment.detaching)
        held = self._mirror.tenants, self._mirror.allowances, self._mirror.uses, self._heirs
        return placement.Market(now, orders, self._around.renting_projects, self._shelf(), settling - {""}, *held)

    def _shelf(self) -> Shelf:
        taken = {each: place.instance_id for place in self._mirror.mounting.values() for each in place.volume_ids}
        return Shelf(self._around.volumes.items.values(), taken, is_known=self._around.volumes.is_synced)

    def _may_give_up(self, waiter: Waiter, now: datetime) -> bool:
        return waiter.give_up_at <= now and (not waiter.rent_round or self._around.knows_who_rents)

    def _review_allocations(self, hosts: Iterable[Instance], changes: _Changes) -> set[str]:
        """Notes the attempts that have got blocks or lost their host. Returns those whose blocks are to be freed."""
        released, shelf, volumes = set(), self._shelf(), self._around.volumes
        # An attempt keeps its blocks until its disks have left, which keeps the host from being reused or ended.
        detaching = {use.attempt_id for volume in volumes.items.values() for use in volume.uses}
        for host in hosts:
            for allocation in host.allocations:
                attempt_id = allocation.attempt_id
                if attempt_id in self._mirror.tenants:
                    if loss := _loss_of(host):
                        changes.lost[attempt_id] = loss
                elif waiter := self._mirror.queue.get(attempt_id):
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
    if not is_gone(host):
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


def _write(tx: Transaction, changes: _Changes, ids: list[str]) -> None:
    """Each attempt is checked again, since a user or an agent may have moved it after the plan was made."""
    for attempt in sorted(store.attempts_by_id(tx.session, ids).values(), key=lambda attempt: attempt.job_num):
        if ATTEMPTS.is_final(attempt.status):
            continue
        if attempt.id in changes.lost:
            progress.finish(tx, attempt, *changes.lost[attempt.id])
        elif attempt.status != AttemptStatus.submitted:
            _curb(tx, attempt, changes)
        elif not attempt.not_before:
            _advance(tx, attempt, changes)
        elif attempt.not_before <= tx.now:
            progress.rejoin_queue(tx, store.gang_of(tx.session, attempt))


def _advance(tx: Transaction, attempt: Attempt, changes: _Changes) -> None:
    gang = store.gang_of(tx.session, attempt)
    if (order := changes.orders.get(attempt.id)) and order.id == ordering.order_id(attempt.id, attempt.rent_round):
        preparing.follow_order(tx, gang, order)
    if attempt.id in changes.placed:
        progress.assign(tx, gang, [changes.placed[member.id] for member in gang])
    elif attempt.id in changes.hopeless:
        progress.give_up(tx, gang, changes.hopeless[attempt.id])
    elif attempt.id in changes.failed_orders:
        preparing.order_failed(tx, gang, changes.failed_orders[attempt.id])


def _curb(tx: Transaction, attempt: Attempt, changes: _Changes) -> None:
    gang, due = store.gang_of(tx.session, attempt), changes.curbs
    if attempt.id in due.over_max_cost and attempt.stop_at and attempt.stop_at <= tx.now:
        message = f"Stopped at its `max_cost` of {dollars(attempt.run.spec.max_cost)}"
        progress.interrupt(tx, gang, AttemptReason.max_cost_exceeded, message)
    elif attempt.id in due.over_budget:
        progress.interrupt(tx, gang, AttemptReason.budget_exceeded, due.over_budget[attempt.id])
    elif attempt.id in due.warnings:
        progress.warn(tx, gang, due.warnings[attempt.id])
    if waiter := changes.victims.get(attempt.id):
        heir = tx.session.get_one(Attempt, waiter.attempt_ids[0])
        if heir.status == AttemptStatus.submitted and not heir.not_before and heir.priority >= attempt.priority:
            why = f"has priority {heir.priority}" if heir.priority > attempt.priority else "it had passed in the queue"
            attempt.heir_id = heir.id
            progress.interrupt(tx, gang, AttemptReason.preempted, f"Preempted for `{heir.run.full_name}`, which {why}")
