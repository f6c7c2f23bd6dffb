"""`apply`."""

import os
import re
import sys
from itertools import compress, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from moorage.api.instances.v1.spec_pb2 import FleetSpec
from moorage.api.jobs.v1.runs_pb2 import Run, RunPlan
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.api.proxy.v1.gateways_pb2 import GatewaySpec
from moorage.api.volumes.v1.volumes_pb2 import VolumeSpec
from moorage.cli import describe, flags, options, pipeline, service, ssh_hosts
from moorage.cli.attachment import Manner
from moorage.cli.control import await_stop
from moorage.cli.fleet_changes import apply_fleet
from moorage.cli.forwarding import check_address
from moorage.cli.gateway import apply_gateway
from moorage.cli.output import print_json, progress, say
from moorage.cli.plan import show_plan, show_policy_changes
from moorage.cli.volume import apply_volume
from moorage.errors import AlreadyExists, FailedPrecondition
from moorage.sdk.client import Client

if TYPE_CHECKING:
    from moorage.config.loading import Spec
    from moorage.config.reader import Reading

# How long a detached `apply` waits for the scheduler to confirm that nothing can fit the run.
REFUSAL_PATIENCE = 2.0
VOLUME_FLAGS = ("file", "detach", "yes", "name", "no_profile", "no_repo", "as_json", "project")
FLEET_FLAGS = (*VOLUME_FLAGS, "env", "max_offers", "verbose")


class _WithRunArguments(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click would read a program's `-lr` as `-l` and `-r`."""
        short = {name[1]: option for option in self.get_params(ctx) for name in option.opts if len(name) == 2}
        switches = {letter for letter, option in short.items() if getattr(option, "is_flag", False)}
        for word in takewhile(lambda word: word != "--", args):
            if re.match(r"-[A-Za-z].", word) and not (switches.issuperset(word[1:-1]) and word[-1] in short):
                raise click.UsageError(
                    f"Put {word} after -- if it is for the run. A flag's value needs a space before it.", ctx
                )
        return super().parse_args(ctx, args)


@click.command(cls=_WithRunArguments, context_settings={"ignore_unknown_options": True})
@click.option("-f", "--file", type=click.Path(allow_dash=True), help="The configuration, or - for stdin.")
@click.option("-d", "--detach", is_flag=True, help="Return once it is submitted.")
@click.option(
    "--force", is_flag=True, help="Stop and replace an unfinished run of this name, even a service or one unchanged."
)
@click.option(
    "--max-offers",
    type=click.IntRange(0, 1000),
    default=3,
    metavar="N",
    help="How many offers the plan shows.  [default: 3]",
)
@click.option("-v", "--verbose", is_flag=True, help="Say in the plan what ruled out other offers.")
@options.yes
@options.host
@flags.for_runs
@flags.for_machines
@options.as_json
@options.project
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def apply(
    file: str | None,
    detach: bool,
    force: bool,
    max_offers: int,
    verbose: bool,
    yes: bool,
    host: str,
    as_json: bool,
    project: str | None,
    **given: Any,
) -> None:
    """Submit a run and follow it, or make or update a service, a fleet, a volume or a gateway.

    The job's output goes to stdout, and the command exits with the job's exit code. Without -f, the file is
    .moorage.yml or .dstack.yml. Flags win over the file, and the file over its profile. ARGUMENTS, best put after --,
    become ${{ run.args }} in its commands. The runs of one file are submitted together.
    """
    options.check_json_is_detached(as_json=as_json, detach=detach)
    if file == "-" and not yes:
        raise click.UsageError("Reading from stdin needs -y, since the question could not be answered.")
    if not file and (first := next(iter(given["arguments"]), "")).endswith((".yml", ".yaml")):
        raise click.UsageError(f"Name the configuration with -f, as in `moorage apply -f {first}`.")
    check_address(host)
    reading, found = _read(file, given)
    specs = pipeline.ordered([spec for spec in found if isinstance(spec, RunSpec)])
    if not specs:
        _refuse_run_flags(FLEET_FLAGS if any(isinstance(spec, FleetSpec) for spec in found) else VOLUME_FLAGS)
    client = options.connect(project)
    pipeline.check_names(client, reading, specs)
    manner = {"yes": yes, "detach": detach, "as_json": as_json}
    for each in found:
        if isinstance(each, VolumeSpec) and not apply_volume(client, each, **manner):
            sys.exit(1)
        if isinstance(each, GatewaySpec) and not apply_gateway(client, each, yes=yes, as_json=as_json):
            sys.exit(1)
        if isinstance(each, FleetSpec) and not apply_fleet(client, each, max_offers, verbose, **manner):
            sys.exit(1)
    if not specs:
        return
    planned = [_plan(client, spec, max_offers, verbose, force=force) for spec in specs]
    specs, plans = [spec for spec, _ in planned], [plan for _, plan in planned]
    updated = [plan.updatable and not force for plan in plans]
    if not (yes or all(plan.unchanged and keeps for plan, keeps in zip(plans, updated, strict=True))):
        _confirm(plans, updated)
    specs = [spec if keeps else _upload(client, spec) for spec, keeps in zip(specs, updated, strict=True)]
    replacing = (plan.HasField("active_run") and not keeps for plan, keeps in zip(plans, updated, strict=True))
    _make_way(client, list(compress(specs, replacing)), force=force or not yes)
    runs = _submit(client, specs, plans, updated)
    sys.exit(_leave(client, runs, plans, as_json) if detach else pipeline.follow(client, runs, Manner(host=host)))


def _refuse_run_flags(allowed: tuple[str, ...]) -> None:
    ctx = click.get_current_context()
    for option in ctx.command.params:
        if option.name not in allowed and ctx.get_parameter_source(option.name or "") == ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{option.opts[-1]} is for runs, and the file has none.")


def _plan(client: Client, spec: RunSpec, max_offers: int, verbose: bool, *, force: bool) -> tuple[RunSpec, RunPlan]:
    """Shows the plan too."""
    plan = client.plan(spec, max_offers=max_offers)
    if (spec.files or spec.repos) and (force or not plan.updatable):
        from moorage.sdk.uploads import check_sources

        check_sources(spec)
    if is_update := plan.updatable and spec.HasField("service") and not force:
        spec = _upload(client, spec)  # its files are part of the difference
        plan = client.plan(spec, max_offers=max_offers)
    if plan.rolls or not is_update:
        show_plan(client.project, plan, verbose)
        if plan.HasField("active_run") and plan.refusal:
            raise FailedPrecondition(f"No host can fit the new `{spec.name}`, so the unfinished one is left alone.")
    else:
        show_policy_changes(plan.policy_changes)
    if is_update:
        service.show_changes(plan)
    return spec, plan


def _upload(client: Client, spec: RunSpec) -> RunSpec:
    if not (spec.files or spec.repos):
        return spec
    with progress() as show:
        return client.upload(spec, show)


def _submit(client: Client, specs: list[RunSpec], plans: list[RunPlan], updated: list[bool]) -> list[Run]:
    """Services and updates go one by one. The rest go together, all or none."""
    runs: dict[int, Run] = {}
    for index, (spec, plan) in enumerate(zip(specs, plans, strict=True)):
        if updated[index]:
            runs[index] = _update(client, spec, plan)
        elif spec.HasField("service"):
            runs[index] = client.apply(spec)
            say(f"Submitted `{runs[index].name}`.")
    rest = [index for index in range(len(specs)) if index not in runs]
    for index, run in zip(rest, pipeline.submit(client, [specs[index] for index in rest]), strict=True):
        runs[index] = run
        say(f"Submitted `{run.name}`.")
        if ssh_hosts.is_remembered(run.name) and run.jobs:  # it leads to an earlier run of that name
            ssh_hosts.remember(client, run, quietly=True)
    return [runs[index] for index in range(len(specs))]


def _update(client: Client, spec: RunSpec, plan: RunPlan) -> Run:
    if spec.HasField("service"):
        run = client.apply(spec)
        state = "has not changed, and stays" if plan.unchanged else "is now"
        say(f"`{run.name}` {state} at version {run.deployment.version}.")
        return run
    run = client.update(spec.name, inactivity_duration=spec.dev_environment.inactivity_duration.ToTimedelta() or None)
    say(f"`{run.name}` goes on with the files that it has, and now stops {describe.inactivity(run)}.")
    return run


def _read(file: str | None, given: dict[str, Any]) -> tuple["Reading", list["Spec"]]:
    from moorage.config import loading, reader

    choices, path = flags.choices_of(given), Path(file or "")
    if file == "-":
        reading, folder = reader.read_stdin(), Path.cwd()
    else:
        path = loading.default_file(path) if os.path.isdir(path) else path
        reading, folder = reader.read(path), path.absolute().parent
    return reading, loading.specs_of(reading, folder, choices, lambda text: say(text, "yellow"))


def _confirm(plans: list[RunPlan], updated: list[bool]) -> None:
    names = (plan.active_run.name for plan, keeps in zip(plans, updated, strict=True) if not keeps)
    if active := ", ".join(f"`{name}`" for name in names if name):
        options.confirm(f"Stop the unfinished {active}, and submit again?")
    elif not all(updated):
        options.confirm("Submit?", default=True)
    else:
        is_service = any(plan.active_run.HasField("deployment") for plan in plans)
        options.confirm("Update it?" if is_service else "Change `inactivity_duration` in place?", default=True)


def _leave(client: Client, runs: list[Run], plans: list[RunPlan], as_json: bool) -> int:
    for index, plan in enumerate(plans):
        if plan.refusal and _is_queued(runs[index]):
            runs[index] = _await_refusal(client, runs[index])
        elif runs[index].spec.HasField("dev_environment"):
            ssh_hosts.remember(client, runs[index])
        elif runs[index].HasField("deployment"):
            service.announce(client, runs[index])
        if as_json:
            print_json(runs[index])
    return int(any(run.status == RunStatus.failed for run in runs))


def _is_queued(run: Run) -> bool:
    return bool(run.jobs or run.HasField("sweep")) and not (run.spec.depends_on or run.spec.HasField("schedule"))


def _make_way(client: Client, specs: list[RunSpec], *, force: bool) -> None:
    plans = [plan for plan in map(client.plan, specs) if plan.HasField("active_run")]  # again, to compare the uploads
    for plan in plans:
        if plan.unchanged and not force:
            raise AlreadyExists(
                f"`{plan.active_run.name}` has not ended, and nothing has changed. Add --force to replace it."
            )
    for run in [client.stop(plan.active_run.id) for plan in plans]:
        await_stop(client, run)


def _await_refusal(client: Client, run: Run) -> Run:
    try:
        run = client.wait(run.id, timeout=REFUSAL_PATIENCE)
    except TimeoutError:
        run = client.get(run.id)
    say(*describe.headline(run))
    return run
