"""Stops the jobs that their `utilization_policy` finds idle."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import partial

from sqlalchemy.orm import Session

from moorage.api.jobs.v1.internal_pb2 import PlacedJob, StopJobRequest
from moorage.api.jobs.v1.internal_pb2_grpc import JobsInternalServiceStub
from moorage.api.jobs.v1.states_pb2 import AttemptStatus
from moorage_chassis.service import Chassis
from moorage_metrics import roster, store, utilization
from moorage_metrics.policy import Policy
from moorage_metrics.roster import Roster
from moorage_metrics.utilization import Idle, Timed


class Enforcer:
    def __init__(self, chassis: Chassis, policy: Policy, placed: Roster) -> None:
        self._chassis = chassis
        self._policy = policy
        self._roster = placed
        self._jobs = JobsInternalServiceStub(chassis.peer("jobs"))
        self._due: dict[str, datetime] = {}
        self._rests_until = chassis.world.now()

    async def run(self) -> None:
        with self._chassis.db.wakeups.subscribe(roster.TOPIC) as alarm:
            await self._chassis.reconcile("utilization", self.run_pass, alarm)

    async def run_pass(self) -> datetime | None:
        now, jobs = self._chassis.world.now(), self._roster.jobs
        # Passes keep an interval apart. Each looks at every job, and those of one host are then judged on one reading.
        if now < self._rests_until <= now + self._policy.sample_interval:  # or the clock was set back
            return self._rests_until
        self._due = {key: self._due.get(key, now) for key, job in jobs.items() if _is_subject(job)}
        by_host: defaultdict[str, list[PlacedJob]] = defaultdict(list)
        for job in (jobs[key] for key, due in self._due.items() if due <= now):
            by_host[job.placement.instance_id].append(job)
        for neighbours in by_host.values():
            for attempt_id, verdict in (await self._chassis.db.read(partial(self._judge, jobs=neighbours))).items():
                if isinstance(verdict, Idle):
                    await self._jobs.StopJob(StopJobRequest(attempt_id=attempt_id, message=verdict.message))
                self._due[attempt_id] = now + self._policy.sample_interval if isinstance(verdict, Idle) else verdict
        self._rests_until = now + self._policy.sample_interval
        return min(self._due.values(), default=None)

    def _judge(self, session: Session, jobs: Sequence[PlacedJob]) -> dict[str, Idle | datetime]:
        now, policy = self._chassis.world.now(), self._policy
        reach = max(utilization.reach_of(job.utilization_policy, policy) for job in jobs)
        samples: defaultdict[str, list[Timed]] = defaultdict(list)
        for time, frame in store.recent_frames(session, jobs[0].placement.instance_id, now - reach):
            for sample in frame.samples:
                samples[sample.attempt_id].append((time, sample))
        return {
            job.attempt_id: utilization.judge(
                samples[job.attempt_id], len(job.placement.gpu_ids), job.utilization_policy, policy, now
            )
            for job in jobs
        }


def _is_subject(job: PlacedJob) -> bool:
    return job.status == AttemptStatus.running and bool(
        job.utilization_policy.min_gpu_utilization and job.placement.gpu_ids
    )
