"""One attempt on its host, from its assignment until the server has everything about it."""

from __future__ import annotations

import asyncio
import json
import logging
import time
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import asdict, replace
from pathlib import Path

from async_timeout import timeout

from moorage.api.jobs.v1.agent_pb2 import AttemptReport, Ending, Goal, Health, Launch, Probing, Trace
from moorage.api.jobs.v1.states_pb2 import Runtime
from moorage_agent import removal
from moorage_agent.bells import rings
from moorage_agent.gpus.grants import grant_for
from moorage_agent.host import Host
from moorage_agent.reach import doors
from moorage_agent.reach.presence import Presence
from moorage_agent.reach.tunnels import PIECE_SIZE
from moorage_agent.reporter import report_of
from moorage_agent.runtimes.base import Preparation, to_the_end
from moorage_agent.runtimes.container import container_name
from moorage_agent.serving.lookout import Lookout
from moorage_agent.serving.ports import has_failed_to_bind, port_in
from moorage_agent.supervision.container_job import DOCKER_ERRORS, explain
from moorage_agent.supervision.folder import IDLE, INTERRUPT, KILL, STOP, STOPPED_BECAUSE, AttemptFolder
from moorage_agent.supervision.job import StartFailure
from moorage_agent.supervision.records import Order, Status
from moorage_agent.volumes import disks

log = logging.getLogger(__name__)

LOST_TRACK = "The host lost track of it: the host restarted, or the job's supervisor or Docker was killed"
_RUN_KEYS = ("project", "run_id", "run_name")


class Attempt:
    def __init__(self, attempt_id: str, host: Host) -> None:
        self._id = attempt_id
        self._host = host
        self._folder = AttemptFolder(host.attempts / attempt_id)
        self._goal = Goal.GOAL_RUN
        self._max_duration: float | None = None
        self._is_interrupted = False
        self._preparing: asyncio.Task[Order] | None = None
        self._probing: asyncio.Future[Probing] = asyncio.get_running_loop().create_future()
        self._lookout: Lookout | None = None
        self._run: dict[str, str] = {}
        self._withdrawn = asyncio.Event()
        self.ended = asyncio.Event()
        """Set once its last process has ended."""
        self.delivered = asyncio.Event()
        """Set once the server has its end and its output."""
        self.presence = Presence(lambda: self._folder.tell_supervisor(IDLE))
        self.door = doors.Door(self._folder, host.engine)

    @property
    def is_stale(self) -> bool:
        """The server has given it up, and may have handed its blocks to another."""
        return self._withdrawn.is_set() and not self.ended.is_set()

    @property
    def order(self) -> Order | None:
        return self._folder.read_order() if self._folder.started and self._folder.order.exists() else None

    @property
    def trace(self) -> Trace:
        trace = Trace(attempt_id=self._id, output=str(self._folder.output))
        with suppress(OSError, ValueError):  # its folder is being removed, or a power cut has torn its order
            self._run = self._run or (order.run if (order := self.order) else {})
        trace.project, trace.run_id, trace.run_name = (self._run.get(key, "") for key in _RUN_KEYS)
        if self.ended.is_set():
            trace.finish_time.GetCurrentTime()
        return trace

    @property
    def _is_called_off(self) -> bool:
        return self._goal != Goal.GOAL_RUN or self._is_interrupted

    def steer(self, goal: Goal.ValueType) -> None:
        self._goal = goal
        if goal == Goal.GOAL_WITHDRAWN:
            self._withdrawn.set()
        if self._is_called_off:
            if self._preparing:
                self._preparing.cancel()
                self._preparing = None
            self._folder.tell_supervisor({Goal.GOAL_RUN: INTERRUPT, Goal.GOAL_ABORT: KILL}.get(goal, STOP))

    def limit_to(self, max_duration: float) -> None:
        """Zero means without limit. It is always passed on, since it may have changed while no agent was there."""
        self._max_duration = max_duration or None
        self._folder.tell_limit(self._max_duration)

    def serve(self, probing: Probing) -> None:
        if not self._probing.done():
            self._probing.set_result(probing)

    async def connect(self, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Port zero is its SSH server."""
        if not port:
            return await self.door.connect()
        health = self._lookout.health if self._lookout else Health()
        try:
            address = health.address if port == health.port else "127.0.0.1"
            return await asyncio.open_connection(address, port, limit=PIECE_SIZE)
        except ConnectionRefusedError:
            return await asyncio.open_connection("::1", port, limit=PIECE_SIZE)

    def interrupt(self) -> None:
        self._is_interrupted = True
        self.steer(self._goal)

    async def run(self, launch: Launch | None, stale: Sequence[Attempt] = ()) -> None:
        if launch:
            self._run = {key: getattr(launch, key) for key in _RUN_KEYS}
        earlier = self._host.leftovers.ending_of(self._id)
        failure = None if self._folder.started or earlier else await self._start(launch, stale)
        if self._folder.started:
            await asyncio.gather(self._follow(), self._host.shipper.ship(self._id, self._folder))
        elif earlier:  # the server was restored, and asks for one that has run
            self.ended.set()
            await self._host.reporter.report(earlier.report).wait()
        else:
            assert failure is not None
            await self._unmount()
            self._host.ports.release(self._id)
            self.ended.set()
            await self._report(failure).wait()
        self.delivered.set()
        settled = bool(self._host.leftovers.find(self._id)) or await self._remove_container()
        await self._withdrawn.wait()  # until then the server may ask for it again, and the folder says that it ran
        if settled:
            with suppress(FileNotFoundError):  # the host is being cleaned
                await asyncio.to_thread(removal.remove, self._folder.path)

    async def discard(self) -> None:
        """Removes what an agent left when it died while preparing the attempt."""
        await self._unmount()
        if await self._remove_container():
            await asyncio.to_thread(removal.remove, self._folder.path)

    async def _start(self, launch: Launch | None, stale: Sequence[Attempt]) -> Status | None:
        """Returns why the attempt did not start, if it did not."""
        if self._is_called_off:
            return self._called_off()
        if launch is None:
            return _failure("executor_error", LOST_TRACK)
        limit = launch.start_timeout.ToTimedelta()
        self._preparing = asyncio.create_task(self._prepare(launch, stale))
        try:
            async with timeout(limit.total_seconds()):
                order = await self._preparing
            if self._is_called_off:
                return self._called_off()
            await self._host.launcher.launch(replace(order, max_duration=self._max_duration))
        except asyncio.CancelledError:
            if self._preparing:  # it is the agent that is being stopped
                raise
            return self._called_off()
        except asyncio.TimeoutError:
            late = StartFailure.too_slow(limit)
            return _failure(late.reason, str(late))
        except StartFailure as failure:
            return _failure(failure.reason, str(failure))
        except Exception as error:
            log.exception("cannot prepare attempt %s", self._id)
            return _failure("executor_error", f"The host could not prepare it: {error}")
        self.steer(self._goal)  # a stop or a limit that came during the launch found no supervisor to tell
        self._folder.tell_limit(self._max_duration)
        return None

    def _called_off(self) -> Status:
        return (
            _failure(*STOPPED_BECAUSE[INTERRUPT]) if self._goal == Goal.GOAL_RUN else Status(finish_ns=time.time_ns())
        )

    async def _prepare(self, launch: Launch, stale: Sequence[Attempt]) -> Order:
        def say(message: str) -> None:
            if self._preparing and not self._preparing.done():  # a late word must not replace the outcome
                self._host.reporter.report(AttemptReport(attempt_id=self._id, message=message))

        self._folder.path.mkdir(exist_ok=True)
        for attempt in stale:
            say("Waiting for a job that was given up to end")
            await attempt.ended.wait()
        launch = await self._host.secrets.complete(self._id, launch, say)
        if launch.ssh_seed:
            await doors.await_node_port(launch.placement.internal_ip)
        offered_port = 0
        if launch.spec.HasField("service"):
            offered_port = port_in(launch.spec.env.setdefault("PORT", str(self._host.ports.offer(self._id))))
        if self._probing.done() and self._probing.result().fixed_port:
            await self._host.ports.await_fixed(launch.spec.service.port, self._id, say)
        uploads = await self._host.downloads.fetch_all(self._id, launch, say)
        runtime = self._host.containers if launch.placement.runtime == Runtime.container else self._host.processes
        grant = grant_for(launch, self._host.inventory.amd.order)
        volumes = await to_the_end(asyncio.to_thread(self._open_volumes, launch)) if launch.spec.volumes else []
        order = await runtime.prepare(Preparation(self._id, launch, self._folder, uploads, volumes, grant, say))
        order = replace(order, offered_port=offered_port, run=self._run)
        self._folder.order.write_text(json.dumps(asdict(order)))
        return order

    def _open_volumes(self, launch: Launch) -> list[Path]:
        return [
            disks.mount(self._id, volume_id, device) if device else self._host.folders.open(volume_id)
            for volume_id, device in zip(launch.placement.volume_ids, launch.devices, strict=True)
        ]

    async def _unmount(self) -> None:
        """Before its end is reported, which starts the detach."""
        if (disks.MOUNTS / self._id).exists():
            await asyncio.to_thread(disks.unmount, self._id)

    async def _follow(self) -> None:
        looking = None
        async with aclosing(rings(self._folder.status_bell)) as bell:
            async for _ in bell:
                status = self._folder.read_status()
                if status.start_ns and not status.finish_ns:
                    await self._open_to_nodes()  # first, since the report may start the node that connects
                    self.presence.start()
                    self._host.sampler.add(self._id, self._folder, status)
                    self._report(status)
                    looking = looking or asyncio.create_task(self._look_out(status))
        self.presence.stop()
        self._host.sampler.remove(self._id)
        if looking:
            looking.cancel()
            await asyncio.gather(looking, return_exceptions=True)
        self._host.ports.release(self._id)
        self._blame_port(status)
        if not status.finish_ns:
            if self._folder.container_marker.exists():
                with suppress(*DOCKER_ERRORS):  # it has stopped with its host
                    await asyncio.to_thread(lambda: self._host.engine.client.kill(container_name(self._id)))
            else:
                await asyncio.to_thread(self._host.processes.kill_strays, self._id)
            status.finish_ns, status.reason, status.message = time.time_ns(), "executor_error", LOST_TRACK
        await self.door.closed()
        await self._unmount()
        self.ended.set()
        with suppress(OSError, ValueError):  # a full disk, or an order that a power cut has torn
            if status.start_ns and (order := self.order):
                self._host.leftovers.keep(self._id, order)
                report = report_of(self._id, status, self._folder, None)
                self._host.leftovers.note_ending(Ending(trace=self.trace, report=report))
        await self._report(status).wait()

    async def _look_out(self, status: Status) -> None:
        """An adopted replica gets its probes only once the server is heard."""
        probing = await asyncio.shield(self._probing)
        self._lookout = Lookout(self._id, self._host, probing, lambda: self._report(status))
        try:
            await self._lookout.run(self._folder.read_order(), status.supervisor)
        except Exception:
            log.exception("cannot watch the replica of attempt %s", self._id)

    def _blame_port(self, status: Status) -> None:
        has_listened = self._lookout and self._lookout.has_listened
        if self._probing.done() and status.reason == "container_exited_with_error" and not has_listened:
            port = self._probing.result().port
            if has_failed_to_bind(port, self._folder.output):
                status.reason, status.message = "ports_binding_failed", f"Its port {port} was taken"

    async def _open_to_nodes(self) -> None:
        try:
            if (order := self.order) and order.node_key:
                await self.door.open()
        except (OSError, ValueError) as error:
            log.warning("cannot start the SSH server of attempt %s: %s", self._id, error)

    def _report(self, status: Status) -> asyncio.Event:
        health = self._lookout.health if self._lookout else None
        return self._host.reporter.report(report_of(self._id, status, self._folder, health))

    async def _remove_container(self) -> bool:
        """If Docker refuses, the folder stays, so that the next agent tries again."""
        try:
            if self._folder.container_marker.exists():
                await asyncio.to_thread(self._host.containers.remove, self._id)
        except DOCKER_ERRORS as error:
            log.warning("cannot remove the container of attempt %s: %s", self._id, explain(error))
            return False
        return True


def _failure(reason: str, message: str) -> Status:
    return Status(finish_ns=time.time_ns(), reason=reason, message=message.encode(errors="replace").decode())
