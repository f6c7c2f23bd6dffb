"""What this server refuses to run."""

from collections.abc import Mapping
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.volumes.v1.volumes_pb2 import Volume
from moorage.errors import InvalidArgument, Violation
from moorage.units import format_duration
from moorage.wire.bounds import FEWEST_SAMPLES
from moorage.wire.nodes import node_count, sharing_problem, volume_names
from moorage.wire.replicas import parts_of
from moorage.wire.service_rules import violations_of_run
from moorage_jobs.policy import Policy
from moorage_jobs.specs import uploads_of
from moorage_jobs.tables import Upload
from moorage_jobs.volume_choice import USABLE


def check_spec(spec: RunSpec, policy: Policy) -> None:
    _refuse(violations_of_run(spec))
    if spec.HasField("utilization_policy"):
        _check_window(spec.utilization_policy.time_window.ToTimedelta(), policy)
    nodes = max(map(node_count, parts_of(spec)))
    problems = enumerate(sharing_problem(mount.names, nodes) for mount in spec.volumes)
    _refuse([Violation(f"volumes[{index}]", problem) for index, problem in problems if problem])


def _check_window(window: timedelta, policy: Policy) -> None:
    field, shortest = "utilization_policy.time_window", policy.sample_interval * FEWEST_SAMPLES
    if window < shortest:
        _refuse([Violation(field, f"must be at least {format_duration(shortest)}, which is three samples")])
    if window > policy.keep_samples:
        _refuse(
            [Violation(field, f"must be at most {format_duration(policy.keep_samples)}, the server's `keep_samples`")]
        )


def check_uploads(session: Session, project: str, spec: RunSpec) -> None:
    if not (wanted := uploads_of(spec)):
        return
    stored = set(session.scalars(select(Upload.digest).where(Upload.project == project, Upload.digest.in_(wanted))))
    _refuse(
        [
            Violation(f"{key}[{index}].upload", "must be the digest of one of the project's uploads")
            for key in ("files", "repos")
            for index, entry in enumerate(getattr(spec, key))
            if entry.upload not in stored
        ]
    )


def check_volumes(spec: RunSpec, found: Mapping[str, Volume]) -> None:
    for _, index, names in volume_names(spec):
        for name in names:
            if name not in found:
                problem = "is not a volume of the project. `moorage volume` lists them, and `moorage apply` makes one"
            elif found[name].status not in USABLE:
                problem = f"cannot be used. {found[name].status_message}"
            else:
                continue
            _refuse([Violation(f"volumes[{index}]", f"`{name[:60]}` {problem}")])


def _refuse(violations: list[Violation]) -> None:
    if violations:
        raise InvalidArgument.of_spec(*violations)
