"""A project's volumes."""

from collections.abc import Iterator

from moorage.api.common.v1.sweep_pb2 import SweepResponse
from moorage.api.volumes.v1 import volumes_pb2 as pb
from moorage.api.volumes.v1.volumes_pb2_grpc import VolumeServiceStub
from moorage.sdk.connection import SLOW_CALL, Connection, new_id


class Volumes:
    """`Client.volumes`. Changes return at once: the disks are made or deleted afterwards."""

    def __init__(self, connection: Connection, project: str) -> None:
        self._connection = connection
        self._project = project
        self._stub = VolumeServiceStub(connection.channel)

    def __iter__(self) -> Iterator[pb.Volume]:
        return self._connection.pages(self._stub.ListVolumes, pb.ListVolumesRequest(project=self._project), "volumes")

    def get(self, name: str) -> pb.Volume:
        request = pb.GetVolumeRequest(project=self._project, name=name)
        return self._connection.call(lambda: self._stub.GetVolume(request))

    def plan(self, spec: pb.VolumeSpec) -> pb.VolumePlan:
        request = pb.PlanVolumeRequest(project=self._project, spec=spec)
        return self._connection.call(lambda: self._stub.PlanVolume(request))

    def apply(self, spec: pb.VolumeSpec) -> pb.Volume:
        request = pb.ApplyVolumeRequest(project=self._project, spec=spec, request_id=new_id())
        return self._connection.call(lambda: self._stub.ApplyVolume(request))

    def delete(self, name: str) -> pb.Volume:
        request = pb.DeleteVolumeRequest(project=self._project, name=name, request_id=new_id())
        return self._connection.call(lambda: self._stub.DeleteVolume(request))

    def sweep(self, *, dry_run: bool = False) -> SweepResponse:
        request = pb.SweepVolumesRequest(project=self._project, dry_run=dry_run)
        return self._connection.call(lambda: self._stub.SweepVolumes(request, timeout=SLOW_CALL))
