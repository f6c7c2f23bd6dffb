"""The public API, as one visitor may call it."""

from functools import cached_property
from typing import Any

import grpc

from moorage.api.accounts.v1.accounts_pb2_grpc import AccountServiceStub
from moorage.api.accounts.v1.projects_pb2_grpc import ProjectServiceStub
from moorage.api.instances.v1.fleets_pb2_grpc import FleetServiceStub
from moorage.api.jobs.v1.queue_pb2_grpc import QueueServiceStub
from moorage.api.jobs.v1.runs_pb2_grpc import RunServiceStub
from moorage.wire.channels import with_token
from moorage.wire.page_tokens import MAX_PAGE_SIZE


class Api:
    """Stubs that one page alone needs are built there, on `channel`."""

    def __init__(self, channel: grpc.aio.Channel, token: str) -> None:
        self.channel = with_token(channel, token)

    @cached_property
    def accounts(self) -> Any:
        return AccountServiceStub(self.channel)

    @cached_property
    def projects(self) -> Any:
        return ProjectServiceStub(self.channel)

    @cached_property
    def runs(self) -> Any:
        return RunServiceStub(self.channel)

    @cached_property
    def queue(self) -> Any:
        return QueueServiceStub(self.channel)

    @cached_property
    def fleets(self) -> Any:
        return FleetServiceStub(self.channel)


async def every(method: Any, request: Any, field: str) -> list[Any]:
    """The items of all pages."""
    items: list[Any] = []
    request.page_size = MAX_PAGE_SIZE
    while True:
        page = await method(request)
        items += getattr(page, field)
        if not page.next_page_token:
            return items
        request.page_token = page.next_page_token
