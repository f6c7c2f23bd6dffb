"""Which keys Moorage acts on. Every other key that a file sets is refused by name."""

from collections.abc import Iterator
from typing import Any

from moorage.config.infrastructure import KUBERNETES_KEYS, Volume
from moorage.config.interpolation import uses_in
from moorage.config.model import Model, is_dropped
from moorage.config.problems import KeyPath
from moorage.config.runs import Task
from moorage.config.server import OWN_KEYS, Backend, Settings
from moorage.config.to_backend import RENTING, backend_problems
from moorage.wire.backends import OWN_HOSTS
from moorage.wire.nodes import sharing_problem

Refusals = Iterator[tuple[KeyPath, str]]

ONLY_PROJECT = "main"
OTHER_TYPES = "Moorage applies only tasks, dev environments, fleets and volumes"
_NO_RENTING = f"Moorage rents only on {', '.join(RENTING)}"
REFUSED_IN_RUNS = {
    "backend_options": _NO_RENTING,
    "dstack": "Moorage does not serve dstack's API",
    "schedule": "Moorage starts a run only when it is applied",
    "utilization_policy": "Moorage does not measure the use of GPUs",
}
REFUSED_BY_TYPE = {
    "task": REFUSED_IN_RUNS,
    "dev-environment": {**REFUSED_IN_RUNS, "version": "the editor installs its own server when it connects"},
    "fleet": {"backend_options": _NO_RENTING},
    "volume": dict.fromkeys(KUBERNETES_KEYS, "Moorage has no volumes on Kubernetes"),
}
REFUSED_IN_SETTINGS = {
    "default_permissions": "Moorage has one user",
    "encryption": "Moorage makes its own key, in the `keys` folder of its home",
    "plugins": "Moorage loads no plugins",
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
}


def refusals_of(model: Model) -> Refusals:
    """For a configuration of any type, a profile, or the server's settings."""
    kind = getattr(model, "type", None)
    if isinstance(model, Settings):
        yield from _refusals_of_settings(model)
    elif isinstance(model, Backend):
        yield from _refusals_of_backend(model)
    elif isinstance(model, Volume) and model.backend not in (able := (*RENTING, *OWN_HOSTS)):
        yield ("backend",), f"cannot be `{model.backend}`. Moorage has volumes on {', '.join(able)}"
    elif kind and kind not in REFUSED_BY_TYPE:
        yield ("type",), type_refusal(kind)
    else:
        yield from _refused_keys(model, REFUSED_BY_TYPE[kind or "task"], ())
        for use in uses_in(model):
            if use.variable.startswith("secrets."):
                advice = "Moorage stores no secrets. List the name in `env` without a value, to take it from your shell"
                yield use.path, f"has `${{{{ {use.variable} }}}}`, which is refused: {advice}"
            elif ".replicas[" in use.variable:
                yield use.path, f"has `${{{{ {use.variable} }}}}`, which is refused: a task has `nodes`, not `replicas`"
        if isinstance(model, Task):
            nodes = sum(group.nodes for group in model.groups or ()) or model.nodes
            for index, mount in enumerate(model.volumes):
                if problem := sharing_problem(mount.name or (), nodes):
                    yield ("volumes", index), problem


def type_refusal(kind: str) -> str:
    return f"`{kind}` is refused: {OTHER_TYPES}"


def _refusals_of_settings(settings: Settings) -> Refusals:
    yield from _refused_keys(settings, REFUSED_IN_SETTINGS, ())
    for index, project in enumerate(settings.projects):
        if project.name != ONLY_PROJECT or index:
            yield ("projects", index, "name"), f"is refused: Moorage has one project, `{ONLY_PROJECT}`"
        for number, backend in enumerate(project.backends):
            place = ("projects", index, "backends", number)
            yield from (((*place, *path), phrase) for path, phrase in _refusals_of_backend(backend))


def _refusals_of_backend(backend: Backend) -> Refusals:
    if backend.type in OWN_HOSTS:
        yield ("type",), "is refused: your own machines need no entry"
    elif backend.type in RENTING:
        yield from backend_problems(backend)
    else:
        for path, phrase in _refused_keys(backend, REFUSED_IN_BACKENDS, ()):
            yield from (((key,), phrase) for key in backend.other) if path == ("other",) else [(path, phrase)]


def _refused_keys(model: Model, reasons: dict[str, str], path: KeyPath) -> Refusals:
    """A key that is set to its default asks for what happens anyway."""
    for key in sorted(model.model_fields_set & reasons.keys()):
        value: Any = getattr(model, key)
        if value != type(model).model_fields[key].default:
            yield (*path, key), f"is refused: {reasons[key]}. Remove it"
