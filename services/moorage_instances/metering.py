"""Tells the ledger when a host starts and ceases to count, and at what price."""

from datetime import datetime

from moorage.api.common.v1.events_pb2 import Charge
from moorage.api.instances.v1.states_pb2 import InstanceStatus
from moorage.units import dollars
from moorage.wire.messages import copy_of
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_instances.tables import Instance, Phase

_NOTHING = Charge(ended=True)


def update(tx: Transaction, instance: Instance, since: datetime | None = None) -> None:
    """`since` is for a change that was learned of late."""
    earlier, present = instance.charge or _NOTHING, _charge_of(instance)
    if present != earlier:
        instance.charge, charge = present, copy_of(present)
        charge.time.FromDatetime(min(since or tx.now, tx.now))
        news = f"Costs {dollars(present.price)} an hour" if present.price else "Costs nothing more"
        journal.note(tx, instance, news * (present.price != earlier.price), charge=charge)


def _charge_of(instance: Instance) -> Charge:
    """A rented machine counts while its provider bills for it, and any other from its first report on."""
    if machine := instance.machine:
        counts, gpus = machine.phase == Phase.MADE and not machine.asleep, machine.rental.offer.gpu.count
    else:
        counts, gpus = instance.hardware is not None, len(instance.hardware.gpus) if instance.hardware else 0
    if not counts or instance.status == InstanceStatus.terminated:
        return _NOTHING
    return Charge(price=instance.price, backend=instance.backend, gpus=gpus, user=machine.user_name if machine else "")
