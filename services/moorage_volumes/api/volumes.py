from collections.abc import Callable
from typing import Any

from sqlalchemy.orm import Session

from moorage.api.common.v1.sweep_pb2 import SweepResponse
from moorage.api.volumes.v1 import volumes_pb2 as pb
from moorage.errors import FailedPrecondition, InvalidArgument, PermissionDenied, Violation
from moorage.wire.backends import LOCAL, OWN_HOSTS
from moorage.wire.volume_rules import violations_of_volume
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.paging import read_page
from moorage_chassis.db.receipts import is_repeat, once
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_clouds import providers
from moorage_clouds.access import Clouds
from moorage_volumes import life, store
from moorage_volumes.sweep import DiskSweep
from moorage_volumes.tables import Volume


class VolumeApi:
    def __init__(self, chassis: Chassis, clouds: Clouds, sweep: DiskSweep) -> None:
        self._db = chassis.db
        self._vault = chassis.vault
        self._policies = chassis.policies
        self._clouds = clouds
        self._sweep = sweep

    async def plan_volume(self, request: pb.PlanVolumeRequest, caller: Caller) -> pb.VolumePlan:
        vetted = await self._policies.vet(request.spec, caller, request.project, _check)
        return pb.VolumePlan(effective_spec=vetted.effective, policy_changes=vetted.changes)

    async def apply_volume(self, request: pb.ApplyVolumeRequest, caller: Caller) -> pb.Volume:
        spec = request.spec
        if not await is_repeat(self._db, caller.id, request):
            spec = (await self._policies.vet(spec, caller, request.project, _check)).effective
            if spec.backend == LOCAL and not caller.admin:
                raise PermissionDenied("Only a global admin may use the server's own machine.")
            if spec.backend not in OWN_HOSTS:
                await self._check_region(request.project, spec)
        return await self._change(request, caller, lambda tx: life.apply(tx, request.project, spec))

    async def get_volume(self, request: pb.GetVolumeRequest, caller: Caller) -> pb.Volume:
        return await self._db.read(lambda session: store.message_of(store.find(session, request.project, request.name)))

    async def list_volumes(self, request: pb.ListVolumesRequest, caller: Caller) -> pb.ListVolumesResponse:
        def read(session: Session) -> pb.ListVolumesResponse:
            rows, token = read_page(session, store.volumes_of(request.project), Volume.name, request)
            return pb.ListVolumesResponse(volumes=map(store.message_of, rows), next_page_token=token)

        return await self._db.read(read)

    async def delete_volume(self, request: pb.DeleteVolumeRequest, caller: Caller) -> pb.Volume:
        def delete(tx: Transaction) -> Volume:
            volume = store.find(tx.session, request.project, request.name)
            life.delete(tx, volume, f"Being deleted, as {caller.name} asked")
            return volume

        return await self._change(request, caller, delete)

    async def sweep_volumes(self, request: pb.SweepVolumesRequest, caller: Caller) -> SweepResponse:
        return await self._sweep.once(request.project, dry_run=request.dry_run, actor=caller.name)

    async def _check_region(self, project: str, spec: pb.VolumeSpec) -> None:
        if not (backends := await self._clouds.backends(project, spec.backend)):
            raise FailedPrecondition(
                f"The project has no working credentials for {spec.backend}. See `moorage backend`."
            )
        if len(regions := backends[0].spec.regions) == 1:
            spec.region = spec.region or regions[0]
        if spec.region.lower() not in regions:
            raise InvalidArgument.of(
                Violation("spec.region", f"must be one of the backend's: {', '.join(sorted(regions))}")
            )

    async def _change(self, request: Any, caller: Caller, change: Callable[[Transaction], Volume]) -> pb.Volume:
        def write(tx: Transaction) -> pb.Volume:
            volume_id = once(tx, self._vault, caller.id, request, lambda: change(tx).id)
            tx.session.flush()
            return store.message_of(tx.session.get_one(Volume, volume_id))

        return await self._db.write(write, actor=caller.name)


def _check(spec: pb.VolumeSpec) -> None:
    if spec.backend not in (able := [*providers.installed(), *OWN_HOSTS]):
        phrase = f"cannot be `{spec.backend[:60]}`. Moorage has volumes on {', '.join(able)}"
        raise InvalidArgument.of(Violation("spec.backend", phrase))
    if violations := violations_of_volume(spec):
        raise InvalidArgument.of_spec(*violations)
    if spec.claim.ByteSize() and spec.backend not in providers.of_containers():
        raise InvalidArgument.of(Violation("spec.claim", f"is not for `backend: {spec.backend}`"))
