"""What a provider must know of a job in order to make a machine for it alone."""

import math
from collections.abc import Iterator

from moorage.api.instances.v1.renting_pb2 import Nodes
from moorage.api.instances.v1.workload_pb2 import Workload, WorkloadMount
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.wire.bounds import stop_grace_of
from moorage.wire.nodes import group_of, volume_names
from moorage_jobs import specs, volume_choice
from moorage_jobs.gangs import node_shapes
from moorage_jobs.policy import Policy


def workload_of(spec: RunSpec, shape: Shape, policy: Policy) -> Workload:
    """What all nodes share, and every node's disks. The instances service makes each node's own from it."""
    return Workload(
        image=spec.image or specs.default_image_of(spec, policy),
        user=spec.user,
        privileged=spec.privileged or spec.docker,
        has_registry_auth=spec.HasField("registry_auth"),
        has_files=bool(spec.files or spec.repos),
        stop_grace=math.ceil(stop_grace_of(spec).total_seconds()),
        host_mounts=(WorkloadMount(source=m.instance_path, path=m.path, read_only=m.read_only) for m in spec.mounts),
        disks=_disks(spec, shape),
    )


def nodes_of(spec: RunSpec, shape: Shape) -> Iterator[Nodes]:
    rank = 0
    for node, size in node_shapes(shape):
        has_commands = group_of(spec, rank).commands or spec.entrypoint or spec.HasField("dev_environment")
        yield Nodes(count=size, resources=node.resources, own_entrypoint=not has_commands)
        rank += size


def _disks(spec: RunSpec, shape: Shape) -> Iterator[WorkloadMount]:
    for (rank, index, _), need in zip(volume_names(spec), shape.volumes, strict=True):
        for volume in volume_choice.best_first(need):
            yield WorkloadMount(
                source=volume.disk_id,
                path=spec.volumes[index].path,
                read_only=spec.volumes[index].read_only or volume.spec.claim.read_only,
                backend=volume.spec.backend,
                zone=volume.zone,
                rank=rank,
                adopted=bool(volume.spec.volume_id),
            )
