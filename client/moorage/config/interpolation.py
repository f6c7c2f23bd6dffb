"""`${{ namespace.name }}` in the keys that take it."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from moorage.config.model import Model
from moorage.config.problems import KeyPath, quoted
from moorage.wire.references import Piece
from moorage.wire.sweeps import REFERENCE

# `$$` stands for `$` only where a shell would read that `$`, so that a lone `$$` is still the shell's process id.
_SPECIAL = re.compile(r"\$\$(?=[\w{($])|(?<=\$\$)\$\$|\$\{\{(?:([^{}]{0,200})\}\})?")
_VARIABLES = {
    "env": re.compile(r"env\.\w+"),
    "secrets": re.compile(r"secrets\.[\w-]+"),
    "args": re.compile(r"run\.args"),
    "address": re.compile(r"groups\[\d+]\.(nodes|replicas)\[\d+]\.IP_ADDRESS"),
    "node": re.compile(r"dstack\.(node_rank|job_num)"),
    "matrix": re.compile(r"matrix\.\w+", re.ASCII),
    "project": re.compile(r"run\.project_name"),
}
_EXAMPLES = {
    "env": "env.NAME",
    "secrets": "secrets.NAME",
    "args": "run.args",
    "address": "groups[0].nodes[0].IP_ADDRESS",
    "node": "dstack.node_rank",
    "matrix": "matrix.NAME",
    "project": "run.project_name",
}
_IN_COMMANDS = ("args", "secrets", "address", "matrix")
_PLACES = {
    "commands.*": _IN_COMMANDS,
    "groups.*.commands.*": _IN_COMMANDS,
    "env.*": ("secrets", "matrix"),
    "registry_auth.username": ("env", "secrets"),
    "registry_auth.password": ("env", "secrets"),
    "probes.*.url": ("env",),
    "probes.*.body": ("env",),
    "probes.*.headers.*.value": ("env",),
    "volumes.*.name.*": ("node",),
    "domain": ("project",),
}


class Use(NamedTuple):
    path: KeyPath
    variable: str
    problem: str
    """Why it is not valid there, if it is not."""


def uses_in(configuration: Model, *, for_sweep: bool = False) -> Iterator[Use]:
    """`for_sweep` is for flags, which are laid over a file."""
    declared, is_sweep = getattr(configuration, "env", {}), for_sweep or getattr(configuration, "is_sweep", False)
    for place, kinds in _PLACES.items():
        for path, text in _texts_at(configuration, place.split("."), ()):
            for match in _SPECIAL.finditer(text):
                variable = (match[1] or "").strip()
                if match.group() == "$$":
                    if is_sweep and REFERENCE.match(text, match.start() + 1):  # the server would fill it all the same
                        yield Use(path, variable, "has `$${{ matrix`, which a sweep cannot keep as text")
                elif match[1] is None:
                    yield Use(path, variable, "has `${{` without `}}`. Write `$${{` for the text itself")
                else:
                    yield Use(path, variable, _problem(variable, kinds, declared, is_sweep=is_sweep))


def fill(text: str, value_of: Callable[[str], str]) -> str:
    """A secret stays as it is written, since it is put only into `env` and `registry_auth`."""
    pieces = pieces_of(text, lambda name: [f"${{{{ {name} }}}}" if name.startswith("secrets.") else value_of(name)])
    return "".join(map(str, pieces))


def pieces_of(text: str, expand: Callable[[str], Iterable[Piece]]) -> Iterator[Piece]:
    """A node's address and a member's value are left for the server, which alone knows them."""
    end = 0
    for match in _SPECIAL.finditer(text):
        yield text[end : match.start()]
        end, variable = match.end(), (match[1] or "").strip()
        if any(_VARIABLES[kind].fullmatch(variable) for kind in ("address", "matrix")):
            yield f"${{{{ {variable} }}}}"
        else:
            yield from ["$"] if match.group() == "$$" else expand(variable)
    yield text[end:]


def _problem(variable: str, kinds: tuple[str, ...], declared: dict[str, Any], *, is_sweep: bool) -> str:
    shown, name = quoted(f"${{{{ {variable} }}}}"), variable.removeprefix("env.")
    if not any(_VARIABLES[kind].fullmatch(variable) for kind in kinds):
        if name != variable and kinds == _IN_COMMANDS:
            return f"has {shown}, which commands do not know. Write {quoted(f'${name}')}"
        return f"has {shown}. Here there is only {' and '.join(f'`{_EXAMPLES[kind]}`' for kind in kinds)}"
    if variable.startswith("matrix.") and not is_sweep:
        return f"has {shown}, which needs a task with `matrix` or `array`"
    return (
        f"has {shown}, and `env` has no {quoted(name)}. Add it there"
        if name != variable and name not in declared
        else ""
    )


def _texts_at(value: Any, steps: list[str], path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if not steps:
        yield from [(path, value)] if isinstance(value, str) else ()
    elif steps[0] != "*":
        yield from _texts_at(getattr(value, steps[0], None), steps[1:], (*path, steps[0]))
    elif value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts_at(item, steps[1:], (*path, key))
