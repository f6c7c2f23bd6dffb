"""The groups of a service, and what one of their replicas runs."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

from moorage.api.jobs.v1.service_spec_pb2 import Header, Probe, ReplicaGroup, Replicas, Service
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import ReplicaPhase
from moorage.wire.messages import copy_of
from moorage.wire.times import duration

Replica = TypeVar("Replica")

WINDOWS = (30, 60, 300)
OVERRIDES = ("nodes", "image", "python", "nvcc", "docker", "privileged")
DEFAULT_SECONDS = {
    "drain_timeout": 300,
    "ready_timeout": 3600,
    "window": 60,
    "scale_up_delay": 300,
    "scale_down_delay": 600,
    "timeout": 10,
    "interval": 15,
}
MODEL_PROBE_TIMEOUT = timedelta(seconds=30)


def span(message: Any, field: str) -> timedelta:
    """A duration of a service, of its scaling or of a probe, or else its default."""
    given: timedelta = getattr(message, field).ToTimedelta()
    return given if message.HasField(field) else timedelta(seconds=DEFAULT_SECONDS[field])


def default_replica(replicas: Sequence[Replica], phase_of: Callable[[Replica], int]) -> Replica:
    """The one that a service's name stands for: the oldest that is not on its way out, or else the last."""
    return next((each for each in replicas if phase_of(each) < ReplicaPhase.draining), replicas[-1])


def replica_groups(spec: RunSpec) -> list[ReplicaGroup]:
    """A service without `groups` has one, whose name is empty."""
    whole = ReplicaGroup(resources=spec.resources, commands=spec.commands)
    if spec.service.HasField("replicas"):
        whole.replicas.CopyFrom(spec.service.replicas)
    groups = [copy_of(group) for group in spec.service.groups] or [whole]
    for group in groups:
        if not group.HasField("replicas"):
            group.replicas.CopyFrom(Replicas(min=1, max=1))
    return groups


def replica_spec(spec: RunSpec, group: ReplicaGroup) -> RunSpec:
    """Of `service`, only what its host needs is left. Its service sees to retries."""
    own = copy_of(spec)
    own.ClearField("retry")
    own.service.CopyFrom(Service(port=spec.service.port, probes=probes_of(spec.service)))
    own.commands[:] = group.commands
    own.resources.CopyFrom(group.resources)
    for key in OVERRIDES:
        if value := getattr(group, key):
            setattr(own, key, value)
    for field, _ in group.venue.ListFields():
        own.venue.ClearField(field.name)  # type: ignore[arg-type]
    own.venue.MergeFrom(group.venue)
    if not own.image and any(other.image for other in spec.service.groups):
        own.ClearField("registry_auth")
    return own


def parts_of(spec: RunSpec) -> list[RunSpec]:
    """What is placed on hosts: a replica of each of a service's groups, or else the run itself."""
    return [replica_spec(spec, group) for group in replica_groups(spec)] if spec.HasField("service") else [spec]


def probes_of(service: Service) -> list[Probe]:
    if service.probes or service.no_default_probe or not service.ingress.HasField("model"):
        return list(service.probes)
    model = service.ingress.model
    question = {"model": model.name, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
    return [
        Probe(
            url=f"{model.prefix.rstrip('/')}/chat/completions",
            method="POST",
            headers=[Header(name="Content-Type", value="application/json")],
            body=json.dumps(question),
            timeout=duration(MODEL_PROBE_TIMEOUT),
            until_ready=True,  # a busy model's queue would look like a failure, and take it out when it is most needed
        )
    ]


def rewrite_probes(probes: Iterable[Probe], rewrite: Callable[[str], str]) -> None:
    """Each of their texts that may name a variable."""
    for probe in probes:
        probe.url, probe.body = rewrite(probe.url), rewrite(probe.body)
        for header in probe.headers:
            header.value = rewrite(header.value)


def names_its_port(spec: RunSpec) -> bool:
    """Whether a replica can be seen, before it starts, to ignore `$PORT`."""
    script = " ".join([spec.entrypoint, *spec.commands])
    is_named = re.search(rf"\b{spec.service.port}\b", script) and not re.search(r"\bPORT\b", script)
    return bool(is_named) or spec.env.get("PORT") == str(spec.service.port)
