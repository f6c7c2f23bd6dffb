"""gRPC's channels without gRPC: messages are serialized, take time, and may be lost, repeated or late."""

import asyncio
import re
import traceback
from contextlib import aclosing
from functools import partial

import grpc
from google.protobuf.message_factory import GetMessageClass

from moorage.api.common.v1.roles_pb2 import Role
from moorage.errors import MoorageError, Unavailable
from moorage.wire.status import DETAILS_KEY, from_rpc_error, to_status
from moorage_chassis.rpc.access import Caller
from moorage_chassis.rpc.tokens import Kind
from tests.simulation.loop import PROCESS, Process

ADMIN = "user:admin"
SERVICE_KEY = "service:"
LONGEST_DELAY = 25
LONGEST_PAUSE = 60


class Peer(Process):
    """A process that calls, or is called. Its `place` outlives it, and says whether its link is cut."""

    def __init__(self, place):
        super().__init__(place.name)
        self.place = place
        self.methods = {}

    def serve(self, endpoints):
        for endpoint in endpoints:
            for method in endpoint.descriptor.methods:
                handler = getattr(endpoint.handlers, re.sub(r"(?<=.)(?=[A-Z])", "_", method.name).lower(), None)
                self.methods[f"/{endpoint.descriptor.full_name}/{method.name}"] = method, handler

    @property
    def is_connected(self):
        return self.alive and not self.place.is_cut_off


class Place:
    def __init__(self, name):
        self.name = name
        self.is_cut_off = False


class Network:
    def __init__(self, stage):
        self._stage = stage
        self._loop = stage.loop
        self._servers = {}
        self._streams = {}
        self._changed = asyncio.Event()

    def dial(self, service):
        return _Channel(self, service)

    def listen(self, service, server):
        self._servers.setdefault(service, []).append(server)
        self._note_change()

    def cut_off(self, place, seconds):
        place.is_cut_off = True
        self._loop.later(seconds, self.mend, place)
        for stream in [each for each in self._streams if place in (each.client.place, each.server.place)]:
            stream.end(_broken("the link was cut"))

    def mend(self, place):
        place.is_cut_off = False
        self._note_change()

    async def unary(self, service, path, request, metadata, timeout, wait_for_ready):
        stage, client, reply, answering = self._stage, PROCESS.get(), self._loop.create_future(), []
        name = path.rpartition("/")[2]
        # Writes from one service to another are few, and no transaction spans them.
        is_write = "InternalService" in path and not name.startswith(("Find", "Get"))
        strikes = partial(stage.strikes, who=client.name, where=name, weight=4 if is_write else 1)

        def settle(outcome):
            if not reply.done():
                reply.set_result(outcome)

        def lose():
            """A link may break with a word, or without."""
            if stage.random.random() < 0.8:
                self._loop.later(stage.latency(), settle, _broken("the connection broke"))

        def arrive(server, is_awaited):
            if server.is_connected:
                task = server.spawn(_answer(server, path, request, metadata))
                answering.extend([task] * is_awaited)
                self._loop.when_done(task, partial(leave, server, is_awaited))
            elif is_awaited:
                settle(_broken("the connection was refused"))

        def leave(server, is_awaited, task):
            outcome = self._outcome(server, task)
            if not is_awaited:
                return
            if not (server.is_connected and client.is_connected):
                settle(_broken("the connection broke"))
            elif strikes("drop-reply"):
                lose()
            else:
                self._loop.later(self._delay() if strikes("delay-call") else stage.latency(), settle, outcome)

        try:
            async with asyncio.timeout(timeout):
                server = await self._route(service, wait_for_ready)
                if strikes("repeat-call"):
                    for _ in range(3 if is_write else 1):  # as late as a leader that has frozen would send it
                        stage.haunt(stage.random.uniform(0, LONGEST_PAUSE), arrive, server, False)
                if strikes("drop-request"):
                    lose()
                elif strikes("delay-call"):  # its caller may have gone on by the time that it arrives
                    self._loop.later(self._delay(), arrive, server, True)
                    lose()
                else:
                    self._loop.later(stage.latency(), arrive, server, True)
                outcome = await reply
        except TimeoutError:
            raise _failure(grpc.StatusCode.DEADLINE_EXCEEDED, "Deadline Exceeded") from None
        finally:
            if answering and not answering[0].done() and stage.random.random() < 0.5:
                answering[0].cancel()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def stream(self, service, path, request, metadata, wait_for_ready):
        server = await self._route(service, wait_for_ready)
        stream = _Stream(self._stage, PROCESS.get(), server, path.rpartition("/")[2])
        task = server.spawn(_answer(server, path, request, metadata, stream.send))
        self._loop.when_done(task, lambda task: stream.end(self._outcome(server, task)))
        self._streams[stream] = None
        try:
            while isinstance(item := await stream.inbox.get(), bytes):
                yield item
            if item:
                raise item
        finally:
            del self._streams[stream]
            task.cancel()

    async def _route(self, service, wait_for_ready):
        """A frozen replica still takes connections."""
        while True:
            if not PROCESS.get().alive:
                raise asyncio.CancelledError
            ready = [each for each in self._servers.get(service, ()) if each.is_connected]
            if ready and PROCESS.get().is_connected:
                return self._stage.random.choice(ready)
            if not wait_for_ready:
                await asyncio.sleep(self._stage.latency())
                raise _broken("no connection")
            await self._changed.wait()

    def _outcome(self, server, task):
        error = None if task.cancelled() else task.exception()
        if task.cancelled() or not server.alive:
            return _broken("the connection broke")
        if error is None:
            return task.result()
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, grpc.RpcError):
            error = from_rpc_error(error)
        elif isinstance(error, TimeoutError):
            error = Unavailable("Too busy")
        elif not isinstance(error, MoorageError):
            self._stage.error(server.name, "".join(traceback.format_exception(error, limit=-4)))
            error = MoorageError("The server failed")
        status = to_status(error)
        return _failure(grpc.StatusCode[error.code], status.message, (DETAILS_KEY, status.SerializeToString()))

    def _delay(self):
        return LONGEST_DELAY * self._stage.random.random() ** 2

    def _note_change(self):
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()


class _Stream:
    """What it delivers is in order, and has no gap."""

    def __init__(self, stage, client, server, name):
        self.client, self.server, self.inbox = client, server, asyncio.Queue()
        self._stage = stage
        self._name = name
        self._last_arrival = 0.0
        self._is_open = True

    def send(self, item):
        stage = self._stage
        if self._is_open and stage.strikes("break-stream", self.client.name, self._name):
            self.end(_broken("the stream broke"))
        if self._is_open:
            is_stalled = stage.strikes("stall-stream", self.client.name, self._name)
            self._deliver(item, stage.random.uniform(0, LONGEST_DELAY) if is_stalled else stage.latency())

    def end(self, error):
        if self._is_open:
            self._is_open = False
            self._deliver(error, self._stage.latency())

    def _deliver(self, item, delay):
        now = self._stage.time()
        self._last_arrival = max(self._last_arrival + 1e-6, now + delay)
        self._stage.loop.later(self._last_arrival - now, self.inbox.put_nowait, item)


class _Channel:
    def __init__(self, network, service):
        self._network = network
        self._service = service

    def unary_unary(self, path, request_serializer, response_deserializer, **_):
        async def call(request, metadata=(), timeout=None, wait_for_ready=False):
            sent = request_serializer(request)
            reply = await self._network.unary(self._service, path, sent, metadata, timeout, wait_for_ready)
            return response_deserializer(reply)

        return call

    def unary_stream(self, path, request_serializer, response_deserializer, **_):
        async def call(request, metadata=(), timeout=None, wait_for_ready=False):
            replies = self._network.stream(self._service, path, request_serializer(request), metadata, wait_for_ready)
            async with aclosing(replies):
                async for reply in replies:
                    yield response_deserializer(reply)

        return call

    def stream_unary(self, *_, **__):
        """No simulated caller streams its requests."""

    stream_stream = stream_unary


async def _answer(server, path, raw, metadata, send=None):
    method, handler = server.methods[path]
    request, caller = GetMessageClass(method.input_type).FromString(raw), _caller_of(metadata)
    if send is None:
        return (await handler(request, caller)).SerializeToString()
    async with aclosing(handler(request, caller)) as replies:
        async for reply in replies:
            send(reply.SerializeToString())
    return None


def _caller_of(metadata):
    """A token is `KIND:ID`, and is believed."""
    kind, _, subject = dict(metadata).get("authorization", "").removeprefix("Bearer ").partition(":")
    if kind == Kind.USER:
        return Caller(Kind.USER, subject, subject, admin=True, role=Role.admin)
    return Caller(Kind(kind), subject) if kind else None


def _broken(why):
    return _failure(grpc.StatusCode.UNAVAILABLE, why)


def _failure(code, details, *trailers):
    return grpc.aio.AioRpcError(code, grpc.aio.Metadata(), grpc.aio.Metadata(*trailers), details)
