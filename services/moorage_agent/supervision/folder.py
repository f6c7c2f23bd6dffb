"""An attempt's folder, which is all that the agent and the attempt's supervisor share."""

from __future__ import annotations

import fcntl
import json
import os
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from moorage_agent.supervision.records import Order, Status

STOP = b"s"
KILL = b"k"
IDLE = b"i"
INTERRUPT = b"t"
STOPPED_BECAUSE = {
    IDLE: ("inactivity_duration_exceeded", "Stopped, since nobody was connected for its `inactivity_duration`"),
    INTERRUPT: ("interrupted_by_no_capacity", "Stopped, since its provider is taking its spot machine back"),
}
# The status is written in place, into room taken at the start, so that a full disk cannot lose a result.
STATUS_SIZE = 8192
MAX_MESSAGE = 500


class AttemptFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.output = path / "output"
        self.times = path / "times"
        self.container_marker = path / "container"
        self._status = path / "status"
        self.order = path / "order"
        self.ssh_lock = path / "ssh.lock"
        self.ssh_pids = path / "ssh.pids"
        # Named pipes. The supervisor holds them open, so their end of file says that it is gone.
        self.status_bell = path / "status.bell"
        self.output_bell = path / "output.bell"
        self.control = path / "control"
        # Apart from `control`, where a supervisor of an earlier release takes any unknown byte for a stop.
        self.limits = path / "limits"

    @property
    def started(self) -> bool:
        return self._status.exists()

    def mark_started(self) -> None:
        """Durable, and possible only once."""
        with self._status.open("xb") as file:
            file.write(b" " * STATUS_SIZE)
        for path in (self._status, self.path, self.path.parent):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def write_status(self, status: Status) -> None:
        text = json.dumps(asdict(replace(status, message=status.message[:MAX_MESSAGE])), ensure_ascii=False)
        with self._status.open("r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(text.encode(errors="replace").ljust(STATUS_SIZE))
            fcntl.flock(file, fcntl.LOCK_UN)
            if status.finish_ns:
                os.fdatasync(file)

    def read_status(self) -> Status:
        with self._status.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            try:
                return Status(**json.load(file))
            except ValueError:  # still blank, or torn by a power cut
                return Status()

    def read_order(self) -> Order:
        return Order(**json.loads(self.order.read_bytes()))

    def tell_supervisor(self, command: bytes) -> bool:
        """Returns whether it is still there."""
        return _send(self.control, command)

    def tell_limit(self, max_duration: float | None) -> None:
        _send(self.limits, json.dumps(max_duration).encode() + b"\n")


def _send(pipe: Path, data: bytes) -> bool:
    with suppress(OSError):
        descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
        try:
            return bool(os.write(descriptor, data))
        finally:
            os.close(descriptor)
    return False


class Pipes:
    """The supervisor's ends of the named pipes."""

    def __init__(self, folder: AttemptFolder) -> None:
        paths = (folder.status_bell, folder.output_bell, folder.control, folder.limits)
        for path in paths:
            path.unlink(missing_ok=True)  # an earlier agent of a pod has left it
            os.mkfifo(path)
        self.status_bell, self.output_bell, self.control, self.limits = (os.open(path, os.O_RDWR) for path in paths)
        os.set_blocking(self.status_bell, False)
        os.set_blocking(self.output_bell, False)

    def close(self) -> None:
        for descriptor in (self.status_bell, self.output_bell, self.control, self.limits):
            os.close(descriptor)


def ring(bell: int) -> None:
    with suppress(BlockingIOError):  # it is full of rings that nobody has heard yet
        os.write(bell, b"!")
