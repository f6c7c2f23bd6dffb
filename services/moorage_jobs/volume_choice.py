"""Which of a job's volumes a host can have, and where they let a machine be rented."""

from collections.abc import Iterable, Mapping

from moorage.api.common.v1.venue_pb2 import Venue
from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.api.jobs.v1.internal_pb2 import Shape, VolumeNeed
from moorage.api.offers.v1.offers_pb2 import Capability
from moorage.api.volumes.v1.states_pb2 import VolumeStatus
from moorage.api.volumes.v1.volumes_pb2 import Use, Volume
from moorage.wire.backends import OWN_HOSTS

USABLE = (VolumeStatus.submitted, VolumeStatus.active)
# Stands for the host of a run that is still renting one.
ELSEWHERE = "?"


class Shelf:
    """The volumes, with the claims that their service has not heard of yet."""

    def __init__(
        self, volumes: Iterable[Volume] = (), taken: Mapping[str, str] | None = None, *, is_known: bool = True
    ) -> None:
        self._is_known = is_known
        self._by_name = {(each.project, each.name): each for each in volumes if each.status in USABLE}
        self._taken = dict(taken or {})

    def is_blind_to(self, shape: Shape) -> bool:
        """It mounts volumes, and their service has not been heard yet."""
        return bool(shape.volumes) and not self._is_known

    def named(self, project: str, names: Iterable[str]) -> list[Volume]:
        return [self._by_name[project, name] for name in names if (project, name) in self._by_name]

    def take(self, volume_ids: Iterable[str], instance_id: str) -> None:
        self._taken.update(dict.fromkeys(volume_ids, instance_id))

    def resolve(self, stored: bytes) -> Shape:
        shape = Shape.FromString(stored)
        for need in shape.volumes:
            need.choices.extend(self.named(shape.project, need.names))
            for choice in need.choices:
                if choice.id in self._taken:
                    choice.uses.add(instance_id=self._taken[choice.id])
        return shape


def never(shape: Shape, host: Instance) -> str:
    if shape.volumes and Capability.CAPABILITY_VOLUMES in host.rental.offer.lacks:
        return f"is a {host.rental.offer.instance_type}, which cannot mount volumes"
    for need in shape.volumes:
        if not any(_is_near(choice, host) for choice in need.choices):
            return f"cannot mount {_where(need)}"
    return ""


def missing(shape: Shape) -> str:
    return next((_where(need) for need in shape.volumes if not need.choices), "")


def obstacle(shape: Shape, host: Instance) -> str:
    """Of a host that could mount them all."""
    for need in shape.volumes:
        if not any(_is_near(choice, host) and _is_free(choice, host.id) for choice in need.choices):
            return _busy(next(choice for choice in need.choices if _is_near(choice, host)))
    return ""


def chosen(shape: Shape, host: Instance) -> list[str]:
    """One that was deleted since the plan was made is empty."""
    near = ([choice for choice in need.choices if _is_near(choice, host)] for need in shape.volumes)
    return [min(own, key=lambda each: not _is_free(each, host.id), default=Volume()).id for own in near]


def best_first(need: VolumeNeed) -> list[Volume]:
    """In the order in which a new host would take them."""
    return sorted((each for each in need.choices if each.disk_id), key=lambda each: not _is_free(each, ""))


def can_be_rented_for(shape: Shape) -> bool:
    is_pending = any(not each.zone and not _is_folder(each) for need in shape.volumes for each in need.choices)
    return not shape.volumes or is_pending or bool(_sites(shape, free_only=False))


def renting_obstacle(shape: Shape) -> str:
    """A machine must not bill while it waits for a disk."""
    if not shape.volumes or _sites(shape, free_only=True):
        return ""
    return next((_busy(each) for need in shape.volumes for each in need.choices if not _is_free(each, "")), "")


def venue_for(shape: Shape) -> Venue:
    sites = sorted(_sites(shape, free_only=True) or _sites(shape, free_only=False))
    backends, regions, zones = ({site[part] for site in sites} for part in range(3))
    return Venue(backends=sorted(backends), regions=sorted(regions), availability_zones=sorted(zones))


def _sites(shape: Shape, *, free_only: bool) -> set[tuple[str, str, str]]:
    """Where every mount of every node has a disk."""
    each_need = [
        {
            (each.spec.backend, each.spec.region.lower(), each.zone)
            for each in need.choices
            if each.zone and (_is_free(each, "") or not free_only)
        }
        for need in shape.volumes
    ]
    return set.intersection(*each_need) if each_need else set()


def _is_folder(volume: Volume) -> bool:
    return volume.spec.backend in OWN_HOSTS


def _is_near(volume: Volume, host: Instance) -> bool:
    if volume.spec.backend != host.backend:
        return False
    return volume.instance_id in ("", host.id) if _is_folder(volume) else volume.zone in ("", host.rental.zone)


def _rival(volume: Volume, instance_id: str) -> Use | None:
    return next((use for use in volume.uses if use.instance_id not in ("", instance_id) and not use.released), None)


def _is_free(volume: Volume, instance_id: str) -> bool:
    return volume.status == VolumeStatus.active and _rival(volume, instance_id) is None


def _busy(volume: Volume) -> str:
    if (rival := _rival(volume, "")) is None:
        return f"the volume `{volume.name}` is being made"
    return f"the volume `{volume.name}` is used by " + (
        f"`{rival.run}` on `{rival.instance}`" if rival.run else "another run"
    )


def _where(need: VolumeNeed) -> str:
    if not need.choices:
        return f"the volume `{need.names[0]}`, which has failed or is deleted"
    volume = need.choices[0]
    if _is_folder(volume):
        place = f"`{volume.instance}`" if volume.instance else f"a `{volume.spec.backend}` host"
        return f"the volume `{volume.name}`, which is a folder on {place}"
    return f"the volume `{volume.name}`, which is in {volume.spec.backend} {volume.zone or volume.spec.region}"
