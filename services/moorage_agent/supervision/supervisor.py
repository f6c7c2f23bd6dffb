"""Sees one job through: keeps its output, stops it when told to or out of time, and writes down how it ended."""

from __future__ import annotations

import enum
import json
import math
import os
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from signal import SIGKILL, SIGTERM, Signals

from moorage.threads import in_thread
from moorage_agent.supervision.folder import KILL, AttemptFolder, Pipes, ring
from moorage_agent.supervision.job import Exit, Job, StartFailure, verdict_of
from moorage_agent.supervision.records import Order, Status
from moorage_agent.supervision.spool import SpoolWriter

# A process that forks while the tree is being killed is caught in the next round.
KILL_INTERVAL = 0.2
QUIET_FOR = 1.0
LONGEST_LINGERING = 10.0
LONGEST_WAIT = 3600.0


class Event(enum.Enum):
    STOP = enum.auto()
    KILL = enum.auto()
    NEW_LIMIT = enum.auto()
    LEFTOVERS = enum.auto()
    ENDED = enum.auto()


class Supervisor:
    def __init__(self, order: Order, pipes: Pipes) -> None:
        self._order = order
        self._pipes = pipes
        self._folder = AttemptFolder(Path(order.folder))
        self._spool = SpoolWriter(self._folder, order.log_quota)
        self._status = Status(supervisor=os.getpid(), cwd=order.cwd)
        self._events: queue.SimpleQueue[Event | Exception] = queue.SimpleQueue()
        self._exit = Exit(0, out_of_memory=False)
        self._max_duration = order.max_duration
        self._stopped = False
        self._overstayed: float | None = None
        self._first_command = b""
        self._exited_at = math.inf
        self._wrote_at = 0.0

    def run(self, start: Callable[[Order], Job]) -> None:
        try:
            self._follow(start(self._order))
            self._status.exit_code = self._exit.code
            self._status.reason, self._status.message = verdict_of(
                self._exit, self._first_command if self._stopped else None, self._overstayed
            )
        except StartFailure as failure:
            self._status.reason, self._status.message = failure.reason, str(failure)
        self._spool.sync()  # before the status, which promises that the output is complete
        self._status.log_dropped, self._status.finish_ns = self._spool.dropped, time.time_ns()
        self._folder.write_status(self._status)

    def _follow(self, job: Job) -> None:
        self._status.start_ns = time.time_ns()
        self._folder.write_status(self._status)
        ring(self._pipes.status_bell)
        pump = self._in_thread(lambda: self._pump(job))
        self._in_thread(lambda: self._wait(job, pump))
        self._in_thread(self._listen)
        self._in_thread(self._hear_limits)
        started = time.monotonic()
        stop_at = started + (self._max_duration or math.inf)
        dismiss_at = kill_at = math.inf
        while (event := self._next_event(min(stop_at, dismiss_at, kill_at))) != Event.ENDED:
            now, limit = time.monotonic(), self._max_duration
            if event == Event.KILL or now >= kill_at:
                self._stopped |= event == Event.KILL and self._exited_at == math.inf
                job.send(SIGKILL)
                stop_at, dismiss_at, kill_at = math.inf, math.inf, now + KILL_INTERVAL
            elif kill_at < math.inf:
                continue  # a stop that has begun is not called off by a longer limit
            elif event == Event.STOP or now >= (stop_at := started + (limit or math.inf)):
                if self._exited_at == math.inf:
                    self._stopped, self._overstayed = (True, None) if event == Event.STOP else (False, limit)
                job.send(Signals[self._order.stop_signal])
                stop_at, dismiss_at, kill_at = math.inf, math.inf, now + self._order.stop_grace
            elif now >= (dismiss_at := self._end_of_lingering()):
                job.send(SIGTERM)  # a shell starts its background commands with SIGINT ignored
                stop_at, dismiss_at, kill_at = math.inf, math.inf, now + self._order.stop_grace

    def _end_of_lingering(self) -> float:
        """What outlives the commands may be a `tee` that still holds their last lines."""
        return min(max(self._exited_at, self._wrote_at) + QUIET_FOR, self._exited_at + LONGEST_LINGERING)

    def _next_event(self, deadline: float) -> Event | None:
        with suppress(queue.Empty):
            event = self._events.get(timeout=min(max(0, deadline - time.monotonic()), LONGEST_WAIT))
            if isinstance(event, Exception):
                raise event  # the agent finds the supervisor gone, and ends what is left
            return event
        return None

    def _pump(self, job: Job) -> None:
        for data in job.output():
            self._spool.write(data)
            self._wrote_at = time.monotonic()
            ring(self._pipes.output_bell)

    def _wait(self, job: Job, pump: threading.Thread) -> None:
        self._exit = job.wait()
        if job.has_leftovers():
            self._exited_at = time.monotonic()
            self._events.put(Event.LEFTOVERS)
        job.wait_for_leftovers()
        pump.join()
        self._events.put(Event.ENDED)

    def _listen(self) -> None:
        while command := os.read(self._pipes.control, 1):
            self._first_command = self._first_command or command
            self._events.put(Event.KILL if command == KILL else Event.STOP)

    def _hear_limits(self) -> None:
        with open(self._pipes.limits, "rb", closefd=False) as lines:
            for line in lines:
                self._max_duration = json.loads(line)
                self._events.put(Event.NEW_LIMIT)

    def _in_thread(self, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._events.put(error)

        return in_thread(guarded)
