"""A file as the specs to submit: flags over the file, and the file over its profile."""

import logging
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from moorage.api.instances.v1.spec_pb2 import FleetSpec
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.proxy.v1.gateways_pb2 import GatewaySpec
from moorage.api.volumes.v1.volumes_pb2 import VolumeSpec
from moorage.config import initialized
from moorage.config.advice import advice_on
from moorage.config.entries import Repo
from moorage.config.infrastructure import Fleet, Gateway, Volume
from moorage.config.interpolation import uses_in
from moorage.config.placement import Placement, Profiles, Retry
from moorage.config.problems import ConfigError, Problem, quoted
from moorage.config.profiles import FoundProfile, find_profile
from moorage.config.reader import Document, Reading, read
from moorage.config.runs import DevEnvironment, Task
from moorage.config.services import Service
from moorage.config.support import refusals_of
from moorage.config.to_fleet import fleet_problems, fleet_spec, key_problems
from moorage.config.to_gateway import gateway_problems, gateway_spec
from moorage.config.to_spec import run_spec
from moorage.config.to_volume import volume_problems, volume_spec
from moorage.config.unsent import unsent_files
from moorage.errors import InvalidArgument
from moorage.wire.job_paths import WORKFLOW

log = logging.getLogger(__name__)

Spec = RunSpec | FleetSpec | VolumeSpec | GatewaySpec
Runnable = Task | Service | DevEnvironment
DEFAULT_FILES = (".moorage.yml", ".moorage.yaml", ".dstack.yml", ".dstack.yaml")


@dataclass(frozen=True)
class Choices:
    """What a command line adds to a file."""

    keys: Task = field(default_factory=lambda: Task(type="task"))
    """Those that are set win over the file's. Local paths in them must be absolute."""
    arguments: Sequence[str] = ()
    """For `${{ run.args }}`."""
    profile: str | None = None
    use_profile: bool = True
    use_repo: bool = True
    look_for_unsent: bool = True
    variables: Mapping[str, str] = field(default_factory=lambda: os.environ)
    """The user's shell."""


def default_file(folder: Path) -> Path:
    for name in DEFAULT_FILES:
        if os.path.exists(folder / name):
            return folder / name
    raise InvalidArgument(f"There is no .moorage.yml or .dstack.yml in {folder.absolute()}. Name a file with -f.")


def load(
    path: str | os.PathLike[str], choices: Choices | None = None, warn: Callable[[str], None] = log.warning
) -> list[Spec]:
    """One spec for each of the file's documents. Raises ConfigError with all that is wrong or refused."""
    return specs_of(read(path), Path(path).absolute().parent, choices or Choices(), warn)


def specs_of(reading: Reading, folder: Path, choices: Choices, warn: Callable[[str], None]) -> list[Spec]:
    for warning in reading.warnings:
        warn(warning.in_file(reading.file, "warning: "))
    for _, phrase in advice_on(choices.keys):
        warn(f"warning: --gpu {phrase}.")
    runs = [found.model for found in reading.documents if isinstance(found.model, Runnable)]
    for_sweep = all(isinstance(run, Task) and run.is_sweep for run in runs)
    for path, phrase in (
        *((use.path, use.problem) for use in uses_in(choices.keys, for_sweep=for_sweep) if use.problem),
        *refusals_of(choices.keys),
    ):
        raise InvalidArgument(f"The flag for `{path[0]}` {phrase}.")
    problems = [*reading.errors]
    for found in reading.documents:
        problems += _unrunnable(found, folder, choices)
    if problems:
        raise ConfigError(reading.file, problems)
    for phrase in _variable_problems(choices.keys.env, choices.variables):
        raise InvalidArgument(f"--env {phrase}.")
    _check_as_a_whole(reading, choices)
    has_runs = bool(runs)
    profile = find_profile(choices.profile, folder) if choices.use_profile and has_runs else None
    specs: list[Spec] = []
    for found in reading.documents:
        if isinstance(fleet := found.model, Fleet):
            flags = {} if has_runs else {"name": choices.keys.name or fleet.name, "env": fleet.env | choices.keys.env}
            specs.append(fleet_spec(fleet.model_copy(update=flags), folder, choices.variables))
            continue
        if isinstance(found.model, Volume | Gateway):
            named = found.model.model_copy(update={"name": (not has_runs and choices.keys.name) or found.model.name})
            specs.append(volume_spec(named) if isinstance(named, Volume) else gateway_spec(named, folder))
            continue
        assert isinstance(found.model, Runnable)
        task = _with_repo(_layered(found.model, choices.keys, profile, warn), folder, choices)
        specs.append(spec := run_spec(task, folder, partial(_value_of, choices)))
        for warning in _unsent_warnings(found, spec, folder) if choices.look_for_unsent else ():
            warn(warning.in_file(reading.file, "warning: "))
    return specs


def foresee(reading: Reading, folder: Path) -> list[Problem]:
    """What applying a valid file would refuse or warn of."""
    problems = []
    for found in reading.documents:
        model = found.model
        if isinstance(model, Profiles):
            for index, profile in enumerate(model.profiles):
                problems += found.problems((("profiles", index, *path), text) for path, text in refusals_of(profile))
        else:
            problems += found.problems(refusals_of(model))
        if isinstance(model, Fleet):
            problems += found.problems(fleet_problems(model))
        elif isinstance(model, Volume):
            problems += found.problems(volume_problems(model))
        elif isinstance(model, Gateway):
            problems += found.problems(gateway_problems(model, folder))
        elif isinstance(model, Runnable):
            spec = run_spec(_with_repo(model, folder, Choices()), folder, lambda variable: "")
            problems += _unsent_warnings(found, spec, folder)
            try:
                _layered(model, Choices().keys, find_profile(None, folder), lambda warning: None)
            except ConfigError as error:
                problems += [
                    Problem(found.root.line, "", f"its profile would stop it: {line}")
                    for line in str(error).splitlines()
                ]
    return problems


def _unsent_warnings(found: Document, spec: RunSpec, folder: Path) -> list[Problem]:
    unsent = unsent_files(spec, [folder, Path.cwd()])
    model, keys = found.model, [("commands", index) for index in range(len(spec.commands))]
    if isinstance(model, DevEnvironment):
        keys = [(key, index) for key in ("setup", "init") for index in range(len(getattr(model, key)))]
    return found.problems(
        (keys[index], f"names {quoted(word)}, which is on this machine and will not be sent. {advice}")
        for index, word, advice in unsent
    )


def _unrunnable(found: Document, folder: Path, choices: Choices) -> list[Problem]:
    if not hasattr(found.model, "type"):
        what = "profiles" if isinstance(found.model, Profiles) else "a server's settings"
        return [Problem(found.root.line, "type", f"has no `type`. It holds {what}, which are not applied.")]
    env = {name: value for name, value in getattr(found.model, "env", {}).items() if name not in choices.keys.env}
    unset = _variable_problems(env, choices.variables) if isinstance(found.model, Runnable | Fleet) else []
    findings = [*refusals_of(found.model), *((("env",), phrase) for phrase in unset)]
    if isinstance(found.model, Fleet):
        findings += [*fleet_problems(found.model), *key_problems(found.model, folder)]
    elif isinstance(found.model, Volume) and not findings:
        findings += volume_problems(found.model)
    elif isinstance(found.model, Gateway):
        findings += gateway_problems(found.model, folder)
    return found.problems(findings)


def _check_as_a_whole(reading: Reading, choices: Choices) -> None:
    uses = (use for found in reading.documents for use in uses_in(found.model))
    if choices.arguments and not any(use.variable == "run.args" for use in uses):
        word = quoted(choices.arguments[0])
        raise InvalidArgument(
            f"{word} is not a flag of this command, and {reading.file} has no `${{{{ run.args }}}}` to take it."
        )
    seen, has_runs = set(), any(isinstance(found.model, Runnable) for found in reading.documents)
    for found in reading.documents:
        kind = "runs" if isinstance(found.model, Runnable) else f"{type(found.model).__name__.lower()}s"
        name = ((kind == "runs" or not has_runs) and choices.keys.name) or getattr(found.model, "name", None)
        if name and (kind, name) in seen:
            raise ConfigError(
                reading.file, found.problems([(("name",), f"would be {quoted(name)} for two of its {kind}")])
            )
        seen.add((kind, name))


def _layered(task: Runnable, flags: Task, profile: FoundProfile | None, warn: Callable[[str], None]) -> Runnable:
    if profile:
        keys = profile.profile.model_fields_set & Placement.model_fields.keys() - task.model_fields_set
        _check_profile(profile, task.type, keys - flags.model_fields_set, warn)
        task = task.model_copy(update={key: getattr(profile.profile, key) for key in keys})
    changes = {key: getattr(flags, key) for key in flags.model_fields_set}
    changes["env"] = task.env | flags.env
    changes["resources"] = _merged(task.resources, flags.resources)
    if not isinstance(task, Service):
        changes["ports"] = list({port.container_port: port for port in (*task.ports, *flags.ports)}.values())
    elif flags.ports:
        raise InvalidArgument("--port is not for a service. `moorage attach -p` forwards a replica's ports.")
    if isinstance(task.retry, Retry) and isinstance(flags.retry, Retry):
        changes["retry"] = _merged(task.retry, flags.retry)
    return task.model_copy(update=changes)


def _merged(base: Any, over: Any) -> Any:
    return base.model_copy(update={key: getattr(over, key) for key in over.model_fields_set})


def _check_profile(found: FoundProfile, run_type: str, keys: set[str], warn: Callable[[str], None]) -> None:
    """Only what the run takes from it counts."""
    reading, place = found.reading, ("profiles", found.position)
    for warning in reading.warnings:
        if warning.key.startswith(f"profiles[{found.position}]"):
            warn(warning.in_file(reading.file, "warning: "))
    refusals = [
        ((*place, *path), f"{phrase}, or add --no-profile")
        for path, phrase in refusals_of(found.profile, run_type)
        if path[0] in keys
    ]
    if refusals:
        raise ConfigError(reading.file, reading.documents[0].problems(refusals))


def _with_repo(task: Runnable, folder: Path, choices: Choices) -> Runnable:
    """A repository that the file does not name goes where older files expect it."""
    if not choices.use_repo:
        return task.model_copy(update={"repos": []})
    repo: Repo | None = next(iter(choices.keys.repos), None)
    if not task.repos:
        repo = initialized.repo_for(folder)
    if repo is None or "path" in repo.model_fields_set:
        return task
    placed = repo.model_copy(update={"path": WORKFLOW})
    return task.model_copy(update={"repos": [placed], "working_dir": task.working_dir or WORKFLOW})


def _variable_problems(env: Mapping[str, str | None], variables: Mapping[str, str]) -> list[str]:
    wanted = [name for name, value in env.items() if value is None]
    return [
        f"takes {quoted(name)} from your shell, where it is not {'UTF-8' if name in variables else 'set'}"
        for name in wanted
        if name not in variables or re.search("[\ud800-\udfff]", variables[name])
    ]


def _value_of(choices: Choices, variable: str) -> str:
    return shlex.join(choices.arguments) if variable == "run.args" else choices.variables[variable.removeprefix("env.")]
