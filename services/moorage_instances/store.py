"""Queries on fleets, instances and orders."""

from collections.abc import Iterable

from sqlalchemy import Select, bindparam, or_, select, update
from sqlalchemy.orm import Session

from moorage.api.instances.v1.spec_pb2 import FleetSpec
from moorage.errors import NotFound
from moorage_chassis.db.columns import IDS
from moorage_chassis.db.database import Transaction
from moorage_chassis.vault import Vault
from moorage_instances import metering, topics
from moorage_instances.tables import ORDERS, Fleet, Instance, Order

LIVE = select(Instance).where(Instance.current_name.is_not(None))
BY_ID = select(Instance).where(Instance.id.in_(IDS))
_CURRENT = select(Instance).where(
    or_(Instance.current_name.is_not(None), Instance.holdings.any(), Instance.order_id.is_not(None))
)
_CHANGED = select(Instance).where(Instance.revision > bindparam("after"))


def publish(tx: Transaction, instance: Instance, *also: str) -> None:
    instance.revision = tx.revision
    metering.update(tx, instance)
    tx.wake(topics.INSTANCES, *also, *[topics.RENTALS] * (instance.machine is not None))


def touch(tx: Transaction, order: Order) -> None:
    order.revision = tx.revision
    tx.wake(topics.ORDERS)


def touch_orders(tx: Transaction, project: str) -> None:
    """Wakes those that are open, after a change that any of them may wait for."""
    tx.session.execute(
        update(Order).where(Order.project == project, Order.status.in_(ORDERS.moves)).values(revision=tx.revision)
    )
    tx.wake(topics.ORDERS, topics.RENTALS)


def fleets_of(project: str) -> Select[Fleet]:
    return select(Fleet).where(Fleet.project == project, Fleet.current_name.is_not(None))


def fleet_named(session: Session, project: str, name: str) -> Fleet | None:
    return session.scalar(select(Fleet).where(Fleet.project == project, Fleet.current_name == name))


def find_fleet(session: Session, project: str, name_or_id: str) -> Fleet:
    named = or_(Fleet.id == name_or_id, Fleet.current_name == name_or_id)
    if fleet := session.scalar(select(Fleet).where(Fleet.project == project, named)):
        return fleet
    raise NotFound(f"There is no fleet `{name_or_id}` in the project `{project}`.", reason="FLEET_NOT_FOUND")


def find_instance(session: Session, project: str, name_or_id: str) -> Instance:
    named = or_(Instance.id == name_or_id, Instance.current_name == name_or_id)
    if instance := session.scalar(select(Instance).where(Instance.project == project, named)):
        return instance
    raise NotFound(f"There is no host `{name_or_id}` in the project `{project}`.", reason="INSTANCE_NOT_FOUND")


def members_of(session: Session, fleet: Fleet) -> list[Instance]:
    return list(session.scalars(LIVE.where(Instance.fleet_id == fleet.id).order_by(Instance.number)))


def instances_by_id(session: Session, ids: Iterable[str]) -> dict[str, Instance]:
    return {row.id: row for row in session.scalars(BY_ID, {"ids": list(ids)})}


def changed_instances(session: Session, after: int | None) -> list[Instance]:
    return list(session.scalars(_CHANGED if after else _CURRENT, {"after": after}))


def env_of(fleet: Fleet, vault: Vault) -> dict[str, str]:
    secrets = FleetSpec.FromString(vault.unseal(fleet.sealed_env)).secret_env if fleet.sealed_env else {}
    return {**fleet.spec.env, **secrets}
