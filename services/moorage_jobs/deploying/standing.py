"""Where a service stands, in plain words."""

from collections.abc import Callable, Sequence

from moorage.api.jobs.v1 import runs_pb2 as pb
from moorage.api.jobs.v1.internal_pb2 import ServiceRecord
from moorage.api.jobs.v1.states_pb2 import ReplicaPhase, RunStatus
from moorage.units import count_of
from moorage_jobs.deploying.store import phase_of
from moorage_jobs.tables import Replica, Service

_STATUSES = (
    (range(ReplicaPhase.unready, ReplicaPhase.stopping), RunStatus.running),
    ((ReplicaPhase.starting,), RunStatus.provisioning),
    ((ReplicaPhase.queued,), RunStatus.submitted),
)
_SAYINGS = {
    ReplicaPhase.ready: "Ready, and waiting for every Envoy to know",
    ReplicaPhase.serving: "Serving",
}


def headline(version: int, record: ServiceRecord, live: Sequence[Replica]) -> tuple[RunStatus.Enum.ValueType, str]:
    """It leaves out what changes too often to store."""
    phases, desired = set(map(phase_of, live)), sum(group.desired for group in record.groups)
    status = next((status for among, status in _STATUSES if phases.intersection(among)), RunStatus.pending)
    serving = [each.version for each in live if phase_of(each) == ReplicaPhase.serving]
    new, old = serving.count(version), [each for each in serving if each != version]
    problem = next((f". {group.problem}" for group in record.groups if group.problem), "")
    if not desired:
        wakes = any(group.replicas.max for group in record.groups)
        return status, "Scaled to zero" + (". The next request starts a replica" if wakes else ", as `replicas` says")
    if old and _is_stalled(record):
        return status, f"Version {version} does not get ready, so version {max(old)} goes on serving{problem}"
    if old:
        progress = f"{new} of {count_of(desired, 'replica')} new"
        return status, f"Rolling out version {version} with {progress}, while version {max(old)} serves{problem}"
    return status, f"{new} of {count_of(desired, 'replica')} serving{problem}"


def describe(view: pb.Run, service: Service, replicas: Sequence[Replica], doing: Callable[[Replica], str]) -> None:
    """Adds the deployment to a service's view. `doing` gives the message of a replica's own run."""
    groups, deployment = service.record.groups, view.deployment
    deployment.version, deployment.desired = service.version, sum(group.desired for group in groups)
    for replica in replicas:
        deployment.replicas.add(
            id=replica.run_id,
            number=replica.number,
            group=replica.group,
            version=replica.version,
            phase=phase_of(replica),
            message=_message(replica, doing),
            instance=replica.attempt.placement.instance if replica.attempt.placement else "",
            port=replica.health.port,
        )
    if not service.record.live:
        return
    view.status_message = service.headline
    live = [each for each in deployment.replicas if each.phase != ReplicaPhase.ended]
    serving = sum((each.phase, each.version) == (ReplicaPhase.serving, service.version) for each in live)
    is_noted = (
        headline(service.version, service.record, [each for each in replicas if each.live])[1] == service.headline
    )
    deployment.settled = is_noted and serving == len(live) == deployment.desired
    deployment.stalled = service.version > 1 and _is_stalled(service.record)
    if coming := [each for each in live if each.phase < ReplicaPhase.serving]:
        nearest = max(coming, key=lambda each: each.phase)
        view.status_message += f". Replica {nearest.number}: {nearest.message}"
        is_rolling = any(each.version != service.version and each.phase == ReplicaPhase.serving for each in live)
        if is_rolling and nearest.phase == ReplicaPhase.queued and not view.spec.service.max_unavailable:
            view.status_message += ". With `max_unavailable: 1` it would take an old replica's place"


def _is_stalled(record: ServiceRecord) -> bool:
    return any(group.problem and not group.proven for group in record.groups)


def _message(replica: Replica, doing: Callable[[Replica], str]) -> str:
    phase = phase_of(replica)
    if replica.farewell:
        return replica.farewell + ", and finishing its requests" * (phase == ReplicaPhase.draining)
    if phase == ReplicaPhase.unready:
        return replica.health.message or "Started"
    return _SAYINGS.get(phase) or doing(replica)
