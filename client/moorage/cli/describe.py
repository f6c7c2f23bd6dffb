"""The API's messages in words."""

from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from google.protobuf.timestamp_pb2 import Timestamp

from moorage.api.common.v1.resources_pb2 import Resources
from moorage.api.common.v1.venue_pb2 import SpotPolicy, Venue
from moorage.api.jobs.v1.runs_pb2 import Attempt, Placement, Run
from moorage.api.jobs.v1.service_spec_pb2 import ScalingMetric
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import AttemptStatus, ReplicaPhase, RunStatus, Runtime
from moorage.cli.describe_batch import pause
from moorage.cli.output import Styled
from moorage.units import count_of, dollars, format_duration, format_gb, spent
from moorage.wire.replicas import parts_of, replica_groups
from moorage.wire.times import as_datetime

HOSTS_NAMED = 3
_COLOURS = {
    RunStatus.running: "cyan",
    RunStatus.done: "green",
    RunStatus.failed: "red",
    RunStatus.terminated: "magenta",
}


def attempt_of(run: Run) -> Attempt:
    """The one that speaks for the run: that of a node that has failed, or else of the first."""
    attempts = [job.attempt for job in run.jobs] or [Attempt()]  # a service may never have had a replica
    return next((attempt for attempt in attempts if attempt.status == AttemptStatus.failed), attempts[0])


def hosts(run: Run) -> str:
    is_asleep = run.HasField("deployment") and run.status == RunStatus.pending
    names = list(filter(None, dict.fromkeys(job.attempt.placement.instance for job in run.jobs if not is_asleep)))
    return ", ".join(names) if len(names) <= HOSTS_NAMED else f"{names[0]} and {len(names) - 1} more"


def price(run: Run) -> str:
    total = sum(job.attempt.placement.price * job.attempt.placement.share for job in run.jobs)
    return f"{dollars(total)} an hour" if total else ""


def cost(amount: float | None) -> str:
    return spent(amount) if amount else ""


def replicas(spec: RunSpec) -> str:
    lines = []
    for group in replica_groups(spec) if spec.HasField("service") else ():
        counts, scaling = group.replicas, group.replicas.scaling
        load = "a second" if scaling.metric == ScalingMetric.SCALING_METRIC_RPS else "at once"
        scales = f"..{counts.max}, one for each {count_of(scaling.target, 'request')} {load}"
        lines.append(f"{group.name}: " * bool(group.name) + str(counts.min) + scales * counts.HasField("scaling"))
    return "\n".join(lines)


def editor_link(run: Run) -> str:
    ide, folder = run.spec.dev_environment.ide, quote(attempt_of(run).folder)
    if not ide or run.status != RunStatus.running:
        return ""
    return f"zed://ssh/{run.name}{folder}" if ide == "zed" else f"{ide}://vscode-remote/ssh-remote+{run.name}{folder}"


def inactivity(run: Run) -> str:
    limit = run.spec.dev_environment.inactivity_duration.ToTimedelta()
    return f"after {format_duration(limit)} without a connection" if limit else "only when it is told to"


def live_key(run: Run, key: str) -> str:
    """Its `priority`, `max_duration` or `max_cost`, which a policy may have made other than was asked."""
    spec, limit = run.spec, run.spec.max_duration.ToTimedelta()
    values = {"max_duration": limit and format_duration(limit), "max_cost": spec.max_cost and f"{spec.max_cost:g}"}
    return str(spec.priority if key == "priority" else values[key] or "off")


def idle_rule(spec: RunSpec) -> str:
    rule, window = spec.utilization_policy, spec.utilization_policy.time_window.ToTimedelta()
    if not rule.min_gpu_utilization:
        return "go on, since `min_gpu_utilization` is 0" * bool(window)
    has_gpus = any(
        each.HasField("gpu")
        for part in parts_of(spec)
        for each in (part.resources, *(group.resources for group in part.groups))
    )
    return f"stop it after {format_duration(window)} below {rule.min_gpu_utilization}%" + ", but it asks for none" * (
        not has_gpus
    )


def status(value: RunStatus.Enum.ValueType) -> Styled:
    return Styled(RunStatus.Enum.Name(value), _COLOURS.get(value, "yellow"))


def state(run: Run) -> Styled:
    """Its status with a detail, for a table."""
    (word, colour), detail = status(run.status), pause(run)
    if run.status == RunStatus.failed:
        detail = str(attempt_of(run).exit_code or "")
    elif run.HasField("deployment") and not run.termination_reason:
        serving = sum(each.phase == ReplicaPhase.serving for each in run.deployment.replicas)
        detail = f"{serving}/{run.deployment.desired}"
    return Styled(word + f" ({detail})" * bool(detail), colour)


def headline(run: Run) -> Styled:
    word, colour = status(run.status)
    return Styled(
        f"`{run.name}` {'' if run.status == RunStatus.failed else 'is '}{word}. {run.status_message}.", colour
    )


def ago(time: Timestamp) -> str:
    span = datetime.now(UTC) - as_datetime(time)
    return "now" if span.total_seconds() < 1 else f"{format_duration(span)} ago"


def local_time(time: Timestamp) -> str:
    return as_datetime(time).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def running_time(attempt: Attempt) -> str:
    if not attempt.HasField("start_time"):
        return ""
    end = as_datetime(attempt.finish_time) if attempt.HasField("finish_time") else datetime.now(UTC)
    return format_duration(end - as_datetime(attempt.start_time))


def runtime(placement: Placement) -> str:
    return Runtime.Enum.Name(placement.runtime) if placement.runtime else ""


def share(placement: Placement) -> str:
    """Only a container is held to its cores and memory."""
    parts = [count_of(placement.blocks, "block")] if placement.blocks else []
    if placement.runtime in (Runtime.container, Runtime.pod):
        parts += [count_of(placement.cpus, "CPU"), format_gb(placement.memory)]
    if placement.gpu_ids:
        parts.append(f"{len(placement.gpu_ids)} x {placement.gpu_name}")
    return ", ".join(parts)


def requirements(resources: Resources) -> str:
    gpu = resources.gpu
    parts = {
        "cpu": _joined(resources.cpu.arch, bounds(resources.cpu.count)),
        "memory": bounds(resources.memory, "GB"),
        "gpu": _joined(gpu.vendor, ",".join(gpu.names), bounds(gpu.memory, "GB"), bounds(gpu.count)),
        "gpu_total_memory": bounds(gpu.total_memory, "GB"),
        "disk": bounds(resources.disk, "GB"),
        "shm_size": f"{resources.shm_size:g}GB" if resources.shm_size else "",
    }
    return " ".join(f"{key}={text}" for key, text in parts.items() if text) or "any"


def volumes(spec: RunSpec) -> str:
    return "\n".join(f"{' or '.join(mount.names)} at {mount.path}" for mount in spec.volumes)


def venue(terms: Venue) -> str:
    lists = (terms.backends, terms.regions, terms.availability_zones, terms.instance_types)
    parts = [*(", ".join(names) for names in lists), terms.reservation]
    parts.append(
        {SpotPolicy.SPOT_POLICY_SPOT: "spot", SpotPolicy.SPOT_POLICY_AUTO: "spot or on-demand"}.get(
            terms.spot_policy, ""
        )
    )
    parts.append(f"${terms.max_price:g} an hour" if terms.max_price else "")
    return "; ".join(filter(None, parts))


def bounds(limits: Any, unit: str = "") -> str:
    def shown(value: float) -> str:
        return f"{value * 1024:g}MB" if unit == "GB" and 0 < value < 1 else f"{value:g}{unit}"

    least, most = (shown(getattr(limits, end)) if limits.HasField(end) else "" for end in ("min", "max"))
    return least if least == most else f"{least}..{most}"


def _joined(*parts: str) -> str:
    return ":".join(filter(None, parts))
