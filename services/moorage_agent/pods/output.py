"""Copies a pod's log into a spool, from which it is shipped like any other job's."""

from __future__ import annotations

import asyncio

from moorage.wire.backoff import Backoff
from moorage.wire.pods import JOB
from moorage_agent.pods.cluster import Cluster, ClusterError
from moorage_agent.pods.trail import Trail
from moorage_agent.pods.transcript import CUT, Reading
from moorage_agent.supervision.folder import AttemptFolder, ring
from moorage_agent.supervision.spool import SpoolWriter, spooled_size
from moorage_agent.waiting import wait_at_most

LONGEST_PAUSE = 5
# The node of a job that has ended may be gone too.
LAST_TRIES = 12


class Output:
    def __init__(
        self, cluster: Cluster, pod_name: str, folder: AttemptFolder, trail: Trail, quota: int, *, has_opening: bool
    ) -> None:
        self._cluster = cluster
        self._path = f"pods/{pod_name}/log"
        self._folder = folder
        self._has_opening = has_opening
        self._trail = trail
        self._is_whole = self._has_failed = False
        self.spool = SpoolWriter(folder, quota)

    async def copy(self, ended: asyncio.Event, bell: int) -> None:
        """Only a reading that began after the job's end is sure to have it all."""
        backoff, last_tries = Backoff(LONGEST_PAUSE), LAST_TRIES
        while last_tries:
            is_last = ended.is_set()
            last_tries -= is_last
            try:
                await self._read(bell, is_last=is_last)
                if is_last:
                    return
                backoff.reset()
                await wait_at_most(1, ended)  # the pod's status trails its log
            except ClusterError as error:
                if is_last and error.status in (400, 404):
                    break
                await asyncio.sleep(backoff.next_delay())
        if not self._is_whole:
            self.spool.write(CUT)

    async def _read(self, bell: int, *, is_last: bool) -> None:
        place = self._trail.place
        reading = Reading(place, spooled_size(self._folder) + self.spool.dropped, has_opening=self._has_opening)
        query = {"container": JOB, "timestamps": "true", "follow": str(not is_last and not self._has_failed).lower()}
        query |= {"sinceTime": place.second} if place.stamp else {}
        async with self._cluster.stream(self._path, list(query.items())) as stream:
            async for data in stream.iter_any():
                self.spool.write(news := reading.feed(data))
                self._is_whole &= not news  # a reading that fails at once leaves the last one's word standing
                self._trail.keep(reading.place)
                ring(bell)
        self._has_failed = reading.has_failed  # a node that has run out of watches can still be polled
        if reading.has_failed:
            raise ClusterError("the node cannot read the log")
        self._is_whole = True
        if is_last:
            self.spool.write(reading.finish())
