"""Queries on volumes, and rows as messages."""

from sqlalchemy import Select, or_, select
from sqlalchemy.orm import Session

from moorage.api.volumes.v1 import volumes_pb2 as pb
from moorage.api.volumes.v1.states_pb2 import VolumeStatus
from moorage.errors import NotFound
from moorage.wire.times import timestamp
from moorage_chassis.db.database import Transaction
from moorage_volumes.tables import Volume

TOPIC = "volumes"
ALL = select(Volume)


def publish(tx: Transaction, volume: Volume) -> None:
    volume.revision = tx.revision
    tx.wake(TOPIC, *[deletions_on(volume.instance_id)] * (volume.status == VolumeStatus.terminating))


def deletions_on(instance_id: str) -> str:
    return f"deletions:{instance_id}"


def volumes_of(project: str) -> Select[Volume]:
    return ALL.where(Volume.project == project, Volume.current_name.is_not(None))


def find(session: Session, project: str, name_or_id: str) -> Volume:
    named = or_(Volume.id == name_or_id, Volume.current_name == name_or_id)
    if volume := session.scalar(ALL.where(Volume.project == project, named)):
        return volume
    raise NotFound(f"There is no volume `{name_or_id}` in the project `{project}`.", reason="VOLUME_NOT_FOUND")


def message_of(volume: Volume) -> pb.Volume:
    message = pb.Volume(
        id=volume.id,
        name=volume.name,
        project=volume.project,
        status=volume.status,
        status_message=volume.message,
        spec=volume.spec,
        disk_id=volume.disk_id,
        zone=volume.zone,
        size=volume.size,
        attachment=volume.attachment,
        instance_id=volume.instance_id,
        instance=volume.instance,
        device=volume.device,
        unused_time=timestamp(volume.unused_since),
    )
    for use in volume.uses:
        message.uses.add(**{field.name: getattr(use, field.name) for field in pb.Use.DESCRIPTOR.fields})
    return message
