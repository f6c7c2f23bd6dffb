"""What surrounds every handler: the token, the request's checks, a deadline, errors as statuses, and metrics."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from moorage.api.common.v1 import access_pb2
from moorage.api.common.v1.access_pb2 import Permission
from moorage.errors import InvalidArgument, MoorageError, Unavailable
from moorage.wire.channels import TRACE_HEADER
from moorage.wire.status import DETAILS_KEY, from_rpc_error, to_status
from moorage_chassis.rpc.access import Access, Caller
from moorage_chassis.rpc.requests import check_request
from moorage_chassis.rpc.tokens import Kind
from moorage_chassis.telemetry import Telemetry
from moorage_chassis.tracing import Tracing

log = logging.getLogger(__name__)

UNARY_DEADLINE = 60.0
OPEN_TO_ALL = -1

Context = grpc.aio.ServicerContext[Any, Any]


@dataclass(frozen=True)
class Endpoint:
    """A gRPC service and the object that implements it: `GetRun` is its method `get_run(request, caller)`."""

    descriptor: ServiceDescriptor
    handlers: object
    permission: int | None = None
    """For services that are not ours, and so cannot declare one in their proto."""

    @classmethod
    def of(cls, proto: ModuleType, handlers: object) -> "Endpoint":
        """For a generated `_pb2` module, whose file declares one service."""
        (descriptor,) = proto.DESCRIPTOR.services_by_name.values()
        return cls(descriptor, handlers)


@dataclass
class Dispatcher:
    access: Access
    telemetry: Telemetry
    _streams: set[asyncio.Timeout] = field(default_factory=set)
    _closing: bool = False

    def bind(self, endpoint: Endpoint) -> grpc.GenericRpcHandler:
        handlers = {method.name: self._bind_method(endpoint, method) for method in endpoint.descriptor.methods}
        return grpc.method_handlers_generic_handler(endpoint.descriptor.full_name, handlers)

    def end_streams(self) -> None:
        """Tells every streaming caller to reconnect, since a watch would hold up a shutdown for ever."""
        self._closing = True
        for deadline in self._streams:
            deadline.reschedule(0)

    def _bind_method(self, endpoint: Endpoint, method: MethodDescriptor) -> Any:
        handler = getattr(endpoint.handlers, re.sub(r"(?<=.)(?=[A-Z])", "_", method.name).lower())
        declared: Any = method.GetOptions().Extensions[access_pb2.permission]
        permission = declared if endpoint.permission is None else endpoint.permission
        call = _Call(self.access, self.telemetry.tracing, method, handler, permission)
        streaming = method.client_streaming or method.server_streaming

        async def serve(request: Any, context: Context) -> Message | None:
            started, code = asyncio.get_running_loop().time(), "CANCELLED"
            deadline = asyncio.timeout((0 if self._closing else None) if streaming else UNARY_DEADLINE)
            try:
                async with deadline:
                    if streaming:
                        self._streams.add(deadline)
                    reply = await call.run(request, context)
                code = "OK"
                return reply
            except Exception as failure:
                if context.done():  # the caller hung up, which makes a write fail
                    return None
                status = to_status(error := _explain(failure, method))
                code = error.code
                await context.abort(grpc.StatusCode[code], status.message, ((DETAILS_KEY, status.SerializeToString()),))
            finally:
                self._streams.discard(deadline)
                self.telemetry.requests.labels(method.full_name, code).inc()
                if not streaming:
                    elapsed = asyncio.get_running_loop().time() - started
                    self.telemetry.request_seconds.labels(method.full_name).observe(elapsed)

        arity = "_".join("stream" if side else "unary" for side in (method.client_streaming, method.server_streaming))
        # Requests stay bytes until the token has been checked.
        return getattr(grpc, f"{arity}_rpc_method_handler")(serve, None, lambda reply: reply.SerializeToString())


class _Call:
    def __init__(
        self, access: Access, tracing: Tracing, method: MethodDescriptor, handler: Callable[..., Any], permission: Any
    ) -> None:
        self._access = access
        self._tracing = tracing
        self._method = method
        self._request_type = GetMessageClass(method.input_type)
        self._handler = handler
        self._permission = permission

    async def run(self, raw: Any, context: Context) -> Message | None:
        caller, metadata = None, dict(context.invocation_metadata() or ())
        if self._permission not in (OPEN_TO_ALL, Permission.PERMISSION_INVITED):
            caller = await self._access.admit(str(metadata.get("authorization", "")), self._permission)
        name, parent = (
            f"{self._method.containing_service.full_name}/{self._method.name}",
            metadata.get(TRACE_HEADER, ""),
        )
        is_users = bool(caller and caller.kind == Kind.USER)
        with self._tracing.span(name, str(parent) * bool(caller), is_call=True, may_start=is_users):
            return await self._answer(raw, context, caller)

    async def _answer(self, raw: Any, context: Context, caller: Caller | None) -> Message | None:
        request = self._parse_stream(raw, caller) if self._method.client_streaming else self._parse(raw, caller)
        if not self._method.server_streaming:
            reply: Message = await self._handler(request, caller)
            return reply
        async with aclosing(self._handler(request, caller)) as replies:
            async for reply in replies:
                try:
                    await context.write(reply)
                except grpc.aio.InternalError:  # the caller hung up, and the context does not know yet
                    break
        return None

    def _parse(self, raw: bytes | None, caller: Caller | None, *, first: bool = True) -> Message:
        try:
            request: Any = self._request_type.FromString(raw or b"")
        except DecodeError:
            raise InvalidArgument(f"The request is not a valid {self._method.input_type.name}.") from None
        if caller is None or caller.kind == Kind.USER:
            check_request(request)
            if caller and first and self._permission == Permission.PERMISSION_PROJECT_MEMBER:
                self._access.check_member(caller, request.project)
        return request  # type: ignore[no-any-return]

    async def _parse_stream(self, stream: AsyncIterator[bytes], caller: Caller | None) -> AsyncIterator[Message]:
        first = True
        async for raw in stream:
            yield self._parse(raw, caller, first=first)
            first = False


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
