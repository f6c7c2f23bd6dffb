"""The start and the end of a volume's record."""

from moorage.api.common.v1.events_pb2 import Charge
from moorage.api.volumes.v1.states_pb2 import Attachment, VolumeStatus
from moorage.api.volumes.v1.volumes_pb2 import VolumeSpec
from moorage.errors import AlreadyExists, FailedPrecondition
from moorage.wire.messages import copy_of
from moorage.wire.times import timestamp
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_clouds import providers
from moorage_volumes import store, uses
from moorage_volumes.tables import VOLUMES, Volume

RUNS_NAMED = 3
HOURS_IN_MONTH = 730


def apply(tx: Transaction, project: str, spec: VolumeSpec) -> Volume:
    if earlier := tx.session.scalar(store.volumes_of(project).where(Volume.current_name == spec.name)):
        if earlier.status != VolumeStatus.failed:
            return _update(tx, earlier, spec)
        delete(tx, earlier, "It had failed, and was applied again")
        earlier.current_name = None
        tx.session.flush()
    if spec.volume_id:
        _refuse_second_owner(tx, project, spec)
    name = spec.name or f"volume-{tx.world.new_id()[:8]}"
    volume = Volume(id=tx.world.new_id(), project=project, name=name, current_name=name, created_at=tx.now, uses=[])
    volume.user_name = tx.actor
    volume.spec, volume.backend, volume.region = _named(spec, name), spec.backend, spec.region.lower()
    volume.zone, volume.disk_id, volume.attachment = (
        spec.availability_zone.lower(),
        spec.volume_id,
        Attachment.unspecified,
    )
    VOLUMES.create(tx, volume, "Looking up its disk" if spec.volume_id else "Making its disk")
    if volume.is_folder:
        VOLUMES.move(tx, volume, VolumeStatus.active, "Ready")
    uses.settle(tx, volume)
    return volume


def delete(tx: Transaction, volume: Volume, why: str) -> None:
    if runs := sorted({f"`{use.run}`" for use in volume.uses if not use.released}):
        names = ", ".join(runs[:RUNS_NAMED]) + " and more" * (len(runs) > RUNS_NAMED)
        raise FailedPrecondition(
            f"The volume `{volume.name}` is used by {names}. Stop that first.", reason="VOLUME_IN_USE"
        )
    if volume.status not in (VolumeStatus.terminating, VolumeStatus.terminated):
        VOLUMES.move(tx, volume, VolumeStatus.terminating, why)
        uses.settle(tx, volume)


def price_of(volume: Volume, size: int) -> float:
    return providers.installed()[volume.backend].disk_price(volume.region) * size / HOURS_IN_MONTH


def activate(tx: Transaction, volume: Volume) -> None:
    price = price_of(volume, volume.size)
    charge = Charge(time=timestamp(tx.now), price=price, backend=volume.backend, user=volume.user_name)
    VOLUMES.move(tx, volume, VolumeStatus.active, "Ready", charge)
    volume.unused_since = None
    uses.settle(tx, volume)


def fail(tx: Transaction, volume: Volume, why: str) -> None:
    if volume.status in (VolumeStatus.submitted, VolumeStatus.active):
        VOLUMES.move(tx, volume, VolumeStatus.failed, why, Charge(time=timestamp(tx.now), ended=True))
        uses.settle(tx, volume)


def lose_disk(tx: Transaction, volume: Volume) -> None:
    """It forgets the disk, so that deleting the volume can never take one that turns up again."""
    why, volume.disk_id, volume.asked_at = f"Its disk {volume.disk_id} was deleted outside Moorage", "", None
    uses.let_go(volume)
    fail(tx, volume, why)


def finish(tx: Transaction, volume: Volume, message: str) -> None:
    if volume.status == VolumeStatus.terminating:
        VOLUMES.move(tx, volume, VolumeStatus.terminated, message, Charge(time=timestamp(tx.now), ended=True))
        volume.current_name = None
        uses.let_go(volume)
        uses.settle(tx, volume)


def _update(tx: Transaction, volume: Volume, spec: VolumeSpec) -> Volume:
    if volume.status == VolumeStatus.terminating:
        raise FailedPrecondition(f"The volume `{volume.name}` is being deleted. Apply it again once it is gone.")
    keys = (field.name for field in spec.DESCRIPTOR.fields if field.name != "auto_cleanup_duration")
    if changed := [key for key in keys if getattr(spec, key) != getattr(volume.spec, key)]:
        raise AlreadyExists(
            f"The volume `{volume.name}` exists with another `{changed[0]}`. Only `auto_cleanup_duration` can change."
        )
    if spec != volume.spec:  # a shorter limit must not delete it on the spot
        volume.spec, volume.unused_since = _named(spec, volume.name), None
        journal.note(tx, volume, "Changed `auto_cleanup_duration`")
        uses.settle(tx, volume)
    return volume


def _refuse_second_owner(tx: Transaction, project: str, spec: VolumeSpec) -> None:
    same = Volume.backend == spec.backend, Volume.disk_id == spec.volume_id, Volume.status.in_(VOLUMES.moves)
    would_delete_it = Volume.asked_at.is_not(None)
    if other := tx.session.scalar(store.ALL.where(*same, (Volume.status != VolumeStatus.failed) | would_delete_it)):
        name = f"the volume `{other.name}`" if other.project == project else "a volume of another project"
        raise AlreadyExists(f"The disk {spec.volume_id} is already {name}.")


def _named(spec: VolumeSpec, name: str) -> VolumeSpec:
    copy = copy_of(spec)
    copy.name = name
    return copy
