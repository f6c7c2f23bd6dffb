"""Flags that stand for keys of a configuration."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from moorage.cli.options import Command
from moorage.errors import InvalidArgument

if TYPE_CHECKING:
    from moorage.config.loading import Choices
    from moorage.config.runs import Task

_RESOURCES = ("cpu", "gpu", "memory", "disk")
_KEYS = (
    "name",
    "env",
    "ports",
    "backends",
    "regions",
    "availability_zones",
    "instance_types",
    "reservation",
    "fleets",
    "max_price",
    "max_duration",
    "idle_duration",
)
_FLAG_OF = {
    "gpu.total_memory": "--gpu-total-memory",
    "gpu.compute_capability": "--compute-capability",
    "env": "--env",
    "ports": "--port",
    "backends": "--backend",
    "regions": "--region",
    "availability_zones": "--zone",
    "instance_types": "--instance-type",
    "fleets": "--fleet",
    "repos": "--repo",
    "retry": "--retry-duration",
}


def _all_of(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def refused(flag: str, reason: str, *, is_flag: bool = False) -> Callable[[Any], Any]:
    """One of dstack's, which must not be taken for an argument of the run."""

    def refuse(ctx: click.Context, parameter: click.Parameter, value: Any) -> None:
        if value:
            raise InvalidArgument(f"{flag} is refused: {reason}.")

    return click.option(flag, is_flag=is_flag, hidden=True, expose_value=False, callback=refuse)


for_repos = _all_of(
    click.option("-P", "--repo", metavar="PATH|URL", help="The repository that the job gets."),
    click.option("--repo-branch", metavar="NAME", help="The branch of that URL."),
    click.option("--repo-hash", metavar="COMMIT", help="The commit of that URL."),
)
for_runs = _all_of(
    click.option("-n", "--name", help="The run's name."),
    click.option("-e", "--env", multiple=True, metavar="NAME[=VALUE]", help="An environment variable."),
    click.option("-p", "--port", "ports", multiple=True, metavar="[LOCAL:]PORT", help="A port to forward."),
    for_repos,
    click.option("--no-repo", is_flag=True, help="Send no repository."),
    click.option("--max-duration", metavar="DURATION", help="How long an attempt may run, or off."),
    click.option("--retry/--no-retry", default=None, help="Try again after a failure."),
    click.option("--retry-duration", metavar="DURATION", help="For how long."),
    click.option("--fleet", "fleets", multiple=True, metavar="NAME", help="A fleet that may be used."),
    click.option("-R", "--reuse", is_flag=True, help="Use only existing hosts."),
    click.option("--idle-duration", metavar="DURATION", help="How long a machine that is rented for it may stay idle."),
    click.option("--dont-destroy", is_flag=True, help="The same as --idle-duration off."),
    refused("--ssh-identity", "a job's SSH needs your token, and no key"),
)
for_machines = _all_of(
    click.option("--gpu", metavar="SPEC", help="Such as H100:8 or 24GB.. as in a file."),
    click.option("--cpu", metavar="SPEC", help="Such as 8.. or arm:4."),
    click.option("--memory", metavar="RANGE", help="Such as 64GB.."),
    click.option("--disk", metavar="RANGE", help="Such as 200GB.."),
    click.option("-b", "--backend", "backends", multiple=True, metavar="NAME", help="A backend that may be used."),
    click.option("-r", "--region", "regions", multiple=True, metavar="NAME", help="A region that may be used."),
    click.option("--zone", "availability_zones", multiple=True, metavar="NAME", help="A zone that may be used."),
    click.option("--instance-type", "instance_types", multiple=True, metavar="NAME", help="A type that may be used."),
    click.option("--reservation", metavar="ID", help="A capacity reservation."),
    click.option("--max-price", metavar="DOLLARS", help="The most for one machine and hour."),
    click.option("--spot", is_flag=True, help="Only spot machines."),
    click.option("--on-demand", is_flag=True, help="Only on-demand machines."),
    click.option("--spot-auto", is_flag=True, help="Either."),
    click.option("--spot-policy", type=click.Choice(("spot", "on-demand", "auto")), help="The same three."),
    click.option("--profile", metavar="NAME", help="A profile other than the default one."),
    click.option("--no-profile", is_flag=True, help="Use no profile."),
)


def choices_of(given: dict[str, Any]) -> "Choices":
    from moorage.config.loading import Choices

    for first, second in (("profile", "no_profile"), ("repo", "no_repo")):
        if given.get(first) and given.get(second):
            raise click.UsageError(f"--{first} and --no-{first} contradict each other.")
    return Choices(
        keys=keys_of(given),
        arguments=given.get("arguments", ()),
        profile=given.get("profile"),
        use_profile=not given.get("no_profile"),
        use_repo=not given.get("no_repo"),
    )


def keys_of(given: dict[str, Any]) -> "Task":
    """Flags go through the same grammars as files."""
    from moorage.config.model import check_unfiled
    from moorage.config.runs import Task

    keys: dict[str, Any] = {key: given[key] for key in _KEYS if given.get(key) not in (None, ())}
    keys = {key: list(value) if isinstance(value, tuple) else value for key, value in keys.items()}
    keys |= {
        "type": "task",
        "resources": {key: given.get(key) for key in _RESOURCES},
        "spot_policy": _spot_policy(given),
        "retry": _retry(given),
        "repos": _repos(given),
        "creation_policy": "reuse" if given.get("reuse") else None,
    }
    if given.get("dont_destroy"):
        if "idle_duration" in keys:
            raise click.UsageError("--idle-duration and --dont-destroy contradict each other.")
        keys["idle_duration"] = "off"
    return check_unfiled(Task, keys, _flag_of)


def _flag_of(key: str) -> str:
    name = key.removeprefix("resources.")
    name = name if name in _FLAG_OF else name.partition(".")[0]
    return _FLAG_OF.get(name, f"--{name.replace('_', '-')}")


def _spot_policy(given: dict[str, Any]) -> str | None:
    switches = {"spot": "spot", "on_demand": "on-demand", "spot_auto": "auto"}
    chosen = {policy for flag, policy in switches.items() if given.get(flag)} | {given.get("spot_policy")} - {None}
    if len(chosen) > 1:
        raise click.UsageError("Give one of --spot, --on-demand, --spot-auto and --spot-policy.")
    return next(iter(chosen), None)


def _retry(given: dict[str, Any]) -> Any:
    if given.get("retry_duration") is None:
        return given.get("retry")
    if given.get("retry") is False:
        raise click.UsageError("--retry-duration and --no-retry contradict each other.")
    return {"duration": given["retry_duration"]}


def _repos(given: dict[str, Any]) -> list[dict[str, Any]] | None:
    from moorage.config.entries import Repo

    try:
        repo = Repo.long_form(given["repo"]) if given.get("repo") is not None else {}
    except ValueError as error:
        raise InvalidArgument(f"--repo {error}.") from None
    if (given.get("repo_branch") or given.get("repo_hash")) and "url" not in repo:
        raise click.UsageError("--repo-branch and --repo-hash need --repo with a URL.")
    if "local_path" in repo:
        repo["local_path"] = os.path.abspath(os.path.expanduser(repo["local_path"]))
        if not os.path.isdir(repo["local_path"]):
            raise InvalidArgument(f"--repo names {repo['local_path']}, which is not a folder.")
    return [{**repo, "branch": given.get("repo_branch"), "hash": given.get("repo_hash")}] if repo else None
