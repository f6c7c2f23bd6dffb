"""What surrounds every handler: the token, the request's checks, a deadline, errors as statuses, and metrics."""

import asyncio
import logging
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from moorage.api.common.v1 import access_pb2
from moorage.api.common.v1.access_pb2 import Permission
from moorage.errors import InvalidArgument, MoorageError, Unavailable
from moorage.wire.channels import TRACE_HEADER
from moorage.wire.status import from_rpc_error, to_status, trailers_of
from moorage_chassis.rpc.access import ROLE_FOR, Access, Caller, Claim
from moorage_chassis.rpc.load import Load
from moorage_chassis.rpc.lull import Lull
from moorage_chassis.rpc.passing import Dial, Locator, pass_on, replayed
from moorage_chassis.rpc.requests import MAX_REPORTED_VALUES, MAX_VALUES, check_request, check_weight, mend_report
from moorage_chassis.rpc.tokens import Kind
from moorage_chassis.telemetry import Telemetry
from moorage_chassis.world import World

log = logging.getLogger(__name__)

UNARY_DEADLINE = 60.0
OPEN_TO_ALL = -1
_NEVER_REFUSED = (OPEN_TO_ALL, Permission.PERMISSION_AGENT, Permission.PERMISSION_SERVICE, Permission.PERMISSION_ENVOY)
_PASSED_HEADERS = ("authorization", TRACE_HEADER)

Context = grpc.aio.ServicerContext[Any, Any]


@dataclass(frozen=True)
class Endpoint:
    """A gRPC service and the object that implements it: `GetRun` is its method `get_run(request, caller)`."""

    descriptor: ServiceDescriptor
    handlers: object
    permission: int | None = None
    """For services that are not ours, and so cannot declare one in their proto."""
    locator: Locator | None = None
    """For calls that only one replica can answer."""

    @classmethod
    def of(cls, proto: ModuleType, handlers: object, locator: Locator | None = None) -> "Endpoint":
        """For a generated `_pb2` module, whose file declares one service."""
        (descriptor,) = proto.DESCRIPTOR.services_by_name.values()
        return cls(descriptor, handlers, locator=locator)


@dataclass
class Dispatcher:
    access: Access
    telemetry: Telemetry
    world: World
    load: Load
    dial_sibling: Dial
    lull: Lull = field(default_factory=Lull)
    _streams: set["_Call"] = field(default_factory=set)
    _closing: bool = False

    def bind(self, endpoint: Endpoint) -> grpc.GenericRpcHandler:
        handlers = {method.name: self._bind_method(endpoint, method) for method in endpoint.descriptor.methods}
        return grpc.method_handlers_generic_handler(endpoint.descriptor.full_name, handlers)

    def end_streams(self) -> None:
        """Tells every streaming caller to reconnect, since a watch would hold up a shutdown for ever."""
        self._closing = True
        for call in self._streams:
            if call.has_endless_reply:
                call.end_in(0)

    def end_streams_of(self, locator: Locator) -> None:
        """For when it would now name another replica."""
        for call in self._streams:
            if call.located_by is locator:
                call.end_in(0)

    def review_streams(self) -> None:
        """Ends those whose callers would no longer be let in, or not with the same rights."""
        for call in self._streams:
            if call.objection():
                call.end_in(0)

    def _bind_method(self, endpoint: Endpoint, method: MethodDescriptor) -> Any:
        handler = getattr(endpoint.handlers, re.sub(r"(?<=.)(?=[A-Z])", "_", method.name).lower())
        declared: Any = method.GetOptions().Extensions[access_pb2.permission]
        permission = declared if endpoint.permission is None else endpoint.permission
        streaming = method.client_streaming or method.server_streaming
        rpc = _Rpc(method, GetMessageClass(method.input_type), handler, permission, streaming, endpoint.locator)
        may_be_refused = permission not in _NEVER_REFUSED and not method.GetOptions().Extensions[access_pb2.urgent]
        take_room = partial(
            self.load.taking, is_stream=streaming, is_anonymous=permission == Permission.PERMISSION_INVITED
        )

        async def serve(request: Any, context: Context) -> Message | None:
            started, code = asyncio.get_running_loop().time(), "CANCELLED"
            deadline = asyncio.timeout((0 if self._closing else None) if streaming else UNARY_DEADLINE)
            call = _Call(self, rpc, deadline)
            if permission != OPEN_TO_ALL:  # health checks never pause
                self.lull.note_call()
            try:
                async with deadline:
                    if streaming:
                        self._streams.add(call)
                    try:
                        with take_room() if may_be_refused else nullcontext():
                            reply = await call.run(request, context)
                    finally:
                        self._streams.discard(call)
                code = "OK"
                return reply
            except Exception as failure:
                if context.done():  # the caller hung up, which makes a write fail
                    return None
                status = to_status(error := (deadline.expired() and call.objection()) or _explain(failure, method))
                code = error.code
                # It is part of a cycle, and its frames would keep the request until garbage is next collected.
                failure.__traceback__ = failure.__context__ = None
                await context.abort(grpc.StatusCode[code], status.message, trailers_of(status, error))
            finally:
                self.telemetry.requests.labels(method.full_name, code).inc()
                if not streaming:
                    elapsed = asyncio.get_running_loop().time() - started
                    self.telemetry.request_seconds.labels(method.full_name).observe(elapsed)

        # gRPC would never answer a unary call that has no message, so `run` reads that itself.
        arity = "stream_stream" if method.server_streaming else "stream_unary"
        # Requests stay bytes until the token has been checked.
        return getattr(grpc, f"{arity}_rpc_method_handler")(serve, None, lambda reply: reply.SerializeToString())


class _Rpc(NamedTuple):
    method: MethodDescriptor
    request_type: type[Message]
    handler: Callable[..., Any]
    permission: Any
    is_stream: bool
    locator: Locator | None


class _Call:
    def __init__(self, dispatcher: Dispatcher, rpc: _Rpc, deadline: asyncio.Timeout) -> None:
        self._dispatcher = dispatcher
        self._rpc = rpc
        self._deadline = deadline
        self._claim: Claim | None = None
        self._caller: Caller | None = None
        self.located_by: Locator | None = None

    @property
    def has_endless_reply(self) -> bool:
        """All but a user's upload, which may finish as a unary call does."""
        return self._rpc.method.server_streaming or not (self._caller and self._caller.kind == Kind.USER)

    async def run(self, raw: Any, context: Context) -> Message | None:
        method, metadata = self._rpc.method, dict(context.invocation_metadata() or ())
        if self._rpc.permission not in (OPEN_TO_ALL, Permission.PERMISSION_INVITED):
            await self._admit(Claim(str(metadata.get("authorization", "")), self._rpc.permission))
        if not method.client_streaming and not isinstance(raw := await context.read(), bytes):
            raise InvalidArgument("The call has no request.")  # or it was too large, or its caller has hung up
        caller, name = self._caller, f"{method.containing_service.full_name}/{method.name}"
        if self._rpc.is_stream and caller and caller.expires:
            self.end_in((caller.expires - self._dispatcher.world.now()).total_seconds())
        parent = str(metadata.get(TRACE_HEADER, "")) * bool(caller)
        is_users = bool(caller and caller.kind == Kind.USER)
        with self._dispatcher.telemetry.tracing.span(name, parent, is_call=True, may_start=is_users):
            if not (locator := self._rpc.locator):
                return await self._answer(raw, context)
            first, rest = (await anext(raw := aiter(raw), None), raw) if method.client_streaming else (raw, None)
            elsewhere, self.located_by = await locator.locate(await self._parse(first)), locator
            if not elsewhere:
                return await self._answer(raw if rest is None else replayed(first, rest), context)
            headers = [(key, str(metadata[key])) for key in _PASSED_HEADERS if key in metadata]
            channel, reply_type = self._dispatcher.dial_sibling(elsewhere), GetMessageClass(method.output_type)
            replies = pass_on(channel, method, reply_type, replayed(first, rest), headers)
            if method.server_streaming:
                await _write(replies, context)
                return None
            (reply,) = [reply async for reply in replies]
            return reply

    def objection(self) -> MoorageError | None:
        """Why the caller, who was let in, may not go on."""
        if not (self._claim and self._caller):
            return None
        try:
            caller = self._dispatcher.access.judge(self._claim)
        except MoorageError as refusal:
            return refusal
        return Unavailable("Your rights have changed. Call again.") if self._caller.admin > caller.admin else None

    def end_in(self, seconds: float) -> None:
        when = asyncio.get_running_loop().time() + seconds
        if not self._deadline.expired():
            self._deadline.reschedule(min(when, self._deadline.when() or when))

    async def _admit(self, claim: Claim) -> None:
        self._caller, self._claim = await self._dispatcher.access.admit(claim), claim

    async def _answer(self, raw: Any, context: Context) -> Message | None:
        request = self._parse_stream(raw) if self._rpc.method.client_streaming else await self._parse(raw)
        if not self._rpc.method.server_streaming:
            reply: Message = await self._rpc.handler(request, self._caller)
            return reply
        await _write(self._rpc.handler(request, self._caller), context)
        return None

    async def _parse(self, raw: bytes | None) -> Message:
        kind = self._caller.kind if self._caller else Kind.USER
        if kind != Kind.SERVICE:
            most = MAX_VALUES if kind == Kind.USER else MAX_REPORTED_VALUES
            check_weight(raw or b"", self._rpc.method.input_type, most)
        try:
            request: Any = self._rpc.request_type.FromString(raw or b"")
        except DecodeError:
            raise InvalidArgument(f"The request is not a valid {self._rpc.method.input_type.name}.") from None
        if kind == Kind.AGENT:
            mend_report(request)
        elif kind == Kind.USER:
            check_request(request)
            if self._claim and self._claim.project is None and self._claim.permission in ROLE_FOR:
                await self._admit(replace(self._claim, project=request.project))
        return request  # type: ignore[no-any-return]

    async def _parse_stream(self, stream: AsyncIterator[bytes]) -> AsyncIterator[Message]:
        async for raw in stream:
            yield await self._parse(raw)


async def _write(replies: AsyncGenerator[Message, None], context: Context) -> None:
    async with aclosing(replies):
        async for reply in replies:
            try:
                await context.write(reply)
            except grpc.aio.InternalError:  # the caller hung up, and the context does not know yet
                break


def _explain(failure: Exception, method: MethodDescriptor) -> MoorageError:
    match failure:
        case MoorageError():
            return failure
        case grpc.RpcError():
            return from_rpc_error(failure)
        case TimeoutError():
            return Unavailable("The server is restarting or too busy. Try again.")
        case ExceptionGroup():
            return _explain(failure.exceptions[0], method)
    log.error("%s failed", method.full_name, exc_info=failure)
    return MoorageError("The server failed. Its log has the details.")
