"""A run's configuration as the API's messages."""

from collections.abc import Callable, Iterable
from pathlib import Path

from moorage.api.jobs.v1 import batch_pb2, spec_pb2
from moorage.config.interpolation import fill, pieces_of
from moorage.config.runs import DevEnvironment, Run, Task
from moorage.config.services import Service
from moorage.config.to_parts import limit_message, resources_message, seconds, venue_message
from moorage.config.to_service import service_message
from moorage.wire.references import SECRETS, Piece, Reference

_SAME_NAME = {
    "name", "image", "python", "nvcc", "shell", "working_dir", "entrypoint", "user", "privileged", "priority",
    "stop_signal", "ports", "docker", "tags",
}  # fmt: skip
_STARTUP_ORDERS = {
    "any": spec_pb2.STARTUP_ORDER_UNSPECIFIED,
    "master-first": spec_pb2.STARTUP_ORDER_MASTER_FIRST,
    "workers-first": spec_pb2.STARTUP_ORDER_WORKERS_FIRST,
}
_CONDITIONS = {
    "success": batch_pb2.CONDITION_UNSPECIFIED,
    "failure": batch_pb2.CONDITION_FAILURE,
    "either": batch_pb2.CONDITION_EITHER,
}


def run_spec(run: Run, folder: Path, value_of: Callable[[str], str]) -> spec_pb2.RunSpec:
    """Local paths count from `folder`. `value_of` gives a variable such as `run.args`, or `env.NAME` from the shell."""
    spec = spec_pb2.RunSpec(
        **run.model_dump(include=_SAME_NAME, exclude_none=True),
        commands=[fill(command, value_of) for command in getattr(run, "commands", ())],
        env={name: _with_secrets(value, run, value_of) for name, value in run.env.items() if value is not None},
        secret_env={name: value_of(f"env.{name}") for name, value in run.env.items() if value is None},
        resources=resources_message(run.resources),
        max_duration=seconds(run.max_duration or None),
        stop_grace=seconds(run.stop_grace),
        venue=venue_message(run),
        fleets=[f"{fleet.project}/{fleet.name}" if fleet.project else fleet.name for fleet in run.fleets],
        reuse_only=run.creation_policy == "reuse",
        startup_order=_STARTUP_ORDERS[run.startup_order],
        master_done=run.stop_criteria == "master-done",
        mounts=[
            spec_pb2.HostMount(**mount.model_dump(exclude={"name"})) for mount in run.volumes if mount.instance_path
        ],
        volumes=[
            spec_pb2.VolumeMount(names=mount.name, path=mount.path, read_only=mount.read_only)
            for mount in run.volumes
            if mount.name
        ],
        idle_duration=limit_message(run.idle_duration),
        stop_duration=limit_message(run.stop_duration),
    )
    if not isinstance(run, Service):  # `apply` refuses these keys there, and dstack's files that have one stay valid
        spec.MergeFrom(_queue_terms(run))
    if isinstance(run, Task):
        _add_nodes(spec, run, value_of)
        if run.is_sweep:
            axes = [batch_pb2.Axis(name=name, values=values) for name, values in (run.matrix or {}).items()]
            spec.sweep.CopyFrom(
                batch_pb2.SweepSpec(matrix=axes, array=run.array or 0, max_parallel=run.max_parallel or 0)
            )
    elif isinstance(run, Service):
        spec.nodes = run.nodes if run.nodes > 1 else 0
        spec.service.CopyFrom(service_message(run, value_of))
    elif isinstance(run, DevEnvironment):
        spec.commands.extend((*run.setup, *run.init))
        spec.dev_environment.CopyFrom(
            spec_pb2.DevEnvironment(ide=run.ide or "", inactivity_duration=seconds(run.inactivity_duration or None))
        )
    if auth := run.registry_auth:
        spec.registry_auth.username, spec.registry_auth.password = (
            _with_secrets(auth.username, run, value_of),
            _with_secrets(auth.password, run, value_of),
        )
    if run.retry:
        events = (f"RETRY_EVENT_{event.upper().replace('-', '_')}" for event in run.retry.on_events or ())
        spec.retry.SetInParent()
        spec.retry.MergeFrom(
            spec_pb2.Retry(on_events=map(spec_pb2.RetryEvent.Value, events), duration=seconds(run.retry.duration))
        )
    if policy := run.utilization_policy:
        spec.utilization_policy.min_gpu_utilization = policy.min_gpu_utilization
        spec.utilization_policy.time_window.CopyFrom(seconds(policy.time_window))
    for choice in run.instances or ():
        spec.instances.add(
            name=f"{choice.fleet}-{choice.instance}" if choice.fleet else choice.name, hostname=choice.hostname
        )
    for file in run.files:
        spec.files.add(local_path=_local(folder, file.local_path), path=file.path)
    for repo in run.repos:
        spec.repos.add(
            **repo.model_dump(include={"url", "branch", "hash", "path"}),
            local_path=repo.local_path and _local(folder, repo.local_path),
            single_branch=run.single_branch,
            skip_if_exists=repo.if_exists == "skip",
        )
    return spec


def _with_secrets(text: str, run: Run, value_of: Callable[[str], str]) -> str:
    """Only what the file writes as a secret's reference is one for the server: no escape, and no value of the shell."""

    def secret(variable: str) -> Iterable[Piece]:
        return [Reference(variable.removeprefix("secrets."))] if variable.startswith("secrets.") else []

    def expand(variable: str) -> Iterable[Piece]:
        written = run.env.get(variable.removeprefix("env."))
        return secret(variable) or ([value_of(variable)] if written is None else pieces_of(written, secret))

    return SECRETS.join(pieces_of(text, expand))


def _queue_terms(run: Run) -> spec_pb2.RunSpec:
    return spec_pb2.RunSpec(
        preemptible=run.preemptible,
        depends_on=[batch_pb2.Dependency(run=each.run, on=_CONDITIONS[each.on]) for each in run.depends_on],
        schedule=batch_pb2.Schedule(cron=run.schedule.cron) if run.schedule else None,
        max_cost=run.max_cost,
    )


def _add_nodes(spec: spec_pb2.RunSpec, task: Task, value_of: Callable[[str], str]) -> None:
    spec.nodes = task.nodes if task.nodes > 1 else 0
    for group in task.groups or ():
        spec.groups.add(
            **group.model_dump(include={"name", "nodes", "ports"}, exclude_none=True),
            resources=resources_message(group.resources),
            commands=[fill(command, value_of) for command in group.commands],
        )


def _local(folder: Path, path: str) -> str:
    return path if path.startswith("~") else str(folder / path)
