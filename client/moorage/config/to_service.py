"""What is particular to a service's configuration, as the API's message."""

from collections.abc import Callable
from typing import Any

from moorage.api.jobs.v1 import service_spec_pb2 as pb
from moorage.config.interpolation import fill, pieces_of
from moorage.config.placement import Reference
from moorage.config.problems import KeyPath
from moorage.config.services import Probe, ReplicaGroup, Service
from moorage.config.to_parts import resources_message, seconds, venue_message
from moorage.wire import references
from moorage.wire.replicas import OVERRIDES


def service_message(service: Service, value_of: Callable[[str], str]) -> pb.Service:
    groups = [
        pb.ReplicaGroup(
            **group.model_dump(include=set(OVERRIDES), exclude_none=True),
            name=group.name or str(index),
            replicas=_replicas(group),
            resources=resources_message(group.resources),
            commands=[fill(command, value_of) for command in group.commands],
            venue=venue_message(group),
        )
        for index, group in enumerate(service.groups or ())
    ]
    return pb.Service(
        port=service.port.container_port,
        ingress=_ingress(service),
        replicas=_replicas(service),
        groups=groups,
        probes=map(_probe, service.probes or ()),
        no_default_probe=service.probes == [] and bool(service.model),
        max_unavailable=service.max_unavailable,
        drain_timeout=seconds(service.drain_timeout),
        ready_timeout=seconds(service.ready_timeout),
    )


def key_of(field: KeyPath) -> KeyPath:
    """The key that a field of the message came from."""
    path = tuple(part for part in field if part != "ingress")
    if "scaling" in path:
        return tuple(part for part in path if part != "replicas")
    return ("routing",) if path == ("prefix_routing",) else path


def _replicas(keys: Service | ReplicaGroup) -> pb.Replicas | None:
    if keys.replicas is None:
        return None
    replicas = pb.Replicas(min=keys.replicas.min or 0, max=keys.replicas.max or 0)
    if scaling := keys.scaling:
        spans = {key: seconds(getattr(scaling, key)) for key in ("window", "scale_up_delay", "scale_down_delay")}
        metric = pb.ScalingMetric.Value(f"SCALING_METRIC_{scaling.metric.upper()}")
        replicas.scaling.CopyFrom(pb.Scaling(metric=metric, target=scaling.target, **spans))
    return replicas


def _ingress(service: Service) -> pb.Ingress:
    gateway, model = service.gateway, service.model
    choice: dict[str, Any] = (
        {"gateway": gateway.name, "gateway_project": gateway.project}
        if isinstance(gateway, Reference)
        else {"default_gateway": gateway}
    )
    return pb.Ingress(
        public=not service.auth,
        keep_prefix=not service.strip_prefix,
        **choice,
        plain_http=service.https is False,
        rate_limits=[
            pb.RateLimit(
                prefix=each.prefix, header=(each.key and each.key.header) or "", rps=each.rps, burst=each.burst
            )
            for each in service.rate_limits
        ],
        model=pb.ServedModel(name=model.name, prefix=model.prefix) if model else None,
        prefix_routing=service.routing == "prefix",
    )


def _probe(probe: Probe) -> pb.Probe:
    def for_the_server(text: str) -> str:
        """It fills in the variables, so that a secret one is not stored in the open."""
        pieces = pieces_of(text, lambda variable: [references.Reference(variable.removeprefix("env."))])
        return references.VARIABLES.join(pieces)

    return pb.Probe(
        **probe.model_dump(include={"ready_after", "unready_after", "until_ready"}, exclude_none=True),
        url=for_the_server(probe.url),
        method=(probe.method or "").upper(),
        headers=[pb.Header(name=each.name, value=for_the_server(each.value)) for each in probe.headers],
        body=for_the_server(probe.body or ""),
        timeout=seconds(probe.timeout),
        interval=seconds(probe.interval),
    )
