"""A pod's `max_duration`, which may change while its job runs."""

from __future__ import annotations

import asyncio
import math
import time

from moorage.wire import pods
from moorage.wire.backoff import Backoff
from moorage.wire.pods import Pod
from moorage_agent.pods.cluster import Cluster, ClusterError
from moorage_agent.waiting import wait_at_most

LONGEST_PAUSE = 5
# The cluster ends a job that overstays while no agent is there. An agent that is gets this long to do it first.
DEADLINE_MARGIN = 15


class TimeLimit:
    def __init__(self) -> None:
        self._seconds: float | None = None
        self._changed = asyncio.Event()

    @property
    def seconds(self) -> float:
        """Zero means without limit."""
        return self._seconds or 0

    def change_to(self, seconds: float) -> None:
        if seconds != self._seconds:
            self._seconds = seconds
            self._changed.set()
            self._changed = asyncio.Event()

    def default_to(self, seconds: float) -> None:
        """The server does not name the limit of a job that is being stopped."""
        if self._seconds is None:
            self.change_to(seconds)

    async def expiry(self, started: float) -> None:
        while (left := started + (self.seconds or math.inf) - time.time()) > 0:
            await wait_at_most(left if self.seconds else None, self._changed)

    async def keep_deadline(self, cluster: Cluster, pod: Pod, started: float, stop_grace: float) -> None:
        """A cluster lets a pod's deadline be set and lowered, but neither raised nor removed."""
        name, counted_from = pod["metadata"]["name"], pods.time_of(pod["status"]["startTime"]).timestamp()
        present, backoff = pod["spec"].get("activeDeadlineSeconds", math.inf), Backoff(LONGEST_PAUSE)
        while True:
            changed = self._changed
            due = max(started + self.seconds, time.time())  # one that is already over its new limit keeps its grace
            deadline = math.ceil(due + stop_grace - counted_from) + DEADLINE_MARGIN
            if self.seconds and deadline < present:
                try:
                    await cluster.call("PATCH", f"pods/{name}", {"spec": {"activeDeadlineSeconds": deadline}})
                except ClusterError:
                    await asyncio.sleep(backoff.next_delay())
                    continue
                present = deadline
            await changed.wait()
