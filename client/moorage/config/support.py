"""Which keys Moorage acts on. Every other key that a file sets is refused by name."""

from collections.abc import Iterator
from typing import Any

from moorage.config.backend import OWN_KEYS, Backend
from moorage.config.infrastructure import Fleet, Gateway, Volume
from moorage.config.interpolation import uses_in
from moorage.config.model import Model, is_dropped
from moorage.config.problems import KeyPath
from moorage.config.runs import Task
from moorage.config.server import Settings
from moorage.config.services import DEFAULT_SERVICE_PORT, Service
from moorage.config.to_backend import NO_JUMP, RENTING, backend_problems
from moorage.wire.account_rules import name_problem
from moorage.wire.backends import OWN_HOSTS
from moorage.wire.nodes import sharing_problem

Refusals = Iterator[tuple[KeyPath, str]]

OTHER_TYPES = "Moorage applies only tasks, services, dev environments, fleets, volumes and gateways"
_OWN_ENVOYS = "a gateway is served by the server's Envoy, and by those that join it"
_NO_RENTING = f"Moorage rents only on {', '.join(RENTING)}"
REFUSED_IN_RUNS = {
    "backend_options": _NO_RENTING,
    "dstack": "Moorage does not serve dstack's API",
}
REFUSED_BY_TYPE = {
    "task": REFUSED_IN_RUNS,
    "dev-environment": {**REFUSED_IN_RUNS, "version": "the editor installs its own server when it connects"},
    "service": {
        **REFUSED_IN_RUNS,
        **dict.fromkeys(("depends_on", "max_cost", "preemptible", "schedule"), "a service runs until it is stopped"),
    },
    "gateway": dict.fromkeys(
        ("backend", "region", "instance_type", "public_ip", "load_balancer", "replicas", "tags"), _OWN_ENVOYS
    ),
    "fleet": {"backend_options": _NO_RENTING},
    "volume": {},
}
REFUSED_IN_SETTINGS = {
    "encryption": "Moorage keeps its own key in its home, and `moorage rotate-key encryption` replaces that",
}
REFUSED_IN_BACKENDS = {
    key: _NO_RENTING
    for key, field in Backend.model_fields.items()
    if key not in ("type", "regions") and not is_dropped(field)
}
REFUSED_WHERE_RENTING = {
    key: reason
    for key, reason in REFUSED_IN_BACKENDS.items()
    if key not in {"creds", "tags"}.union(*(OWN_KEYS[name] for name in RENTING))
} | {"preview_features": "Moorage has no features in preview", "proxy_jump": NO_JUMP}


def refusals_of(model: Model, run_type: str = "task") -> Refusals:
    """For a configuration of any type, the server's settings, or a profile as a run of `run_type` would take it."""
    if isinstance(model, Settings):
        yield from _refusals_of_settings(model)
    elif isinstance(model, Backend):
        yield from _refusals_of_backend(model)
    elif isinstance(model, Volume) and model.backend not in (able := (*RENTING, *OWN_HOSTS)):
        yield ("backend",), f"cannot be `{model.backend}`. Moorage has volumes on {', '.join(able)}"
    else:
        yield from _refused_keys(model, REFUSED_BY_TYPE[getattr(model, "type", run_type)], ())
        for use in uses_in(model):
            if use.variable.startswith("secrets.") and isinstance(model, Fleet):
                advice = "only runs get secrets. List the name in `env` without a value, to take it from your shell"
                yield use.path, f"has `${{{{ {use.variable} }}}}`, which is refused: {advice}"
            elif ".replicas[" in use.variable:
                why = "replicas come and go" if isinstance(model, Service) else "a task has `nodes`, not `replicas`"
                yield use.path, f"has `${{{{ {use.variable} }}}}`, which is refused: {why}"
        if isinstance(model, Service):
            yield from _refusals_of_service(model)
        if isinstance(model, Gateway) and model.certificate and model.certificate.type in ("acm", "gcp-cm"):
            yield ("certificate", "type"), f"`{model.certificate.type}` is refused: {_OWN_ENVOYS}. Use `file`"
        if isinstance(model, Task):
            nodes = sum(group.nodes for group in model.groups or ()) or model.nodes
            for index, mount in enumerate(model.volumes):
                if problem := sharing_problem(mount.name or (), nodes):
                    yield ("volumes", index), problem


def type_refusal(kind: str) -> str:
    return f"`{kind}` is refused: {OTHER_TYPES}"


def _refusals_of_service(service: Service) -> Refusals:
    if service.port.local_port != DEFAULT_SERVICE_PORT:
        why = "callers use the ports of the server and of gateways"
        yield ("port",), f"with a public port is refused: {why}. Write `{service.port.container_port}`"
    if service.model and service.model.format == "tgi":
        yield ("model", "format"), "`tgi` is refused: TGI speaks OpenAI's API too. Use `openai`"
    for index, group in enumerate(service.groups or ()):
        if group.router:
            yield ("groups", index, "router"), "is refused: Envoy routes to every group. See `routing: prefix`"


def _refusals_of_settings(settings: Settings) -> Refusals:
    yield from _refused_keys(settings, REFUSED_IN_SETTINGS, ())
    for index, project in enumerate(settings.projects):
        is_repeat = any(earlier.name == project.name for earlier in settings.projects[:index])
        if problem := name_problem("project", project.name) or "is there twice" * is_repeat:
            yield ("projects", index, "name"), problem
        for number, backend in enumerate(project.backends):
            place = ("projects", index, "backends", number)
            yield from (((*place, *path), phrase) for path, phrase in _refusals_of_backend(backend))


def _refusals_of_backend(backend: Backend) -> Refusals:
    if backend.type in OWN_HOSTS:
        yield ("type",), "is refused: your own machines need no entry"
    elif backend.type in RENTING:
        yield from backend_problems(backend)
        yield from _refused_keys(backend, REFUSED_WHERE_RENTING, ())
    else:
        for path, phrase in _refused_keys(backend, REFUSED_IN_BACKENDS, ()):
            yield from (((key,), phrase) for key in backend.other) if path == ("other",) else [(path, phrase)]


def _refused_keys(model: Model, reasons: dict[str, str], path: KeyPath) -> Refusals:
    """A key that is set to its default asks for what happens anyway."""
    for key in sorted(model.model_fields_set & reasons.keys()):
        value: Any = getattr(model, key)
        if value != type(model).model_fields[key].default:
            yield (*path, key), f"is refused: {reasons[key]}. Remove it"
