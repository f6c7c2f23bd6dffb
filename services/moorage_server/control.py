"""Starts and stops the embedded server, from outside it."""

import fcntl
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from moorage.config.server import Settings
from moorage.errors import FailedPrecondition, Unavailable
from moorage_server import pid_files
from moorage_server.children import last_line
from moorage_server.layout import SERVICES, Layout
from moorage_server.pid_files import POLL, PidFile
from moorage_server.settings import read_settings, remember, save_settings, saved_settings


def start_detached(layout: Layout, flags: Mapping[str, Any]) -> tuple[Settings, bool]:
    """Returns when the server is ready: its settings, and whether it had to be started."""
    with turn(layout):
        if running := running_settings(layout, flags):
            _await_ready(layout)
            return running, False
        settings = _prepare(layout, flags)
        argv: list[str | Path] = [sys.executable, "-m", "moorage_server", layout.settings]
        with _undone_on_failure(layout):
            PidFile(layout.pid_file("server")).spawn(argv, layout.run, layout.log_file("server"))
            _await_ready(layout)
        remember(layout, flags)
        return settings, True


def run_in_foreground(layout: Layout, flags: Mapping[str, Any], on_ready: Callable[[Settings], None]) -> None:
    """Ctrl-C stops everything. SIGTERM, as in a restart, leaves Envoy and the agent running."""
    from moorage_server.running import run_server  # large, and a detached start does not need it

    with ExitStack() as starting:
        starting.enter_context(turn(layout))
        if running := running_settings(layout, flags):
            raise FailedPrecondition(f"The server is already running on port {running.port}. `moorage down` stops it.")
        settings = _prepare(layout, flags)
        PidFile(layout.pid_file("server")).claim()
        starting.enter_context(_undone_on_failure(layout))

        def ready() -> None:
            remember(layout, flags)
            starting.close()
            on_ready(settings)

        if run_server(layout, settings, ready) == signal.SIGINT:
            pid_files.stop(_helpers(layout))


def stop(layout: Layout) -> bool:
    """Returns whether anything ran."""
    if not layout.run.exists():
        return False
    with turn(layout):
        server = pid_files.stop([PidFile(layout.pid_file("server"))])  # first, or it would restart the others
        return pid_files.stop(_helpers(layout)) or server


def _helpers(layout: Layout) -> list[PidFile]:
    return [PidFile(layout.pid_file(name)) for name in ("agent", "envoy", *SERVICES)]


@contextmanager
def turn(layout: Layout) -> Iterator[None]:
    """Commands that start at the same moment must start one server."""
    try:
        layout.create()
        lock = (layout.run / "control.lock").open("w")
    except OSError as error:
        raise FailedPrecondition(
            f"Cannot use {layout.home}: {error.strerror}. Set MOORAGE_HOME to a folder of yours."
        ) from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def _undone_on_failure(layout: Layout) -> Iterator[None]:
    """Ends what a failed start has left, but not what ran before it."""
    files = [PidFile(layout.pid_file("server")), *_helpers(layout)]
    new = [file for file in files if not file.is_held()]
    try:
        yield
    except BaseException:
        pid_files.stop(new)
        raise


def running_settings(layout: Layout, flags: Mapping[str, Any]) -> Settings | None:
    if not PidFile(layout.pid_file("server")).is_held():
        return None
    running = saved_settings(layout)
    given = {name for name, value in flags.items() if value is not None}
    wanted = read_settings(layout, flags) if given else running
    asked = wanted.model_fields_set if "config" in given else given
    if changed := [name for name in sorted(asked) if getattr(running, name) != getattr(wanted, name)]:
        raise FailedPrecondition(
            f"The server is running with another `{'`, `'.join(changed)}`. Run `moorage down` first: jobs will go on."
        )
    return running


def _prepare(layout: Layout, flags: Mapping[str, Any]) -> Settings:
    if sys.platform != "linux":
        raise FailedPrecondition("The server runs on Linux only. Set MOORAGE_SERVER and MOORAGE_TOKEN to use another.")
    settings = read_settings(layout, flags)
    if needless := [name for name in ("mutual_tls", "shutdown_delay") if getattr(settings, name)]:
        raise FailedPrecondition(f"`{needless[0]}` is for `moorage serve`. The services of `up` share one machine.")
    layout.ready.unlink(missing_ok=True)
    save_settings(layout, settings)
    return settings


def _await_ready(layout: Layout) -> None:
    """The server gives up by itself if it takes too long."""
    while not layout.ready.exists():
        if not PidFile(layout.pid_file("server")).is_held():
            raise Unavailable(f"The server did not start. {last_line(layout.log_file('server'))}")
        time.sleep(POLL)
