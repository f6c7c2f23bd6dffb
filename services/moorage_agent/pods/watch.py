"""The agent's copy of the pods that it may have to look after."""

from __future__ import annotations

import asyncio
import json
import logging
from collections import defaultdict
from collections.abc import AsyncIterator

from async_timeout import timeout

from moorage.wire.backoff import Backoff
from moorage.wire.pods import Pod
from moorage_agent.pods.cluster import Cluster, ClusterError
from moorage_agent.waiting import wait_at_most

log = logging.getLogger(__name__)

WATCH_SECONDS = 60
LONGEST_PAUSE = 5
UNAUTHORIZED, EXPIRED = 401, 410
TRIES_WHEN_REFUSED = 8
# Some waits end with time and not with a change.
LOOK_EVERY = 5


class PodWatch:
    def __init__(self, cluster: Cluster, selector: str) -> None:
        self._cluster = cluster
        self._query = [("labelSelector", selector)]
        self._pods: dict[str, Pod] = {}
        self._news: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self.is_current = False

    async def run(self) -> None:
        """Returns if the credentials are refused, so that the next agent reads them anew."""
        backoff = Backoff(LONGEST_PAUSE)
        while True:
            try:
                listing = await self._cluster.call("GET", "pods", query=self._query)
                self._pods = {pod["metadata"]["name"]: pod for pod in listing["items"]}
                self.is_current, version = True, listing["metadata"]["resourceVersion"]
                for name in list(self._news):
                    self._news.pop(name).set()
                while True:
                    async with timeout(WATCH_SECONDS * 1.5):
                        version = await self._follow(version)
                    backoff.reset()
            except (ClusterError, asyncio.TimeoutError, ValueError) as error:
                if not backoff.failures and getattr(error, "status", 0) != EXPIRED:
                    log.warning("cannot watch the pods, and will try again: %s", error)
                if getattr(error, "status", 0) == UNAUTHORIZED and backoff.failures >= TRIES_WHEN_REFUSED:
                    return
                self.is_current = False
                await asyncio.sleep(backoff.next_delay())

    def get(self, name: str) -> Pod | None:
        return self._pods.get(name)

    async def versions(self, name: str) -> AsyncIterator[Pod | None]:
        """Yields at once, and at least on each change. None means that the cluster says that it is gone."""
        while True:
            news = self._news[name]
            if pod := self._pods.get(name):
                yield pod
            elif await self.is_gone(name):
                self._news.pop(name, None)
                yield None
            await wait_at_most(LOOK_EVERY, news)

    async def is_gone(self, name: str) -> bool:
        """The watch may be behind a pod that has just been made."""
        try:
            await self._cluster.call("GET", f"pods/{name}")
        except ClusterError as error:
            return error.status == 404 and name in str(error)
        return False

    async def _follow(self, version: str) -> str:
        watching = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(WATCH_SECONDS)}
        async with self._cluster.stream(
            "pods", [*self._query, *watching.items(), ("resourceVersion", version)]
        ) as lines:
            async for line in lines:
                event = json.loads(line)
                kind, pod = event["type"], event["object"]
                if kind == "ERROR":
                    raise ClusterError(pod.get("message", ""), pod.get("code", 0))
                version, name = pod["metadata"]["resourceVersion"], pod["metadata"].get("name")
                if kind == "DELETED":
                    self._pods.pop(name, None)
                elif kind != "BOOKMARK":
                    self._pods[name] = pod
                if news := self._news.pop(name, None):
                    news.set()
        return version
