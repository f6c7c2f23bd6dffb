"""Compares the disks that bear this installation's tag with the records, both ways. It deletes none."""

from collections.abc import Collection
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.common.v1.sweep_pb2 import Finding
from moorage.api.volumes.v1.states_pb2 import VolumeStatus
from moorage.wire.backends import OWN_HOSTS
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.tables import backup_time
from moorage_clouds.contract import Cloud
from moorage_clouds.sweeping import Place, Sweep
from moorage_volumes import life, store
from moorage_volumes.tables import VOLUMES, Volume


class DiskSweep(Sweep):
    def used_places(self, session: Session) -> list[Place]:
        query = select(Volume.project, Volume.backend, Volume.region).where(Volume.backend.not_in(OWN_HOSTS))
        return [
            (project, backend, region)
            for project, backend, region in session.execute(query.where(Volume.size > 0).distinct())
        ]

    async def sweep_region(self, place: Place, *, dry_run: bool, let_go: Collection[str]) -> list[Finding]:
        project, backend, region = place
        settled_by = self._chassis.world.now() - self._clouds.policy.list_lag
        # Before the rows: a disk that is made in between must not look orphaned.
        disks = await self._clouds.call(project, backend, lambda cloud: cloud.disks.owned(region))
        volumes = await self._chassis.db.read(partial(_live, place=place))
        known, listed = (
            {name for each in volumes for name in (each.id, each.disk_id) if name},
            {disk.id for disk in disks},
        )
        finding = partial(Finding, kind="disk", backend=backend, region=region)
        advice = "It may hold data, so it stays: adopt it with `volume_id`, or delete it yourself"
        stray = partial(finding, leaked=True, stranger=bool(await self._chassis.db.read(backup_time)))
        findings = [
            stray(id=disk.id, message=f"It has no record, and bills for {disk.size:,} GB. {advice}")
            for disk in disks
            if disk.ready and not {disk.id, disk.token} & known
        ]
        for volume in volumes:
            is_settled = volume.status == VolumeStatus.active and (volume.asked_at or settled_by) <= settled_by
            if (
                is_settled
                and volume.disk_id not in listed
                and await self._clouds.call(project, backend, partial(_is_gone, volume=volume))
            ):
                verb = "would be" if dry_run else "is"
                findings.append(
                    finding(id=volume.disk_id, message=f"It is gone. The volume `{volume.name}` {verb} marked failed")
                )
                if not dry_run:
                    await self._chassis.db.write(partial(_lose, volume_id=volume.id))
        return findings


def _live(session: Session, place: Place) -> list[Volume]:
    there = Volume.project == place[0], Volume.backend == place[1], Volume.region == place[2]
    return list(session.scalars(store.ALL.where(*there, Volume.status.in_(VOLUMES.moves))).unique())


def _is_gone(cloud: Cloud, volume: Volume) -> bool:
    return cloud.disks.find(volume.region, volume.disk_id) is None


def _lose(tx: Transaction, volume_id: str) -> None:
    if (volume := tx.session.get_one(Volume, volume_id)).status == VolumeStatus.active:
        life.lose_disk(tx, volume)
