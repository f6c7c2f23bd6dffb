"""Compares what providers have under this installation's tag with the records, both ways."""

from collections.abc import Collection, Sequence
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.common.v1.sweep_pb2 import Finding
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.tables import backup_time
from moorage_clouds.contract import Kind, Thing
from moorage_clouds.errors import CloudError
from moorage_clouds.sweeping import Place, Sweep
from moorage_instances import store
from moorage_instances.tables import Instance, Machine, Phase

# A request would replace its machine, and a machine keeps its address and its group from being removed.
_ORDER = (Kind.SPOT_REQUEST, Kind.MACHINE, Kind.ADDRESS, Kind.PLACEMENT_GROUP)
STRANGER = "It has no record, and may be from after the backup. It stays, and bills, until `moorage strangers let-go`"


class MachineSweep(Sweep):
    def used_places(self, session: Session) -> list[Place]:
        rows = session.execute(select(Instance.project, Instance.backend, Machine.region).join(Machine).distinct())
        return [(project, backend, region) for project, backend, region in rows]

    async def sweep_region(self, place: Place, *, dry_run: bool, let_go: Collection[str]) -> list[Finding]:
        project, backend, region = place
        settled_by = self._chassis.world.now() - self._clouds.policy.list_lag
        # Before the rows: a machine that is launched in between must not look leaked.
        things = await self._clouds.call(project, backend, lambda cloud: cloud.machines.things(region))
        live = await self._chassis.db.read(partial(_live, place=place))
        tokens = {token: each for each in live for token in (each.id, each.rented.group) if token}
        unknown = [each for each in things if each.kind == Kind.MACHINE and each.token not in tokens]
        strangers = await self._chassis.db.read(partial(_strangers, machines=unknown, let_go=let_go))
        finding = partial(Finding, backend=backend, region=region)
        findings = [
            finding(kind=each.kind, id=each.id, leaked=True, stranger=True, message=STRANGER) for each in strangers
        ]
        spared = {each.token for each in strangers}
        for thing in sorted(things, key=lambda thing: _ORDER.index(thing.kind)):
            if thing.token in spared or (spared and thing.kind == Kind.PLACEMENT_GROUP):  # any group may be theirs
                continue
            owner = tokens.get(thing.token)
            if owner is None or (thing.kind == Kind.MACHINE and owner.rented.machine_id not in ("", thing.id)):
                outcome = "It would be removed" if dry_run else await self._remove(place, thing)
                findings.append(
                    finding(kind=thing.kind, id=thing.id, leaked=True, message=f"It has no record. {outcome}")
                )
        listed = {thing.id for thing in things}
        missing = [
            each
            for each in live
            if each.rented.phase == Phase.MADE and each.rented.machine_id not in listed and not each.removal_at
            if each.rented.asked_at and each.rented.asked_at < settled_by
        ]
        for each in missing:
            message = (
                f"Its provider no longer lists it. The host `{each.name}` {'would be' if dry_run else 'is'} given up"
            )
            findings.append(finding(kind=Kind.MACHINE, id=each.rented.machine_id, message=message))
        if missing and not dry_run:
            await self._chassis.db.write(partial(_suspect, ids=[each.id for each in missing]))
        return findings

    async def _remove(self, place: Place, thing: Thing) -> str:
        try:
            await self._clouds.call(place[0], place[1], lambda cloud: cloud.machines.remove(thing))
        except CloudError as error:
            return f"The next sweep tries again to remove it: {error}"
        return "It is being removed"


def _live(session: Session, place: Place) -> list[Instance]:
    there = Instance.project == place[0], Instance.backend == place[1], Machine.region == place[2]
    return list(session.scalars(store.LIVE.join(Machine).where(*there)))


def _strangers(session: Session, machines: Sequence[Thing], let_go: Collection[str]) -> list[Thing]:
    """A machine's row is committed before it is asked for, so only a restore can have lost it."""
    if not backup_time(session):
        return []
    return [each for each in machines if each.id not in let_go and session.get(Machine, each.token) is None]


def _suspect(tx: Transaction, ids: list[str]) -> None:
    """Its keeper asks for each by id before anything is given up."""
    for instance in store.instances_by_id(tx.session, ids).values():
        instance.rented.suspect = True
        store.publish(tx, instance)
