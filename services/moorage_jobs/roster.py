"""The hosts apart from who runs on them. That seldom changes, so what follows from it is worked out once."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.api.instances.v1.states_pb2 import InstanceStatus
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage.wire.messages import copy_of
from moorage_jobs import fit, gangs
from moorage_jobs.eligibility import is_bespoke
from moorage_jobs.gangs import Group, Option
from moorage_jobs.sharing import loads
from moorage_jobs.sharing.shares import Load

T = TypeVar("T")

SHAPES_REMEMBERED = 256
# Any member can ask for a plan of any shape, so only ordinary ones may stay in memory.
LARGEST_REMEMBERED = 4096
MOST_GROUPS_REMEMBERED = 8


@dataclass(frozen=True)
class Survey:
    """What a project's hosts could ever do for one shape. Its hosts come by name."""

    hosts: list[Instance]
    groups: list[Group]
    reasons: dict[str, tuple[Instance, str]] = field(default_factory=dict, compare=False)
    """What was last said of a host, and the state of the host that it was said of."""

    @cached_property
    def fits_ever(self) -> bool:
        return gangs.can_cast(self.groups, lambda *_: True)

    @cached_property
    def able(self) -> dict[str, Instance]:
        """Those that could hold one of its nodes."""
        return {host.id: host for host in self.hosts if any(host.id in group.places for group in self.groups)}

    @cached_property
    def least(self) -> Load | None:
        return loads.least_on_hosts(self.groups)


class _Entry(NamedTuple):
    host: Instance
    needs: dict[bytes, fit.Need | str | None]


class Roster:
    """Never altered. Its hosts have no `allocations`: the estate has those."""

    def __init__(self, entries: Mapping[str, _Entry] | None = None) -> None:
        self._entries = entries or {}
        self._surveys: dict[bytes, Survey] = {}

    def after(self, news: Iterable[Instance]) -> "Roster":
        """The same one, if only their jobs have changed."""
        profiles = {host.id: _profile_of(host) for host in news}
        if not (changed := {key: host for key, host in profiles.items() if host != self.get(key)}):
            return self
        staying = {key: entry for key, entry in self._entries.items() if key not in changed}
        return Roster(staying | {key: _Entry(host, {}) for key, host in changed.items() if host})

    def only(self, hosts: Iterable[Instance]) -> "Roster":
        return Roster({host.id: self._entries[host.id] for host in hosts})

    def get(self, host_id: str) -> Instance | None:
        return entry.host if (entry := self._entries.get(host_id)) else None

    @cached_property
    def hosts(self) -> list[Instance]:
        return sorted((entry.host for entry in self._entries.values()), key=lambda host: host.name)

    @cached_property
    def coming(self) -> frozenset[str]:
        """Those that are on their way up, for their fleet and not for a run."""
        rising = (host for host in self.hosts if host.status in (InstanceStatus.provisioning, InstanceStatus.idle))
        return frozenset(host.id for host in rising if host.order_id and not host.rental.HasField("idle_duration"))

    def survey(self, shape: Shape) -> Survey:
        def take() -> Survey:
            own = [host for host in self.hosts if host.project == shape.project and not is_bespoke(host)]
            nodes = gangs.node_shapes(copy_of(shape))
            return Survey(own, [Group(node, size, self._options(node, own)) for node, size in nodes])

        if sum(group.nodes if shape.volumes else 1 for group in shape.groups) > MOST_GROUPS_REMEMBERED:
            return take()
        return _remembered(self._surveys, shape.SerializeToString(), take)

    def _options(self, shape: Shape, hosts: Iterable[Instance]) -> list[Option]:
        key = shape.SerializeToString()

        def need_of(host: Instance) -> fit.Need | str | None:
            return _remembered(self._entries[host.id].needs, key, lambda: fit.need_of(shape, host))

        options = [(host, need) for host in hosts if not isinstance(need := need_of(host), str)]
        # Hosts with fewer GPUs first, so that a node which needs none does not take a large one.
        return sorted(options, key=lambda pair: (len(pair[0].hardware.gpus), len(pair[0].name)))


def _profile_of(host: Instance) -> Instance | None:
    """None once it has left its fleet, unless an order still counts on it."""
    if host.status == InstanceStatus.terminated and not host.order_id:
        return None
    profile = copy_of(host)
    for name in ("allocations", "revision", "seen_time", "status_message"):
        profile.ClearField(name)
    if host.status == InstanceStatus.busy and not host.order_id:
        profile.status = InstanceStatus.idle
    return profile


def _remembered(memory: dict[bytes, T], key: bytes, work: Callable[[], T]) -> T:
    """Several threads use one memory, so each step on it is a single operation."""
    if len(key) > LARGEST_REMEMBERED:
        return work()
    try:
        return memory[key]
    except KeyError:
        if len(memory) >= SHAPES_REMEMBERED:
            memory.clear()
        return memory.setdefault(key, work())
