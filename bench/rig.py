"""Fresh installations on one kind of database, and what their processes use."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

from bench.figures import MB
from tests.support.installation import Installation
from tests.support.postgres import Postgres

PARTS = ("server", "envoy", "agent")


class Rig:
    def __init__(self, postgres: Postgres | None = None) -> None:
        self._postgres = postgres

    @contextmanager
    def unstarted(self, **settings: object) -> Iterator[Installation]:
        if self._postgres:
            settings["database"] = self._postgres.new_database()
        with tempfile.TemporaryDirectory() as folder, closing(Installation(Path(folder), **settings)) as moorage:
            yield moorage

    @contextmanager
    def installation(self, **settings: object) -> Iterator[Installation]:
        with self.unstarted(**settings) as moorage:
            yield moorage.up()

    def database_seconds(self) -> float:
        """Of CPU. SQLite's are the server's own."""
        return cpu_seconds(family_of(self._postgres.pid)) if self._postgres else 0


def family_of(*pids: int) -> set[psutil.Process]:
    return {member for head in map(psutil.Process, pids) for member in (head, *head.children(recursive=True))}


def cpu_seconds(processes: set[psutil.Process]) -> float:
    """With those of their children that have ended."""
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def resident_mib(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / MB


def peak_mib(pid: int) -> float:
    match = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) / 1024 if match else 0


def peaks(moorage: Installation) -> dict[str, float]:
    return {name: peak_mib(moorage.pid(name)) for name in PARTS}
