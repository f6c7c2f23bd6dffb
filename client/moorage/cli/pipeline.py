"""What `apply` does for a file with several runs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from moorage.api.jobs.v1.runs_pb2 import Run
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import RunReason
from moorage.cli import describe
from moorage.cli.attachment import Attachment, Manner
from moorage.cli.main import INTERRUPTED
from moorage.cli.output import print_table, say
from moorage.cli.service_attachment import ServiceAttachment
from moorage.cli.sweep import SweepAttachment
from moorage.errors import NotFound
from moorage.sdk.client import Client
from moorage.wire.pipelines import MAX_RUNS, in_order

if TYPE_CHECKING:
    from moorage.config.reader import Reading


def check_names(client: Client, reading: "Reading", specs: Sequence[RunSpec]) -> None:
    """The server would refuse an unknown one too, but without its line, and after unfinished runs were replaced."""
    from moorage.config.graph import unknown_name
    from moorage.config.problems import ConfigError

    own, unknown = {spec.name for spec in specs}, set()
    for name in {each.run for spec in specs for each in spec.depends_on} - own:
        try:
            client.get(name)
        except NotFound:
            unknown.add(name)
    problems = [
        problem
        for found in reading.documents
        for index, each in enumerate(getattr(found.model, "depends_on", ()))
        if each.run in unknown
        for problem in found.problems([(("depends_on", index), unknown_name(each.run, own))])
    ]
    if problems:
        raise ConfigError(reading.file, problems)


def ordered(specs: list[RunSpec]) -> list[RunSpec]:
    return [specs[index] for index in in_order(specs)] if any(spec.depends_on for spec in specs) else specs


def submit(client: Client, specs: list[RunSpec]) -> list[Run]:
    """The specs must be `ordered`, so that the runs come back in their order. A graph fits one request."""
    if len(specs) == 1:
        return [client.apply(specs[0])]
    batches = (specs[start : start + MAX_RUNS] for start in range(0, len(specs), MAX_RUNS))
    return [run for batch in batches for run in client.queue.apply_pipeline(batch)]


def follow(client: Client, runs: list[Run], manner: Manner) -> int:
    """One after the other, so that their output is not mixed. The first failure gives the exit code."""
    codes, own = [], {name for run in runs for name in (run.name, run.id)}
    for run in sorted(runs, key=_is_endless):
        if len(runs) > 1:
            say(f"Following `{run.name}`.")
        kind = (
            SweepAttachment
            if run.HasField("sweep")
            else ServiceAttachment
            if run.HasField("deployment")
            else Attachment
        )
        attachment = kind(client, run, manner)
        code = attachment.exit_code()
        if attachment.detached:
            if len(runs) > 1:
                say("So do the file's other runs. `moorage ps` lists them.")
            return INTERRUPTED
        # A branch that was not taken is no failure. If a run before it failed, that one counts.
        is_inner = code and run.spec.depends_on and own.issuperset(each.run for each in run.spec.depends_on)
        if not (is_inner and client.get(run.id).termination_reason == RunReason.dependency_unmet):
            codes.append(code)
    if len(runs) > 1:
        say("")
        ended = [client.get(run.id) for run in runs]
        print_table(((run.name, describe.state(run), run.status_message) for run in ended), err=True)
    return next(filter(None, codes), 0)


def _is_endless(run: Run) -> bool:
    return run.HasField("deployment") or run.spec.HasField("dev_environment") or run.spec.HasField("schedule")
