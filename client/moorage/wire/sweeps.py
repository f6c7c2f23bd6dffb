"""The members of a sweep."""

import math
import posixpath
import re
from collections.abc import Iterator, Mapping, MutableSequence

from moorage.api.jobs.v1.batch_pb2 import SweepSpec
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.wire.messages import copy_of
from moorage.wire.references import SECRETS
from moorage.wire.shell_words import POSIX_SHELLS, Quoting, is_inert, quotings
from moorage.wire.variables import with_prefixes

REFERENCE = re.compile(r"\$\{\{\s*matrix\.(\w+)\s*\}\}", re.ASCII)
ARRAY_AXIS = "index"

_EXPANSIONS = {
    Quoting.NONE: '"${%s}"',
    Quoting.DOUBLE: "${%s}",
    Quoting.SINGLE: "'\"${%s}\"'",
    Quoting.DOLLAR_SINGLE: "'\"${%s}\"$'",
    Quoting.ARITHMETIC: "${%s}",
}


def member_count(sweep: SweepSpec) -> int:
    return sweep.array or math.prod(len(axis.values) for axis in sweep.matrix)


def values_of(sweep: SweepSpec, index: int) -> dict[str, str]:
    if sweep.array:
        return {ARRAY_AXIS: str(index)}
    values = {}
    for axis in reversed(sweep.matrix):
        index, place = divmod(index, len(axis.values))
        values[axis.name] = axis.values[place]
    return dict(reversed(values.items()))


def member_spec(spec: RunSpec, index: int) -> RunSpec:
    return _filled(spec, index, values_of(spec.sweep, index))


def widest_member(spec: RunSpec) -> RunSpec:
    """The one with the longest values, which stands for all when the spec is checked."""
    last = member_count(spec.sweep) - 1
    longest = {axis.name: max(axis.values, key=lambda value: len(value.encode())) for axis in spec.sweep.matrix}
    return _filled(spec, last, longest or values_of(spec.sweep, last))


def scripts_of(spec: RunSpec) -> Iterator[tuple[str, MutableSequence[str]]]:
    yield "commands", spec.commands
    for index, group in enumerate(spec.groups):
        yield f"groups[{index}].commands", group.commands


def references_in(command: str) -> list[tuple[str, Quoting]]:
    parts = REFERENCE.split(command)
    return list(zip(parts[1::2], quotings(parts[::2]), strict=True)) if len(parts) > 1 else []


def has_posix_shell(spec: RunSpec) -> bool:
    return not spec.entrypoint and posixpath.basename(spec.shell or "sh") in POSIX_SHELLS


def _filled(spec: RunSpec, index: int, values: Mapping[str, str]) -> RunSpec:
    member = copy_of(spec)
    member.ClearField("sweep")
    member.ClearField("depends_on")
    for _, commands in scripts_of(member):
        commands[:] = [_command(spec, command, values) for command in commands]
    member.env.update({name: _variable(text, values) for name, text in spec.env.items()})
    member.env.update(with_prefixes({"SWEEP_INDEX": index, "SWEEP_SIZE": member_count(spec.sweep)}))
    member.env.update({variable_of(name): SECRETS.join([value]) for name, value in values.items()})
    return member


def _variable(text: str, values: Mapping[str, str]) -> str:
    """A value stays text, even if it looks like a secret's reference, or completes one."""
    return SECRETS.join(
        REFERENCE.sub(lambda match: values[match[1]], piece) if isinstance(piece, str) else piece
        for piece in SECRETS.split(text)
    )


def _command(spec: RunSpec, command: str, values: Mapping[str, str]) -> str:
    """A value that a shell could act on travels in a variable, so that it is never read as code."""
    if not has_posix_shell(spec):
        return REFERENCE.sub(lambda match: values[match[1]], command)
    pieces = REFERENCE.split(command)[::2]
    written = pieces[:1]
    for (name, quoting), after in zip(references_in(command), pieces[1:], strict=True):
        is_text = quoting not in _EXPANSIONS or is_inert(values[name], quoting, "".join(written[-3:]), after)
        written += [values[name] if is_text else _EXPANSIONS[quoting] % variable_of(name), after]
    return "".join(written)


def variable_of(name: str) -> str:
    return f"MOORAGE_MATRIX_{name.upper()}"
