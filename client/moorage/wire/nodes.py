"""The nodes of a run, and the groups that they belong to."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from moorage.api.jobs.v1.spec_pb2 import NodeGroup, RunSpec

ADDRESS = re.compile(r"\$\{\{ *groups\[([0-9]{1,9})]\.nodes\[([0-9]{1,9})]\.IP_ADDRESS *}}")
RANK = re.compile(r"\$\{\{ *dstack\.(?:node_rank|job_num) *}}")


def groups_of(spec: RunSpec) -> list[NodeGroup]:
    """A spec without `groups` has one."""
    whole = NodeGroup(nodes=spec.nodes, resources=spec.resources, commands=spec.commands, ports=spec.ports)
    return list(spec.groups) or [whole]


def size_of(group: NodeGroup) -> int:
    return group.nodes or 1


def node_count(spec: RunSpec) -> int:
    return sum(map(size_of, spec.groups)) or spec.nodes or 1


def group_of(spec: RunSpec, rank: int) -> NodeGroup:
    return [group for group in groups_of(spec) for _ in range(size_of(group))][rank]


def rank_of(spec: RunSpec, group: int, node: int) -> int | None:
    sizes = [size_of(each) for each in spec.groups] or [node_count(spec)]
    return sum(sizes[:group]) + node if group < len(sizes) and node < sizes[group] else None


def volume_names(spec: RunSpec) -> Iterator[tuple[int, int, list[str]]]:
    """For each node and each of its mounts: the rank, the mount's index, and the volumes of which it needs one."""
    for rank in range(node_count(spec) if spec.volumes else 0):
        for index, mount in enumerate(spec.volumes):
            yield rank, index, [RANK.sub(str(rank), name) for name in mount.names]


def sharing_problem(names: Iterable[str], nodes: int) -> str:
    is_shared = nodes > 1 and not all(map(RANK.search, names))
    return "needs a volume for each node, as in `data-${{ dstack.node_rank }}`" if is_shared else ""
