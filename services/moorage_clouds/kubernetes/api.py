"""Calls to one cluster, as plain JSON, with their failures as the contract's errors."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import urllib3
from kubernetes.client import ApiClient
from kubernetes.client.exceptions import ApiException

from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage.wire import clusters
from moorage.wire.pods import brief
from moorage_clouds.errors import Denied, NoQuota, Refused, Unsure

Thing = dict[str, Any]

TIMEOUTS = (5, 20)
PAGE_SIZE = 500

_LACKS_PERMISSION = re.compile(r'cannot \w+ resource "')


class Missing(Refused):
    pass


class Exists(Refused):
    pass


class Api:
    def __init__(self, spec: BackendSpec, region: str) -> None:
        try:
            configuration, self.namespace = clusters.way_into(spec, region)
        except clusters.BadKubeconfig as problem:
            raise Denied(str(problem)) from None
        configuration.retries = False  # a repeat could turn a lost reply into a refusal
        self.server: str = configuration.host
        self._client: Any = ApiClient(configuration)

    def path(self, kind: str, name: str = "") -> str:
        return f"/api/v1/namespaces/{self.namespace}/{kind}" + f"/{quote(name, safe='')}" * bool(name)

    def get(self, kind: str, name: str) -> Thing | None:
        with suppress(Missing):
            return self.call("GET", self.path(kind, name))
        return None

    def listed(self, path: str, **query: str) -> Iterator[Thing]:
        while True:
            page = self.call("GET", path, query={**query, "limit": str(PAGE_SIZE)})
            yield from page["items"]
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    def create_once(self, kind: str, thing: Thing) -> Thing:
        """Returns the one of that name, whoever made it. It looks first, since a quota is checked before the name."""
        name = thing["metadata"]["name"]
        with suppress(Exists):
            return self.get(kind, name) or self.call("POST", self.path(kind), thing)
        if found := self.get(kind, name):
            return found
        raise Unsure(f"`{name}` was deleted while it was being made")

    def delete(self, kind: str, thing: Thing, **options: Any) -> None:
        """Never a later one of the same name."""
        with suppress(Missing, Exists):
            same = {"uid": thing["metadata"]["uid"]}
            self.call("DELETE", self.path(kind, thing["metadata"]["name"]), {"preconditions": same, **options})

    def call(self, method: str, path: str, body: Thing | None = None, query: Mapping[str, str] | None = None) -> Thing:
        headers = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
        try:
            _, url, headers, _, _ = self._client.param_serialize(
                method, path, None, list((query or {}).items()), headers, auth_settings=["BearerToken"]
            )
            reply = self._client.call_api(method, url, headers, body, _request_timeout=TIMEOUTS)
            answer = json.loads(reply.read())
        except (urllib3.exceptions.HTTPError, ApiException, OSError) as error:
            cause = brief(str(error.__cause__ or getattr(error, "reason", None) or error))
            raise Unsure(f"{self.server} does not answer: {cause}") from None
        except ValueError:
            raise Unsure(f"{self.server} does not answer as a Kubernetes API does") from None
        if not isinstance(answer, dict) or "kind" not in answer:  # a proxy's "not found" says nothing of a pod
            raise Unsure(f"{self.server} does not answer as a Kubernetes API does")
        if reply.status >= 300:
            raise _error_of(reply.status, brief(str(answer.get("message", reply.status))))
        return answer


def _error_of(status: int, message: str) -> Exception:
    if status == 401:
        return Denied("the cluster does not accept the credentials")
    if status == 403 and "exceeded quota" in message:
        return NoQuota(message.partition("forbidden: ")[2] or message)
    if status == 403 and _LACKS_PERMISSION.search(message):
        return Denied(message)
    if status in (408, 410, 429) or status >= 500:
        return Unsure(message)
    return {404: Missing, 409: Exists}.get(status, Refused)(message)
