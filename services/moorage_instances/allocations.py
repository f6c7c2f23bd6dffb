"""Applies a scheduler's plan, checking it again against what is true now."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from sqlalchemy import insert, select

from moorage.api.instances.v1.internal_pb2 import ApplyPlanRequest, Gang
from moorage.api.instances.v1.states_pb2 import Contact, InstanceStatus
from moorage_chassis.db.columns import IDS
from moorage_chassis.db.database import Transaction
from moorage_instances import blocks, store, topics, views
from moorage_instances.renting import allowances, orders
from moorage_instances.tables import INSTANCES, Holding, Instance, Order, Tombstone

_OWNERS = select(Holding.attempt_id, Holding.instance_id).where(Holding.attempt_id.in_(IDS))
_BURIED = select(Tombstone.attempt_id).where(Tombstone.attempt_id.in_(IDS))
_BURY = insert(Tombstone)


def apply_plan(tx: Transaction, plan: ApplyPlanRequest) -> list[Instance]:
    claims = [claim for gang in plan.gangs for claim in gang.claims]
    released = set(plan.release_attempt_ids)
    named = released | {claim.allocation.attempt_id for claim in claims}
    connection, ids = tx.session.connection(), {"ids": list(named)}
    owners, buried = connection.execute(_OWNERS, ids).all(), set(connection.scalars(_BURIED, ids))
    instance_ids = {claim.instance_id for claim in claims} | {instance_id for _, instance_id in owners}
    instances = store.instances_by_id(tx.session, instance_ids)
    counts = {instance.id: views.block_count_of(instance) for instance in instances.values()}
    if graves := [{"attempt_id": attempt_id, "time": tx.now} for attempt_id in released - buried]:
        connection.execute(_BURY, graves)
    changed = {instance_id for attempt_id, instance_id in owners if attempt_id in released}
    for instance in map(instances.__getitem__, changed):
        instance.holdings = [holding for holding in instance.holdings if holding.attempt_id not in released]

    settled = released | buried | {attempt_id for attempt_id, _ in owners}
    # The plan was made for a division that a release may just have ended.
    unchanged = {key: each for key, each in instances.items() if views.block_count_of(each) == counts[key]}
    for gang in plan.gangs:
        if _can_grant(gang, unchanged, settled):
            for claim in gang.claims:
                attempt_id = claim.allocation.attempt_id
                settled.add(attempt_id)
                changed.add(claim.instance_id)
                instances[claim.instance_id].held_blocks = counts[claim.instance_id]
                instances[claim.instance_id].holdings.extend(
                    Holding(kind=kind, unit=name, attempt_id=attempt_id)
                    for kind, name in blocks.units_of(claim.allocation)
                )

    for instance in map(instances.__getitem__, changed):
        if instance.holdings and instance.status == InstanceStatus.idle:
            INSTANCES.move(tx, instance, InstanceStatus.busy, "Running jobs")
        elif not instance.holdings and instance.status == InstanceStatus.busy:
            INSTANCES.move(tx, instance, InstanceStatus.idle, "Ready")
        if instance.machine:  # a job's output may trail its end, until a heartbeat says otherwise
            instance.machine.owes, instance.machine.idle_since = True, None if instance.holdings else tx.now
            if not instance.holdings:
                allowances.reconsider(tx, instance.project)
        store.publish(tx, instance, *([topics.REMOVALS] if instance.removal_at else []))
    for order_id in plan.release_order_ids:
        orders.release(tx, tx.session.get_one(Order, order_id))
    for spec in plan.orders:
        orders.place(tx, spec)
    return list(instances.values())


def _can_grant(gang: Gang, instances: Mapping[str, Instance], settled: Collection[str]) -> bool:
    claimed: defaultdict[str, set[blocks.Unit]] = defaultdict(set)
    for claim in gang.claims:
        instance = instances.get(claim.instance_id)
        if instance is None or instance.hardware is None or instance.contact != Contact.reachable:
            return False
        if instance.drained or instance.caution or instance.removal_at:
            return False
        if instance.order_id not in (None, gang.order_id):
            return False
        taken = claimed[instance.id] | {blocks.Unit(holding.kind, holding.unit) for holding in instance.holdings}
        count = views.block_count_of(instance)
        if claim.allocation.attempt_id in settled or not blocks.can_grant(
            claim.allocation, count, instance.hardware, taken
        ):
            return False
        claimed[instance.id].update(blocks.units_of(claim.allocation))
    return True
