"""The series of jobs, under dstack's names, and what DCGM exporters say of their GPUs."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime

from moorage.api.jobs.v1.internal_pb2 import PlacedJob
from moorage.api.metrics.v1.agent_pb2 import Frame, Relay, Sample
from moorage.units import GB
from moorage_metrics.exporting.exposition import Family, written

_HELP = {
    "duration_seconds_total": "Time since the job entered the queue.",
    "price_dollars_per_hour": "What the job's share of its host costs.",
    "gpu_count": "How many GPUs the job holds.",
    "cpu_count": "The job's share of its host's cores.",
    "cpu_time_seconds_total": "Processor time that the job has used.",
    "memory_total_bytes": "The job's share of its host's memory.",
    "memory_usage_bytes": "The job's memory, with its files' cache.",
    "memory_working_set_bytes": "The job's memory, without the cache that it does not use.",
    "gpu_usage_ratio": "How much of the time the GPU was computing, from 0 to 1.",
    "gpu_memory_total_bytes": "The GPU's memory.",
    "gpu_memory_usage_bytes": "The GPU's memory in use.",
}
# Any program on a host could listen on the exporter's port, and must not spoil a scrape or pose as another series.
_RELAYED_NAME = re.compile(r"DCGM_[A-Za-z0-9_]{1,200}")
_RELAYED_LABEL = re.compile(r"(?!__|dstack_)[A-Za-z_][A-Za-z0-9_]{0,200}")
_RELAYED_TYPES = ("counter", "gauge")


def labels_of(job: PlacedJob) -> dict[str, str]:
    return {
        "dstack_project_name": job.project,
        "dstack_user_name": job.user,
        "dstack_run_name": job.run_name,
        "dstack_run_id": job.run_id,
        "dstack_job_name": f"{job.run_name}-{job.job_num}-{job.replica_num}",
        "dstack_job_id": job.attempt_id,
        "dstack_job_num": str(job.job_num),
        "dstack_replica_num": str(job.replica_num),
        "dstack_run_type": job.run_type,
        "dstack_backend": job.placement.backend,
        "dstack_gpu": job.placement.gpu_name,
    }


def sampled(
    jobs: Mapping[str, PlacedJob], labels: Mapping[str, str], frames: Mapping[str, Frame], now: datetime
) -> list[Family]:
    """Jobs and their written labels are by attempt, and frames by host."""
    families = {
        key: Family(f"dstack_job_{key}", "counter" if key.endswith("_total") else "gauge", text)
        for key, text in _HELP.items()
    }
    samples = {(host, sample.attempt_id): sample for host, frame in frames.items() for sample in frame.samples}
    for attempt_id, job in jobs.items():
        own, share = labels[attempt_id], job.placement
        families["duration_seconds_total"].set(own, max(0, int(now.timestamp()) - job.queue_time.seconds))
        families["price_dollars_per_hour"].set(own, share.price * share.share)
        families["gpu_count"].set(own, len(share.gpu_ids))
        families["cpu_count"].set(own, share.cpus)
        families["memory_total_bytes"].set(own, int(share.memory * GB))
        if sample := samples.get((share.instance_id, attempt_id)):
            _add_sample(families, own, sample, len(share.gpu_ids))
    return list(families.values())


def _add_sample(families: Mapping[str, Family], labels: str, sample: Sample, gpus: int) -> None:
    families["cpu_time_seconds_total"].set(labels, sample.cpu_seconds)
    families["memory_usage_bytes"].set(labels, sample.memory)
    families["memory_working_set_bytes"].set(labels, sample.working_set)
    for gpu in sample.gpus[:gpus]:
        own = f'{labels},dstack_gpu_num="{gpu.number}"'
        families["gpu_memory_total_bytes"].set(own, gpu.memory_total_bytes)
        families["gpu_memory_usage_bytes"].set(own, gpu.memory_usage_bytes)
        if gpu.HasField("util_percent"):
            families["gpu_usage_ratio"].set(own, gpu.util_percent / 100)


def relayed(jobs: Mapping[str, PlacedJob], labels: Mapping[str, str], relays: Mapping[str, Relay]) -> Iterable[Family]:
    families: dict[str, Family] = {}
    for host, relay in relays.items():
        # To Prometheus an empty label is none, so it must not be what tells two series apart.
        kept = ({k: v for k, v in each.labels.items() if v and _RELAYED_LABEL.fullmatch(k)} for each in relay.labels)
        texts = {
            place: f"{text},{labels[each.attempt_id]}".lstrip(",")
            for place, (each, text) in enumerate(zip(relay.labels, written(kept), strict=True))
            if each.attempt_id in jobs and jobs[each.attempt_id].placement.instance_id == host
        }
        for given in (each for each in relay.families if texts and _RELAYED_NAME.fullmatch(each.name)):
            kind = given.type if given.type in _RELAYED_TYPES else "untyped"
            family = families.setdefault(given.name, Family(given.name, kind, given.help))
            for place, value in given.values.items():
                if place in texts:
                    family.set(texts[place], value)
    return families.values()
