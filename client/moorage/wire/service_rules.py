"""What makes a service's spec valid. Whatever reaches Envoy's configuration is checked here first."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

from moorage.api.jobs.v1.service_spec_pb2 import Ingress, Probe, RateLimit, Replicas, ScalingMetric
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.errors import Violation
from moorage.wire.queue_rules import queue_problems
from moorage.wire.references import VARIABLES
from moorage.wire.replicas import OVERRIDES, WINDOWS, replica_groups, replica_spec, span
from moorage.wire.spec_rules import MAX_GROUPS, MAX_SPEC_SIZE, NAME, NAME_RULE, Problems, violations_of
from moorage.wire.sweeps import widest_member

MAX_REPLICAS = 1000
MAX_PROBES = 10
MAX_HEADERS = 16
MAX_TEXT = 2048
MAX_RATE_LIMITS = 20
MAX_RATE = 1_000_000
MAX_MODEL_NAME = 256
MAX_PROBE_TIMEOUT = 300
MAX_TIMEOUT = 86400
METHODS = ("GET", "POST", "PUT", "DELETE", "PATCH", "HEAD")
GROUP_NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,39}")
GROUP_NAME_RULE = "must be up to 40 lower-case letters, digits and dashes"
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]{1,256}", re.ASCII)

_PATH = re.compile(r"(/(?!/|\.\.?(?:/|$))[\w.~!$&'()*+,=:@-]*)*", re.ASCII)
_PATH_RULE = "must be a plain path of up to 256 characters, such as `/v1`: no `?`, `#`, `%`, `;`, `//` or `..`"


def violations_of_run(spec: RunSpec) -> list[Violation]:
    """For a run of any type."""
    if spec.ByteSize() > MAX_SPEC_SIZE:
        return violations_of(spec)
    if queueing := [Violation(*problem) for problem in queue_problems(spec)]:
        return queueing
    if not spec.HasField("service"):
        return violations_of(widest_member(spec) if spec.HasField("sweep") else spec)
    if len(spec.service.groups) > MAX_GROUPS:
        return [Violation("service.groups", f"may have at most {MAX_GROUPS} entries")]
    problems = [*_run(spec), *_under("service", _service(spec))]
    for index, group in enumerate(replica_groups(spec)):
        own = {"commands", "resources", *(key for key in OVERRIDES if getattr(group, key))}
        for field, text in violations_of(replica_spec(spec, group)):
            is_own = spec.service.groups and re.split(r"\W", field)[0] in own
            problems.append((f"service.groups[{index}].{field}" if is_own else field, text))
    return [Violation(*problem) for problem in dict.fromkeys(problems)]


def _under(parent: str, problems: Iterable[tuple[str, str]]) -> Problems:
    return ((f"{parent}.{field}" if field else parent, text) for field, text in problems)


def _run(spec: RunSpec) -> Problems:
    for key in ("groups", "ports"):
        if getattr(spec, key):
            yield key, "is not for a service, which has `port` and groups of replicas"
    if spec.HasField("dev_environment"):
        yield "dev_environment", "cannot be set together with `service`"
    if spec.service.groups and spec.commands:
        yield "commands", "cannot be set together with `groups`"


def _service(spec: RunSpec) -> Problems:
    service = spec.service
    if not 0 < service.port < 1 << 16:
        yield "port", "must be from 1 to 65535"
    if not 0 <= service.max_unavailable <= MAX_REPLICAS:
        yield "max_unavailable", f"must be from 0 to {MAX_REPLICAS:,}"
    for key, least in (("drain_timeout", 0), ("ready_timeout", 1)):
        if not least <= span(service, key).total_seconds() <= MAX_TIMEOUT:
            yield key, f"must be from {least}s to 1d"
    if service.HasField("replicas"):
        yield from _under("replicas", _replicas(service.replicas))
        if service.groups:
            yield "replicas", "cannot be set together with `groups`"
    for index, group in enumerate(service.groups):
        if not GROUP_NAME.fullmatch(group.name) or group.name in [each.name for each in service.groups[:index]]:
            yield f"groups[{index}].name", f"{GROUP_NAME_RULE}, and unlike the others"
        if group.HasField("replicas"):
            yield from _under(f"groups[{index}].replicas", _replicas(group.replicas))
    if sum(group.replicas.max for group in replica_groups(spec)) > MAX_REPLICAS:
        yield "groups" if service.groups else "replicas", f"may come to at most {MAX_REPLICAS:,} replicas"
    if len(service.probes) > MAX_PROBES:
        yield "probes", f"may have at most {MAX_PROBES} entries"
    for index, probe in enumerate(service.probes[:MAX_PROBES]):
        yield from _under(f"probes[{index}]", _probe(probe, spec))
    yield from _under("ingress", _ingress(service.ingress))


def _replicas(replicas: Replicas) -> Problems:
    if not 0 <= replicas.min <= replicas.max:
        yield "", "must not be negative, and its minimum must not be above its maximum"
    if (replicas.min < replicas.max) != replicas.HasField("scaling"):
        yield "", "needs `scaling` if it is a range, and only then"
    if not replicas.HasField("scaling"):
        return
    scaling = replicas.scaling
    if not scaling.metric or scaling.metric not in ScalingMetric.values():
        yield "scaling.metric", "must be `rps` or `concurrency`"
    if not 1e-6 <= scaling.target < math.inf:
        yield "scaling.target", "must be at least 0.000001"
    if span(scaling, "window").total_seconds() not in WINDOWS:
        yield "scaling.window", "must be 30s, 60s or 300s"


def _probe(probe: Probe, spec: RunSpec) -> Problems:
    if probe.url and not probe.url.startswith("/"):
        yield "url", "must start with `/`"
    if probe.method not in ("", *METHODS):
        yield "method", f"must be one of {', '.join(METHODS)}"
    if not 1 <= span(probe, "timeout").total_seconds() <= MAX_PROBE_TIMEOUT:
        yield "timeout", "must be from 1s to 5m"
    if span(probe, "interval").total_seconds() < 1:
        yield "interval", "must be at least 1s"
    for key in ("ready_after", "unready_after"):
        if getattr(probe, key) < 0:
            yield key, "must not be negative"
    if probe.until_ready and probe.unready_after:
        yield "unready_after", "has no effect with `until_ready`. Remove it"
    if len(probe.headers) > MAX_HEADERS:
        yield "headers", f"may have at most {MAX_HEADERS} entries"
    texts = {"url": probe.url, "body": probe.body}
    for index, header in enumerate(probe.headers[:MAX_HEADERS]):
        texts[f"headers[{index}].value"] = header.value
        if not HEADER_NAME.fullmatch(header.name):
            yield f"headers[{index}].name", "is not a header's name"
        if not header.value.isprintable():
            yield f"headers[{index}].value", "must be one line"
    for field, text in texts.items():
        if len(text) > MAX_TEXT:
            yield field, f"may have at most {MAX_TEXT:,} characters"
        for name in VARIABLES.names_in(text):
            if name not in spec.env and name not in spec.secret_env:
                yield field, f"names the variable `{name[:60]}`, which `env` lacks"


def _ingress(ingress: Ingress) -> Problems:
    if ingress.HasField("gateway") and not NAME.fullmatch(ingress.gateway):
        yield "gateway", NAME_RULE
    if ingress.HasField("model"):
        if not (0 < len(ingress.model.name) <= MAX_MODEL_NAME and ingress.model.name.isprintable()):
            yield "model.name", f"must be one line of 1 to {MAX_MODEL_NAME} characters"
        if not _is_path(ingress.model.prefix):
            yield "model.prefix", _PATH_RULE
    elif ingress.prefix_routing:
        yield "prefix_routing", "needs `model`, since only then do requests have prompts"
    if len(ingress.rate_limits) > MAX_RATE_LIMITS:
        yield "rate_limits", f"may have at most {MAX_RATE_LIMITS} entries"
    elif len({limit.prefix or "/" for limit in ingress.rate_limits}) < len(ingress.rate_limits):
        yield "rate_limits", "has one `prefix` twice"
    for index, limit in enumerate(ingress.rate_limits[:MAX_RATE_LIMITS]):
        yield from _under(f"rate_limits[{index}]", _rate_limit(limit))


def _rate_limit(limit: RateLimit) -> Problems:
    if not _is_path(limit.prefix):
        yield "prefix", _PATH_RULE
    if limit.header and not HEADER_NAME.fullmatch(limit.header):
        yield "header", "is not a header's name"
    if not 1 / 60 <= limit.rps <= MAX_RATE:
        yield "rps", f"must be from 1/60 to {MAX_RATE:,}"
    if not 0 <= limit.burst <= MAX_RATE:
        yield "burst", f"must be from 0 to {MAX_RATE:,}"


def _is_path(text: str) -> bool:
    return len(text) <= 256 and bool(_PATH.fullmatch(text))
