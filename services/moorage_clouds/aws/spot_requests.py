"""Persistent spot requests. Until one is cancelled, it replaces a machine that ends with one that has no tags."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from moorage_clouds.aws.failures import ignoring
from moorage_clouds.aws.session import Session
from moorage_clouds.aws.tags import Tags, where

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import FilterTypeDef, SpotInstanceRequestTypeDef


class SpotRequests:
    def __init__(self, session: Session, tags: Tags) -> None:
        self._session = session
        self._tags = tags

    def owned(self, region: str, token: str) -> list[SpotInstanceRequestTypeDef]:
        """In any state: a cancelled request's machine runs on."""
        return self._list(region, self._tags.filters(token))

    def find(self, region: str, request_id: str) -> SpotInstanceRequestTypeDef | None:
        return next(iter(self._list(region, [where("spot-instance-request-id", request_id)])), None)

    def cancel(self, region: str, request: SpotInstanceRequestTypeDef) -> None:
        if is_live(request):
            ids = [request["SpotInstanceRequestId"]]
            self._session.ec2(region).cancel_spot_instance_requests(SpotInstanceRequestIds=ids)

    def remove(self, region: str, request_id: str) -> None:
        if request := self.find(region, request_id):
            self._tags.insist(request, f"spot request {request_id}")
            with ignoring("InvalidSpotInstanceRequestID.NotFound"):
                self.cancel(region, request)

    def _list(self, region: str, filters: Sequence[FilterTypeDef]) -> list[SpotInstanceRequestTypeDef]:
        pages = self._session.ec2(region).get_paginator("describe_spot_instance_requests").paginate(Filters=filters)
        return [request for page in pages for request in page["SpotInstanceRequests"]]


def is_live(request: SpotInstanceRequestTypeDef) -> bool:
    return request["State"] in ("open", "active", "disabled")
