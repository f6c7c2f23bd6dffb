"""The providers that are installed."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points

from moorage_clouds.contract import Provider

GROUP = "moorage.clouds"


@cache
def installed() -> Mapping[str, Provider]:
    return {entry.name: entry.load() for entry in entry_points(group=GROUP)}
