"""The providers that are installed."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points

from moorage_clouds.contract import ContainerProvider, Provider

GROUP = "moorage.clouds"


@cache
def installed() -> Mapping[str, Provider]:
    return {entry.name: entry.load() for entry in entry_points(group=GROUP)}


@cache
def of_containers() -> Mapping[str, ContainerProvider]:
    return {name: each for name, each in installed().items() if isinstance(each, ContainerProvider)}
