"""Sums up old frames, and drops old summaries."""

from datetime import datetime
from functools import partial

from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_chassis.wakeups import Alarm
from moorage_metrics import store
from moorage_metrics.policy import Policy

HOSTS_AT_ONCE = 20


class Retention:
    def __init__(self, chassis: Chassis, policy: Policy, term: Term) -> None:
        self._chassis = chassis
        self._policy = policy
        self._term = term
        self._due = chassis.world.now()

    async def run(self) -> None:
        await self._chassis.reconcile("retention", self.run_pass, Alarm())

    async def run_pass(self) -> datetime:
        """A frame's time in full counts from its arrival, so that the ledger sees those that come late too."""
        now, step = self._chassis.world.now(), self._policy.summary_step
        if now >= self._due:
            step_began = now - (now - store.EPOCH) % step
            # A policy's window may be as long as `keep_samples`, and its verdict needs a sample from before that.
            before = step_began - self._policy.keep_samples - step
            hosts = await self._chassis.db.read(partial(store.hosts_with_frames, received_before=before))
            for start in range(0, len(hosts), HOSTS_AT_ONCE):
                some = hosts[start : start + HOSTS_AT_ONCE]
                await self._term.write(partial(store.summarize, instance_ids=some, received_before=before, step=step))
            await self._term.write(partial(store.expire, policy=self._policy))
            self._due = step_began + step
        return self._due
