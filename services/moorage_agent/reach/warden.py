"""`python -m moorage_agent.reach.warden FOLDER SOCKET...` detaches, and runs a job's SSH server until the job ends.

It is a process of its own so that sessions between nodes outlive the agent.
"""

from __future__ import annotations

import os
import select
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from moorage.threads import in_thread
from moorage_agent.supervision.folder import AttemptFolder
from moorage_agent.supervision.process_job import adopt_orphans, signal_descendants

GRACE = 2.0
KILL_INTERVAL = 0.2


def main(folder: AttemptFolder, listeners: list[int]) -> None:
    if os.fork():
        return
    adopt_orphans()
    if not (server := os.fork()):
        from moorage_agent.reach import ssh_server  # large, and the parent does not need it

        ssh_server.serve(folder.read_order(), *listeners)
        return
    with suppress(OSError):  # a full disk
        folder.ssh_pids.write_text(f"{os.getpid()} {server}")
    for listener in listeners:
        os.close(listener)
    in_thread(lambda: _end_with_job(folder))
    with suppress(ChildProcessError):
        while True:
            os.wait()


def _end_with_job(folder: AttemptFolder) -> None:
    with suppress(OSError):  # the supervisor is gone already
        watch = select.poll()
        watch.register(os.open(folder.control, os.O_WRONLY | os.O_NONBLOCK), select.POLLERR)
        watch.poll()  # until the pipe has no reader
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal_descendants(number)
    time.sleep(GRACE)
    while True:
        signal_descendants(signal.SIGKILL)
        time.sleep(KILL_INTERVAL)


if __name__ == "__main__":
    main(AttemptFolder(Path(sys.argv[1])), [int(descriptor) for descriptor in sys.argv[2:]])
