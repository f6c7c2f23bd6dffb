"""One account's boto3 clients."""

from __future__ import annotations

import logging
import random
import threading
from typing import TYPE_CHECKING, Any, Literal, cast

import boto3
import botocore.loaders
import botocore.session
from botocore.config import Config

from moorage.api.offers.v1.backends_pb2 import Credentials
from moorage_clouds.aws.failures import THROTTLED
from moorage_clouds.errors import Denied

if TYPE_CHECKING:
    from types_boto3_ec2 import EC2Client
    from types_boto3_service_quotas import ServiceQuotasClient
    from types_boto3_sts import STSClient

# botocore would repeat calls that are not idempotent, and ask a sold-out zone again and again.
_CONFIG = Config(connect_timeout=5, read_timeout=20, retries={"mode": "standard", "total_max_attempts": 1})
_BACK_OFFS = (0.2, 0.4, 0.8)
# EC2's description takes tens of megabytes, and a session would load its own.
_LOADER = botocore.loaders.create_loader()
logging.getLogger("botocore").setLevel(logging.WARNING)  # below that it logs requests, with their credentials


class Session:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._lock = threading.Lock()  # clients are safe in threads, but making them is not
        self._session: boto3.Session | None = None
        self._clients: dict[tuple[str, str], object] = {}

    def ec2(self, region: str) -> EC2Client:
        return cast("EC2Client", self._client("ec2", region))

    def sts(self, region: str) -> STSClient:
        return cast("STSClient", self._client("sts", region))

    def quotas(self, region: str) -> ServiceQuotasClient:
        return cast("ServiceQuotasClient", self._client("service-quotas", region))

    def _client(self, service: Literal["ec2", "sts", "service-quotas"], region: str) -> object:
        with self._lock:
            if (service, region) not in self._clients:
                self._session = self._session or self._open()
                client = self._session.client(service, region_name=region, config=_CONFIG)
                name = client.meta.service_model.service_id.hyphenize()
                client.meta.events.register_first(f"needs-retry.{name}", _pause_if_throttled)
                self._clients[service, region] = client
            return self._clients[service, region]

    def _open(self) -> boto3.Session:
        key = self._credentials.access_key
        if not (self._credentials.from_environment or (key.id and key.secret)):
            raise Denied("the backend has no credentials")  # or boto3 would use the server's own
        core = botocore.session.get_session()
        session = boto3.Session(key.id or None, key.secret or None, botocore_session=core)
        core.register_component("data_loader", _LOADER)  # afterwards, since boto3 adds a path to the one it finds
        return session


def _pause_if_throttled(response: tuple[object, dict[str, Any]] | None, attempts: int, **_: object) -> Any:
    """The seconds before another attempt, or None. A throttled call did nothing, so any can be repeated."""
    if response and response[1].get("Error", {}).get("Code") in THROTTLED and attempts <= len(_BACK_OFFS):
        return _BACK_OFFS[attempts - 1] * random.uniform(0.5, 1)
    return None
