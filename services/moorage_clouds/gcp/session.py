"""One project's clients, and the ways in which they are called."""

import json
import logging
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, cast

import google.auth
from google.api_core.exceptions import GoogleAPICallError, NotFound
from google.auth.credentials import Credentials
from google.cloud import compute_v1, tpu_v2
from google.oauth2 import service_account

from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage_clouds.errors import Denied, Refused
from moorage_clouds.gcp import names
from moorage_clouds.gcp.failures import is_throttling

T = TypeVar("T")

COMPUTE_ENDPOINT, TPU_ENDPOINT = "MOORAGE_GCP_COMPUTE_ENDPOINT", "MOORAGE_GCP_TPU_ENDPOINT"
SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
TIMEOUT = 20

_BACK_OFFS = (0.2, 0.4, 0.8)
logging.getLogger("google").setLevel(logging.WARNING)  # below that it logs requests, with their boot scripts
logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)  # it warns of each connection beyond ten


class Session:
    def __init__(self, spec: BackendSpec) -> None:
        self.project = spec.gcp.project_id
        self._given = spec.credentials
        self._lock = threading.Lock()
        self._credentials: Credentials | None = None
        self._clients: dict[object, object] = {}
        self.zones = cache(self._look_up_zones)

    def client(self, kind: Callable[..., T]) -> T:
        with self._lock:
            if kind not in self._clients:
                self._credentials = self._credentials or self._load_credentials()
                endpoint = os.environ.get(TPU_ENDPOINT if kind is tpu_v2.TpuClient else COMPUTE_ENDPOINT) or None
                options = {"api_endpoint": endpoint}
                self._clients[kind] = kind(credentials=self._credentials, transport="rest", client_options=options)
            return cast(T, self._clients[kind])

    def region(self, name: str) -> compute_v1.Region:
        regions = self.client(compute_v1.RegionsClient)
        if names.REGION.fullmatch(name) and (found := look_up(regions.get, project=self.project, region=name)):
            return found
        raise Refused(f"the project {self.project} has no region {name[:60]!r}")

    def _look_up_zones(self, region: str) -> list[str]:
        return sorted(map(names.last_part, self.region(region).zones))

    def _load_credentials(self) -> Credentials:
        credentials: Credentials
        if self._given.from_environment:
            credentials, _ = google.auth.default(scopes=SCOPES)
        elif key := self._given.service_account.text:
            try:
                credentials = service_account.Credentials.from_service_account_info(json.loads(key), scopes=SCOPES)
            except Exception:  # each parser has its own errors, and they may quote the key
                raise Denied("the service account's key cannot be read") from None
        else:
            raise Denied("the backend has no credentials")  # or a client would use the server's own
        return credentials


def call(method: Callable[..., T], /, **request: Any) -> T:
    """The libraries would repeat a read for ten minutes. A throttled call did nothing, so any can be repeated."""
    for pause in _BACK_OFFS:
        try:
            return method(request=request, retry=None, timeout=TIMEOUT)
        except GoogleAPICallError as error:
            if not is_throttling(error):
                raise
        time.sleep(pause * random.uniform(0.5, 1))
    return method(request=request, retry=None, timeout=TIMEOUT)


def look_up(method: Callable[..., T], /, **request: Any) -> T | None:
    with suppress(NotFound):
        return call(method, **request)
    return None


def listed(method: Callable[..., Any], field: str = "items", /, **request: Any) -> Iterator[Any]:
    """The libraries' own pagers drop the time limit after the first page."""
    while True:
        page = call(method, **request)
        yield from getattr(page, field)
        if not page.next_page_token:
            return
        request["page_token"] = page.next_page_token
