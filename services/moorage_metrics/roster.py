"""The jobs that have a host, and how long they took to start."""

from collections.abc import Mapping

from prometheus_client import Histogram

from moorage.api.jobs.v1.internal_pb2 import PlacedJob, WatchPlacedJobsRequest
from moorage.api.jobs.v1.internal_pb2_grpc import JobsInternalServiceStub
from moorage_chassis.replica import Replica
from moorage_chassis.service import Chassis

TOPIC = "roster"
START_BUCKETS = (0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 120, 300, 600, 1800, 3600, 4 * 3600)
DSTACK_BUCKETS = (15, 30, 45, 60, 90, 120, 180, 240, 300, 360, 420, 480, 540, 600, 900, 1200, 1800)


class Roster:
    def __init__(self, chassis: Chassis) -> None:
        self._chassis = chassis
        self._replica = Replica[PlacedJob](chassis, lambda job: job.attempt_id, lambda job: not job.finished, TOPIC)
        self._phases = Histogram(
            "moorage_start_seconds",
            "Time that a job has spent in each phase of its start.",
            ["project", "phase"],
            registry=chassis.telemetry.registry,
            buckets=START_BUCKETS,
        )
        self._until_provisioning = Histogram(
            "dstack_submit_to_provision_duration_seconds",
            "Time from a run's entry into the queue until a host was found or asked for.",
            ["project_name", "run_type"],
            registry=chassis.telemetry.registry,
            buckets=DSTACK_BUCKETS,
        )

    @property
    def jobs(self) -> Mapping[str, PlacedJob]:
        return self._replica.items

    async def follow(self) -> None:
        jobs = JobsInternalServiceStub(self._chassis.peer("jobs"))
        await self._replica.follow(lambda at: jobs.WatchPlacedJobs(WatchPlacedJobsRequest(cursor=at)), self._time_start)

    def _time_start(self, earlier: PlacedJob | None, job: PlacedJob) -> None:
        """Node 0 stands for its run."""
        if job.job_num or not job.HasField("start_time") or (earlier and earlier.HasField("start_time")):
            return
        left_queue = job.rent_time if job.HasField("rent_time") else job.place_time
        spans = {"queue": (job.queue_time, left_queue), "prepare": (job.place_time, job.start_time)}
        if job.HasField("rent_time"):
            spans["rent"] = job.rent_time, job.place_time
        seconds = {
            phase: max(0, end.ToNanoseconds() - start.ToNanoseconds()) / 1e9 for phase, (start, end) in spans.items()
        }
        for phase, amount in seconds.items():
            self._phases.labels(job.project, phase).observe(amount)
        self._until_provisioning.labels(job.project, job.run_type).observe(seconds["queue"])
