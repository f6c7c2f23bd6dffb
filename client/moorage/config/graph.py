"""The rules for names and `depends_on` that span a file's documents."""

from collections.abc import Collection, Iterator, Sequence

from moorage.api.jobs.v1.batch_pb2 import Dependency
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.config.model import closest
from moorage.config.problems import KeyPath, quoted
from moorage.config.runs import Run
from moorage.config.services import Service
from moorage.wire.pipelines import MAX_RUNS, cycle_in, drawn


def graph_problems(runs: Sequence[Run]) -> Iterator[tuple[int, KeyPath, str]]:
    """Each with the index of the run that has it."""
    if len(runs) > MAX_RUNS and any(run.depends_on for run in runs):
        yield MAX_RUNS, (), f"has `depends_on` and more than {MAX_RUNS} runs. Split it, or make a sweep"
        return
    endless = {run.name: "has a `schedule`" for run in runs if run.schedule}
    endless |= {run.name: "is a service" for run in runs if isinstance(run, Service)}
    first_of: dict[str, int] = {}
    for index, run in enumerate(runs):
        if run.name and first_of.setdefault(run.name, index) != index:
            yield index, ("name",), f"is {quoted(run.name)}, as is an earlier run's. Give each a name of its own"
        for place, each in enumerate(run.depends_on):
            if why := endless.get(each.run):
                yield index, ("depends_on", place), f"names {quoted(each.run)}, which {why}, and never ends by itself"
    specs = [
        RunSpec(name=run.name or "", depends_on=[Dependency(run=each.run) for each in run.depends_on]) for run in runs
    ]
    if len(cycle := cycle_in(specs)) > 2:  # one that names itself is told so
        yield cycle[0], ("depends_on",), f"goes round in a circle: {drawn(specs, cycle)}"


def unknown_name(name: str, own: Collection[str]) -> str:
    hint = f" Did you mean `{guess}`?" if (guess := closest(name, own)) else ""
    return f"names {quoted(name)}, which is neither in this file nor a run of the project.{hint}"
