"""What ended jobs leave on the host. It is kept for a week, or until a disk runs short. Every method blocks."""

from __future__ import annotations

import json
import logging
import shutil
import time
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from google.protobuf.message import DecodeError

from moorage.api.jobs.v1.agent_pb2 import Ending
from moorage.units import GB
from moorage_agent import removal
from moorage_agent.runtimes.container import container_name
from moorage_agent.runtimes.engine import Engine
from moorage_agent.supervision.container_job import DOCKER_ERRORS, explain
from moorage_agent.supervision.records import Order

log = logging.getLogger(__name__)

KEEP_FOR = 7 * 86400
# Even on a full disk, so that a result can be fetched and an image that was just pulled can be used.
KEEP_AT_LEAST = 600
MAX_CONTAINERS = 100
FREE_SHARE = 0.1
FREE_SIZE = 20 * GB


class Leftovers:
    def __init__(self, state: Path, engine: Engine) -> None:
        self._state = state
        self._engine = engine
        names = ("jobs", "containers", "uploads", "images", "caches", "traces")
        self.jobs, self._containers, self.uploads, self.images, self.caches, self._traces = (state / n for n in names)
        self._endings = state / "endings"
        for name in (*names, "endings"):
            (state / name).mkdir(mode=0o711 if name in ("jobs", "caches") else 0o700, parents=True, exist_ok=True)

    def keep(self, attempt_id: str, order: Order) -> None:
        """Notes where an ended job's files are. Their age counts from now."""
        trace = json.dumps(asdict(replace(order, argv=[], env={}, node_key="")))
        ((self._containers if order.container else self._traces) / attempt_id).write_text(trace)

    def find(self, attempt_id: str) -> Order | None:
        for folder in (self._containers, self._traces):
            with suppress(FileNotFoundError, ValueError):
                return Order(**json.loads((folder / attempt_id).read_bytes()))
        return None

    def note_ending(self, ending: Ending) -> None:
        """A server that is restored from an earlier backup must not take the job for one that has yet to run."""
        (self._endings / ending.trace.attempt_id).write_bytes(ending.SerializeToString())

    def ending_of(self, attempt_id: str) -> Ending | None:
        with suppress(FileNotFoundError, DecodeError):
            ending = Ending.FromString((self._endings / attempt_id).read_bytes())
            return ending if ending.report.HasField("outcome") else None  # or a power cut has torn it
        return None

    def endings(self, limit: int) -> list[Ending]:
        """The latest first."""
        return [ending for note in _by_age(self._endings)[::-1][:limit] if (ending := self.ending_of(note.name))]

    def is_short(self) -> bool:
        return _is_short(self._state)

    def prune(self, live: Container[str], *, is_idle: bool) -> None:
        """Oldest first, and what can be fetched again before what cannot."""
        self._prune(self.uploads, removal.remove, self.is_short)
        self._prune(self._endings, Path.unlink, lambda: False)
        if is_idle and self.is_short():
            self._prune(self.caches, removal.remove, self.is_short)
        for trace in self._due(self._traces, self.is_short):
            removal.remove(self.jobs / trace.name)
            trace.unlink()
        for folder in self._due(self.jobs, self.is_short):  # of attempts that never started
            if folder.name not in live and not (self._traces / folder.name).exists():
                removal.remove(folder)
        try:
            for trace in _by_age(self._containers)[:-MAX_CONTAINERS]:
                self._remove_container(trace)
            self._prune(self.images, self._remove_image, self._docker_is_short)
            self._prune(self._containers, self._remove_container, self._docker_is_short)
        except DOCKER_ERRORS as error:
            log.debug("cannot prune Docker: %s", explain(error))

    def clear_docker(self) -> None:
        with suppress(*DOCKER_ERRORS):
            for trace in _by_age(self._containers):
                self._remove_container(trace)
            for record in _by_age(self.images):
                self._remove_image(record)

    def _prune(self, folder: Path, remove: Callable[[Path], None], is_short: Callable[[], bool]) -> None:
        for entry in self._due(folder, is_short):
            remove(entry)

    def _due(self, folder: Path, is_short: Callable[[], bool]) -> Iterator[Path]:
        for entry in _by_age(folder):
            age = time.time() - _used_at(entry)
            if age < KEEP_AT_LEAST or (age < KEEP_FOR and not is_short()):
                return
            yield entry

    def _remove_container(self, trace: Path) -> None:
        self._engine.remove(container_name(trace.name))
        trace.unlink()

    def _remove_image(self, record: Path) -> None:
        if self._engine.remove_image(record.name, record.read_text()):
            record.unlink()

    def _docker_is_short(self) -> bool:
        with suppress(FileNotFoundError, PermissionError):
            return _is_short(Path(self._engine.folder()))
        return False


def _is_short(path: Path) -> bool:
    disk = shutil.disk_usage(path)
    return disk.free < min(disk.total * FREE_SHARE, FREE_SIZE)


def _by_age(folder: Path) -> list[Path]:
    return sorted(folder.iterdir(), key=_used_at)


def _used_at(entry: Path) -> float:
    with suppress(FileNotFoundError):  # a download that has just been renamed
        return entry.lstat().st_mtime
    return time.time()
