"""The members of a sweep."""

import math
import re
from collections.abc import Iterator, Mapping, MutableSequence

from moorage.api.jobs.v1.batch_pb2 import SweepSpec
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.wire.messages import copy_of
from moorage.wire.shell_words import Quoting, quotings
from moorage.wire.variables import with_prefixes

REFERENCE = re.compile(r"\$\{\{\s*matrix\.(\w+)\s*\}\}", re.ASCII)
ARRAY_AXIS = "index"
PLAIN = re.compile(r"[\w@%+=:,./-]+", re.ASCII)
"""A value that means the same to a shell wherever it stands."""

_EXPANSIONS = {Quoting.NONE: '"${%s}"', Quoting.DOUBLE: "${%s}", Quoting.SINGLE: "'\"${%s}\"'"}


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
    """No member's spec is larger, so what holds for this one holds for all."""
    last = member_count(spec.sweep) - 1
    longest = {axis.name: max(axis.values, key=lambda value: len(value.encode())) for axis in spec.sweep.matrix}
    return _filled(spec, last, longest or values_of(spec.sweep, last))


def scripts_of(spec: RunSpec) -> Iterator[tuple[str, MutableSequence[str]]]:
    yield "commands", spec.commands
    for index, group in enumerate(spec.groups):
        yield f"groups[{index}].commands", group.commands


def references_in(command: str) -> list[tuple[str, Quoting]]:
    matches = list(REFERENCE.finditer(command))
    found = quotings(command, [match.start() for match in matches]) if matches else []
    return [(match[1], quoting) for match, quoting in zip(matches, found, strict=True)]


def _filled(spec: RunSpec, index: int, values: Mapping[str, str]) -> RunSpec:
    member = copy_of(spec)
    member.ClearField("sweep")
    member.ClearField("depends_on")
    for _, commands in scripts_of(member):
        commands[:] = [_command(command, values, has_shell=not spec.entrypoint) for command in commands]
    member.env.update({name: REFERENCE.sub(lambda match: values[match[1]], text) for name, text in spec.env.items()})
    member.env.update(with_prefixes({"SWEEP_INDEX": index, "SWEEP_SIZE": member_count(spec.sweep)}))
    member.env.update({variable_of(name): value for name, value in values.items()})
    return member


def _command(command: str, values: Mapping[str, str], *, has_shell: bool) -> str:
    """A value that a shell could act on travels in a variable, so that it is never read as code."""
    references = iter(references_in(command))

    def word(_: re.Match[str]) -> str:
        name, quoting = next(references)
        if not has_shell or PLAIN.fullmatch(values[name]):
            return values[name]
        return _EXPANSIONS.get(quoting, "${%s}") % variable_of(name)

    return REFERENCE.sub(word, command)


def variable_of(name: str) -> str:
    return f"MOORAGE_MATRIX_{name.upper()}"
