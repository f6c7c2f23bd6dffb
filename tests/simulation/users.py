"""Users who make their requests through the public API, and repeat them with the same id until they are answered."""

import asyncio
from contextlib import suppress

import grpc

from moorage.api.instances.v1 import fleets_pb2 as fleets
from moorage.api.instances.v1.agent_pb2 import JoinToken
from moorage.api.instances.v1.fleets_pb2_grpc import FleetServiceStub
from moorage.api.jobs.v1 import runs_pb2 as runs
from moorage.api.jobs.v1.runs_pb2_grpc import RunServiceStub
from moorage.api.logs.v1.logs_pb2 import ReadLogsRequest
from moorage.api.logs.v1.logs_pb2_grpc import LogServiceStub
from moorage.api.volumes.v1 import volumes_pb2 as volumes
from moorage.api.volumes.v1.volumes_pb2_grpc import VolumeServiceStub
from moorage.errors import AlreadyExists, FailedPrecondition, NotFound, Unavailable
from moorage.wire.channels import with_token
from moorage.wire.messages import from_word
from moorage.wire.status import from_rpc_error
from tests.simulation.network import ADMIN, Peer, Place
from tests.simulation.promises import LOGS_WHOLE, NOT_LOST

PROJECT = "main"


class Users(Peer):
    def __init__(self, stage, network, promises):
        super().__init__(Place("user"))
        self._stage, self._promises = stage, promises
        self._runs, self._fleets, self._volumes, self._logs = (
            stub(with_token(network.dial(service), ADMIN))
            for service, stub in (
                ("jobs", RunServiceStub),
                ("instances", FleetServiceStub),
                ("volumes", VolumeServiceStub),
                ("logs", LogServiceStub),
            )
        )

    async def ask(self, call, request):
        request.project = PROJECT
        if hasattr(request, "request_id") and not request.request_id:
            request.request_id = self._stage.new_id()
        while True:
            try:
                return await call(request)
            except grpc.RpcError as failure:
                if not isinstance(error := from_rpc_error(failure), Unavailable):
                    raise error from None
            await asyncio.sleep(self._stage.random.uniform(0.1, 3))

    async def apply_fleet(self, spec):
        await self.ask(self._fleets.ApplyFleet, fleets.ApplyFleetRequest(spec=spec))

    async def invite(self, fleet):
        invitation = await self.ask(self._fleets.CreateInvitation, fleets.CreateInvitationRequest(name=fleet))
        return from_word(JoinToken, invitation.token).secret

    async def delete_fleet(self, name):
        await self.ask(self._fleets.DeleteFleet, fleets.DeleteFleetRequest(name=name))

    async def apply_volume(self, spec):
        return (await self.ask(self._volumes.ApplyVolume, volumes.ApplyVolumeRequest(spec=spec))).id

    async def delete_volume(self, volume_id):
        """It is refused until the end of its last run has reached the volumes service."""
        self._promises.asked_to_delete.add(volume_id)
        while True:
            with suppress(FailedPrecondition):
                return await self.ask(self._volumes.DeleteVolume, volumes.DeleteVolumeRequest(name=volume_id))
            await asyncio.sleep(5)

    async def submit(self, wish):
        await asyncio.sleep(wish.at)
        request = runs.ApplyRunRequest(spec=wish.spec)
        run = await self.ask(self._runs.ApplyRun, request)
        self._promises.acknowledged[wish.label] = run.id
        self._stage.counts["runs"] += 1
        async with asyncio.TaskGroup() as tasks:
            if wish.is_repeated:
                tasks.create_task(self._repeat(request, run))
            if wish.is_followed:
                attempt = run.jobs[0].attempt  # the answer to a repeated submit may have a later one
                tasks.create_task(self.read_log(run.id, attempt.id, attempt.number, 0, follow=True))
            if wish.stop_after is not None:
                await asyncio.sleep(wish.stop_after)
                await self.stop(wish.label, abort=wish.abort)

    async def roll_out(self, versions):
        for wish in versions:
            await asyncio.sleep(wish.at)
            self._promises.versions[wish.label] += 1
            self._promises.acknowledged[wish.label] = (await self._apply_service(wish.spec)).id
            self._stage.counts["service versions"] += 1

    async def _apply_service(self, spec):
        """It is refused while the service of that name, which never got ready, is ending."""
        request = runs.ApplyRunRequest(spec=spec)  # with one id, or a late copy of a refused try would be applied
        while True:
            with suppress(AlreadyExists):
                return await self.ask(self._runs.ApplyRun, request)
            await asyncio.sleep(5)

    async def get(self, label):
        return await self.ask(self._runs.GetRun, runs.GetRunRequest(name=self._promises.acknowledged[label]))

    async def stop(self, label, *, abort=False):
        self._stage.note(self.name, f"stops {label}")
        self._promises.asked_to_stop.add(label)
        await self.ask(self._runs.StopRun, runs.StopRunRequest(name=self._promises.acknowledged[label], abort=abort))

    async def read_log(self, run_id, attempt_id, number, rank, *, follow=False):
        """It resumes after each break. Returns what it has read, and whether the server calls that cut short."""
        text, request = b"", ReadLogsRequest(project=PROJECT, run=run_id, attempt=number, job=rank, follow=follow)
        while True:
            request.offset = len(text)
            try:
                async for reply in self._logs.ReadLogs(request):
                    if reply.HasField("end"):
                        return text, reply.end.incomplete
                    is_next, job = reply.chunk.offset == len(text), self._promises.jobs.get(attempt_id)
                    text += reply.chunk.data
                    is_true = is_next and (job.output if job else b"").startswith(text)
                    self._stage.require(is_true, LOGS_WHOLE, f"a log has {text!r}, which its job did not write")
            except grpc.RpcError as failure:
                is_lost = isinstance(error := from_rpc_error(failure), NotFound)
                self._stage.require(not is_lost, LOGS_WHOLE, f"a log cannot be read: {error}")
            await asyncio.sleep(1)

    async def _repeat(self, request, first):
        await asyncio.sleep(self._stage.random.uniform(0, 20))
        again = await self.ask(self._runs.ApplyRun, request)
        self._stage.require(again.id == first.id, NOT_LOST, f"a repeated submit of {first.name} has made {again.name}")
