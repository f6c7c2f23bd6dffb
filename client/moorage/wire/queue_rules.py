"""What makes the keys valid that say when and how often a run starts."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime

from cronsim import CronSim, CronSimError

from moorage.api.jobs.v1.batch_pb2 import Condition, SweepSpec
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.wire import sweeps
from moorage.wire.shell_words import PLAIN, Quoting
from moorage.wire.spec_rules import Problems

MAX_MEMBERS = 100_000
MAX_AXES = 20
MAX_VALUE = 4096
MAX_DEPENDENCIES = 100
MAX_CRON_LINES = 10
MAX_CRON_LINE = 200
AXIS_NAME = re.compile(r"[A-Za-z_]\w{0,39}", re.ASCII)

_ONLY_PLAIN = {Quoting.LITERAL: "in a quoted here-document", Quoting.ARITHMETIC: "in arithmetic"}


def queue_problems(spec: RunSpec) -> Problems:
    given = {field.name for field, _ in spec.ListFields()}
    if "service" in given:
        for key in sorted(given & {"preemptible", "depends_on", "schedule", "max_cost"}):
            yield key, "is for tasks and dev environments, and not for a service"
    if "max_cost" in given and not 0 < spec.max_cost < math.inf:
        yield "max_cost", "must be above zero"
    yield from _dependencies(spec)
    if "schedule" in given:
        yield from _schedule(spec.schedule.cron)
    if "sweep" in given:
        for other in sorted(given & {"service", "dev_environment", "schedule", "ports"}):
            yield "sweep.array" if spec.sweep.array else "sweep.matrix", f"cannot be set together with `{other}`"
        problems = list(_sweep(spec.sweep))
        yield from problems or _references(spec)


def next_time(lines: Sequence[str], after: datetime) -> datetime:
    return min(next(CronSim(line, after)) for line in lines)


def _schedule(lines: Sequence[str]) -> Problems:
    if not 0 < len(lines) <= MAX_CRON_LINES:
        yield "schedule.cron", f"must have 1 to {MAX_CRON_LINES} lines"
        return
    for index, line in enumerate(lines):
        try:
            if len(line.split()) != 5 or len(line) > MAX_CRON_LINE:
                raise CronSimError
            next(CronSim(line, datetime(2000, 1, 1, tzinfo=UTC)))
        except (CronSimError, StopIteration):
            yield f"schedule.cron[{index}]", "must be a cron line whose time comes, such as `0 9 * * mon-fri`"


def _dependencies(spec: RunSpec) -> Problems:
    if len(spec.depends_on) > MAX_DEPENDENCIES:
        yield "depends_on", f"may have at most {MAX_DEPENDENCIES} entries"
        return
    for index, each in enumerate(spec.depends_on):
        if not each.run:
            yield f"depends_on[{index}]", "must name a run"
        elif each.run == spec.name:
            yield f"depends_on[{index}]", "names the run itself"
        elif each.run in [earlier.run for earlier in spec.depends_on[:index]]:
            yield f"depends_on[{index}]", "names a run twice. `on: either` takes both success and failure"
        if each.on not in Condition.values():
            yield f"depends_on[{index}].on", "is not a known condition"


def _sweep(sweep: SweepSpec) -> Problems:
    if sweep.max_parallel < 0:
        yield "sweep.max_parallel", "must be above zero"
    if bool(sweep.array) == bool(sweep.matrix):
        yield "sweep.matrix", "or `array` makes a sweep. Give one of them, and not both"
    elif len(sweep.matrix) > MAX_AXES:
        yield "sweep.matrix", f"may have at most {MAX_AXES} keys"
    elif not 0 < (count := sweeps.member_count(sweep)) <= MAX_MEMBERS:
        yield "sweep.array" if sweep.array else "sweep.matrix", f"makes {count:,} members, and may make 1 to 100,000"
    else:
        for index, axis in enumerate(sweep.matrix):
            if not AXIS_NAME.fullmatch(axis.name):
                yield "sweep.matrix", f"has the key {axis.name[:60]!r}. Use up to 40 letters, digits and underscores"
            elif axis.name.upper() in [earlier.name.upper() for earlier in sweep.matrix[:index]]:
                yield "sweep.matrix", f"has `{axis.name}` twice, in small letters or capitals"
            elif any(len(value.encode()) > MAX_VALUE or "\0" in value for value in axis.values):
                yield f"sweep.matrix.{axis.name}", "has a value of more than 4 KiB, or with a NUL character"


def _references(spec: RunSpec) -> Problems:
    axes = {axis.name: list(axis.values) for axis in spec.sweep.matrix} or {sweeps.ARRAY_AXIS: []}
    odd = {name for name, values in axes.items() if not all(map(PLAIN.fullmatch, values))}
    uses: list[tuple[str, str, Quoting | None]] = [
        (f"env.{key[:60]}", name, None) for key, text in spec.env.items() for name in sweeps.REFERENCE.findall(text)
    ]
    for key, commands in sweeps.scripts_of(spec):
        for index, command in enumerate(commands):
            uses += [(f"{key}[{index}]", *reference) for reference in sweeps.references_in(command)]
    for field, name, quoting in dict.fromkeys(uses):
        if name not in axes:
            yield field, f"has `matrix.{name[:60]}`, and the sweep has only {', '.join(f'`{each}`' for each in axes)}"
        elif quoting and not spec.entrypoint and (problem := _misplaced(spec, name, quoting, is_odd=name in odd)):
            yield field, f"has `matrix.{name}` {problem}"


def _misplaced(spec: RunSpec, name: str, quoting: Quoting, *, is_odd: bool) -> str:
    """Why a value could not reach the command as it is."""
    place = _ONLY_PLAIN.get(quoting, "") if sweeps.has_posix_shell(spec) else "for a `shell` that is not like sh"
    if place and is_odd:
        return f"{place}, where a value may have only letters, digits and @%+=:,./-_. Read `{sweeps.variable_of(name)}`"
    return "right after `\\` or `$`, which would change its value" * (quoting == Quoting.ESCAPED and not place)
