"""Makes each provider match the records: makes disks, attaches and detaches them, and deletes them."""

import math
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import TypeVar

from sqlalchemy import and_, or_, select
from sqlalchemy.orm import Session

from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.api.instances.v1.internal_pb2 import FindInstanceRequest, SetExpenseRequest
from moorage.api.instances.v1.internal_pb2_grpc import InstancesInternalServiceStub
from moorage.api.instances.v1.states_pb2 import InstanceStatus
from moorage.api.volumes.v1.states_pb2 import Attachment, VolumeStatus
from moorage.units import format_duration
from moorage_chassis.crew import Crew
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_clouds.access import Clouds
from moorage_clouds.contract import Disk, Disks
from moorage_clouds.errors import CloudError, Refused
from moorage_volumes import life, store, uses
from moorage_volumes.tables import Volume

T = TypeVar("T")

CREATION_DEADLINE = timedelta(minutes=10)
POLL = timedelta(seconds=1)
LOOK_AGAIN = timedelta(seconds=30)
MAX_MESSAGE = 600


class Keeper:
    def __init__(self, chassis: Chassis, clouds: Clouds, term: Term) -> None:
        self._chassis = chassis
        self._clouds = clouds
        self._term = term
        self._instances = InstancesInternalServiceStub(chassis.peer("instances"))

    async def run(self) -> None:
        await Crew(self._chassis, "volumes", _moving, self._tend).run(store.TOPIC)

    async def _tend(self, volume_id: str) -> datetime | None:
        volume, now = await self._chassis.db.read(lambda s: s.get_one(Volume, volume_id)), self._chassis.world.now()
        try:
            if volume.attachment == Attachment.detaching:
                await self._detach(volume)
            elif volume.attachment == Attachment.attaching:
                await self._attach(volume)
            elif volume.status == VolumeStatus.submitted:
                await (self._adopt if volume.spec.volume_id else self._create)(volume)
            elif volume.is_counted and volume.status == VolumeStatus.failed and not volume.asked_at:
                await self._stop_counting(volume)
            elif volume.status == VolumeStatus.terminating:
                await (self._abandon_folder if volume.is_folder else self._delete)(volume)
            elif volume.cleanup_at and volume.cleanup_at <= now:
                if await self._may_be_used_unseen(volume):
                    return now + LOOK_AGAIN
                await self._write(volume, _clean_up)
            else:
                return volume.cleanup_at
        except CloudError as error:
            await self._write(volume, partial(_note_failure, error=error, seen=volume))
            return now + self._clouds.policy.poll_interval
        return now + (self._clouds.policy.poll_interval if volume.is_folder else POLL)

    async def _create(self, volume: Volume) -> None:
        region, spec = volume.region, volume.spec
        if volume.disk_id:
            return await self._record(
                volume, await self._call(volume, lambda disks: disks.find(region, volume.disk_id))
            )
        size, tags = math.ceil(spec.size), dict(spec.tags)
        await self._count(volume, size)
        await self._hold_backend(volume)
        zone = volume.zone or (await self._call(volume, lambda disks: disks.zones(region)))[0]
        if not await self._write(volume, partial(_intend, zone=zone)):
            return None
        try:
            disk = await self._make(
                volume, lambda disks: disks.create(region, zone, size, volume.id, volume.name, tags, spec.claim)
            )
        except Refused:
            if not volume.asked_at:
                await self._write(volume, _unask)
            raise
        return await self._record(volume, disk)

    async def _adopt(self, volume: Volume) -> None:
        await self._hold_backend(volume)
        disk = await self._call(volume, lambda disks: disks.find(volume.region, volume.disk_id))
        if disk is None:
            raise Refused(f"{volume.region} has no disk {volume.disk_id}")
        if volume.zone not in ("", disk.zone):
            raise Refused(f"{disk.id} is in {disk.zone}, and `availability_zone` says {volume.zone}")
        await self._count(volume, disk.size)
        await self._record(volume, disk)

    async def _record(self, volume: Volume, disk: Disk | None) -> None:
        def write(tx: Transaction, row: Volume) -> None:
            if disk:
                row.disk_id, row.zone = disk.id, disk.zone
            if row.status != VolumeStatus.submitted:
                return
            if disk and disk.ready:
                row.size = disk.size
                life.activate(tx, row)
            elif tx.now > row.created_at + CREATION_DEADLINE:
                life.fail(tx, row, f"Its disk was not ready within {format_duration(CREATION_DEADLINE)}")

        await self._write(volume, write)

    async def _attach(self, volume: Volume) -> None:
        host = await self._host(volume)
        disk = await self._call(volume, lambda disks: disks.find(volume.region, volume.disk_id))
        if disk is None:
            if not self._is_fresh(volume):
                await self._write(volume, life.lose_disk)
        elif disk.machine_id not in ("", host.machine_id):
            raise Refused(f"its disk is attached to {disk.machine_id}")
        elif disk.device:
            await self._write(volume, partial(_mark_attached, device=disk.device))
        elif not disk.machine_id:
            await self._call(volume, lambda disks: disks.attach(volume.region, volume.disk_id, host.machine_id))

    async def _detach(self, volume: Volume) -> None:
        """It asks first and looks afterwards, since a list may not show an attachment that was just made."""
        host, force = await self._host(volume), bool(volume.force_at and volume.force_at <= self._chassis.world.now())

        def has_left(disks: Disks) -> bool:
            disks.detach(volume.region, volume.disk_id, host.machine_id, force=force)
            disk = disks.find(volume.region, volume.disk_id)
            return disk is None or disk.machine_id != host.machine_id

        if not host.machine_id or await self._call(volume, has_left):
            await self._write(volume, _mark_detached)

    async def _delete(self, volume: Volume) -> None:
        was_fresh = self._is_fresh(volume) and not volume.size

        def is_gone(disks: Disks) -> bool:
            if volume.disk_id:
                found = list(filter(None, [disks.find(volume.region, volume.disk_id)]))
            else:
                found = [disk for disk in disks.owned(volume.region) if disk.token == volume.id]
            for disk in found:
                disks.delete(volume.region, disk.id)
            return not (found or was_fresh)

        if not volume.asked_at or await self._call(volume, is_gone):
            if volume.is_counted:
                await self._stop_counting(volume)
            await self._clouds.lift_hold(volume.id, volume.project, volume.backend)
            message = (
                f"Forgotten. The disk {volume.disk_id} stays" if volume.spec.volume_id and volume.size else "Deleted"
            )
            await self._write(volume, partial(life.finish, message=message))

    async def _abandon_folder(self, volume: Volume) -> None:
        """Otherwise its host's agent deletes it."""
        if not volume.instance_id:
            await self._write(volume, partial(life.finish, message="Deleted"))
        elif (await self._host(volume)).status == InstanceStatus.terminated:
            message = f"Forgotten. `{volume.instance}` has left its fleet, and still has the folder {volume.id}"
            await self._write(volume, partial(life.finish, message=message))

    async def _may_be_used_unseen(self, volume: Volume) -> bool:
        """By a job that a restored server has no record of."""
        if volume.is_folder:
            host = await self._host(volume) if volume.instance_id else Instance()
            return bool(host.caution) and host.status != InstanceStatus.terminated
        if not volume.disk_id:
            return False
        disk = await self._call(volume, lambda disks: disks.find(volume.region, volume.disk_id))
        return bool(disk and disk.machine_id)

    async def _count(self, volume: Volume, size: int) -> None:
        """Raises Refused if a quota or a budget has no room for it."""
        if price := life.price_of(volume, size):
            await self._write(volume, partial(_mark_counted, is_counted=True))  # first, so that a crash loses no count
            request = SetExpenseRequest(id=volume.id, project=volume.project, user=volume.user_name, price=price)
            if refusal := (await self._instances.SetExpense(request)).refusal:
                raise Refused(refusal)

    async def _stop_counting(self, volume: Volume) -> None:
        await self._instances.SetExpense(SetExpenseRequest(id=volume.id, project=volume.project))
        await self._write(volume, partial(_mark_counted, is_counted=False))

    async def _hold_backend(self, volume: Volume) -> None:
        await self._clouds.hold(volume.id, volume.project, volume.backend, f"the volume `{volume.name}`")

    def _is_fresh(self, volume: Volume) -> bool:
        return bool(volume.asked_at and self._chassis.world.now() < volume.asked_at + self._clouds.policy.list_lag)

    async def _host(self, volume: Volume) -> Instance:
        host: Instance = await self._instances.FindInstance(FindInstanceRequest(id=volume.instance_id))
        return host

    async def _call(self, volume: Volume, work: Callable[[Disks], T]) -> T:
        return await self._clouds.call_as_leader(
            self._term, volume.project, volume.backend, lambda cloud: work(cloud.disks)
        )

    async def _make(self, volume: Volume, work: Callable[[Disks], T]) -> T:
        """The provider's lag counts from when the request leaves."""
        stamp = partial(self._write, volume, _stamp)
        return await self._clouds.call_as_leader(
            self._term, volume.project, volume.backend, lambda cloud: work(cloud.disks), stamp
        )

    async def _write(self, volume: Volume, change: Callable[[Transaction, Volume], T]) -> T:
        return await self._term.write(lambda tx: change(tx, tx.session.get_one(Volume, volume.id)))


def _moving(session: Session) -> dict[str, int]:
    busy = or_(
        Volume.status.in_((VolumeStatus.submitted, VolumeStatus.terminating)),
        Volume.attachment.in_((Attachment.attaching, Attachment.detaching)),
        Volume.cleanup_at.is_not(None),
        and_(Volume.is_counted, Volume.status == VolumeStatus.failed, Volume.asked_at.is_(None)),
    )
    return dict(session.execute(select(Volume.id, Volume.revision).where(busy)).all())


def _intend(tx: Transaction, volume: Volume, zone: str) -> bool:
    """Before the call, so that a crash during it leaves a disk that is known to be in doubt."""
    if is_wanted := volume.status == VolumeStatus.submitted:
        volume.zone, volume.asked_at = zone, tx.now
    return is_wanted


def _stamp(tx: Transaction, volume: Volume) -> None:
    volume.asked_at = tx.now


def _mark_counted(tx: Transaction, volume: Volume, *, is_counted: bool) -> None:
    volume.is_counted = is_counted


def _unask(tx: Transaction, volume: Volume) -> None:
    volume.asked_at = None


def _note_failure(tx: Transaction, volume: Volume, error: CloudError, seen: Volume) -> None:
    text, is_final = str(error)[:MAX_MESSAGE], isinstance(error, Refused)
    if (volume.status, volume.attachment) != (seen.status, seen.attachment):
        return
    if volume.attachment == Attachment.attaching and is_final:
        uses.refuse(tx, volume, text)
    elif volume.status == VolumeStatus.submitted and (is_final or tx.now > volume.created_at + CREATION_DEADLINE):
        life.fail(tx, volume, f"Its disk cannot be had: {text}")
    elif volume.message != (message := f"A call to {volume.backend} failed, and is repeated: {text}"):
        volume.message = message
        store.publish(tx, volume)


def _mark_attached(tx: Transaction, volume: Volume, device: str) -> None:
    if volume.attachment == Attachment.attaching:
        volume.attachment, volume.device, volume.message = Attachment.attached, device, "Ready"
        journal.note(tx, volume, f"Attached to `{volume.instance}`")
        store.publish(tx, volume)


def _mark_detached(tx: Transaction, volume: Volume) -> None:
    volume.message = "Ready" if volume.status == VolumeStatus.active else volume.message
    journal.note(tx, volume, f"Detached from `{volume.instance}`")
    uses.let_go(volume)
    uses.settle(tx, volume)


def _clean_up(tx: Transaction, volume: Volume) -> None:
    if volume.cleanup_at and volume.cleanup_at <= tx.now:
        limit = format_duration(volume.spec.auto_cleanup_duration.ToTimedelta())
        life.delete(tx, volume, f"It was unused for its `auto_cleanup_duration` of {limit}")
