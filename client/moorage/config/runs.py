"""What all runs share, and the configurations of tasks and dev environments."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from moorage.config.batch import Dependencies, Matrix, MemberCount
from moorage.config.entries import Environment, FileMapping, Mount, Port, RegistryAuth, Repo
from moorage.config.model import Conflict, Dropped, Model, Text, refuse_together
from moorage.config.placement import Placement
from moorage.config.quantities import MAX_COUNT, Duration, Limit
from moorage.config.resources import Resources
from moorage.wire.service_rules import GROUP_NAME, GROUP_NAME_RULE
from moorage.wire.spec_rules import MAX_PRIORITY, NAME, NAME_RULE, PYTHONS, STOP_SIGNALS


def matching(pattern: re.Pattern[str], rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not pattern.fullmatch(text):
            raise ValueError(rule)
        return text

    return AfterValidator(check)


def _without_dollar_sign(amount: Any) -> Any:
    return amount.removeprefix("$") if isinstance(amount, str) else amount


def _signal(name: Any) -> Any:
    return f"SIG{name.upper().removeprefix('SIG')}" if isinstance(name, str) else name


def _python(version: str) -> str:
    version = "3.10" if version == "3.1" else version  # as a tool that rewrites YAML leaves it
    if version not in PYTHONS:
        raise ValueError(f"must be one of {', '.join(PYTHONS)}")
    return version


ResourceName = Annotated[str, matching(NAME, NAME_RULE)]
GroupName = Annotated[str, matching(GROUP_NAME, GROUP_NAME_RULE)]
Python = Annotated[str, AfterValidator(_python), Field(examples=list(PYTHONS))]
Positive = Annotated[int, Field(ge=1, le=MAX_COUNT)]


def unique_names(groups: list[Any]) -> list[Any]:
    names = [group.name or str(index) for index, group in enumerate(groups)]
    if len(set(names)) < len(names):
        raise ValueError("has two groups of one name")
    return groups


class Run(Placement):
    """What tasks, services and dev environments share."""

    name: ResourceName | None = None
    """The run's name. The default is a generated one."""
    env: Environment = {}
    """Environment variables. A name without a value takes it from your shell, and is kept secret."""
    image: Text | None = None
    """The container image. Without one, the job gets bash and a Python environment."""
    python: Python | None = None
    """The Python version of that environment."""
    nvcc: bool = False
    """The job needs the CUDA compiler."""
    docker: bool = False
    """The job gets a Docker daemon of its own."""
    shell: Text | None = None
    """`sh`, `bash` or an absolute path. The default is `sh` with `image`, and `bash` without."""
    working_dir: Text | None = None
    """Where commands start. A relative path is under `/workflow`."""
    entrypoint: Text | None = None
    """Replaces the image's entrypoint. `commands` are then its arguments."""
    user: Text | None = None
    """`USER` or `USER:GROUP` in the container, by name or id."""
    privileged: bool = False
    """Runs the container privileged."""
    registry_auth: RegistryAuth | None = None
    """Credentials for pulling `image`."""
    resources: Resources = Resources()
    """What each job needs of its host."""
    priority: Annotated[int, Field(ge=0, le=MAX_PRIORITY)] = 0
    """0 to 100. Higher starts first."""
    preemptible: bool = False
    """It yields to a higher priority, with `stop_signal` and `stop_grace`, and then waits for its turn again."""
    depends_on: Dependencies = []
    """The runs that must end first: one, or a list."""
    max_cost: Annotated[float, Field(gt=0), BeforeValidator(_without_dollar_sign)] | None = None
    """Stops it once its attempts together have cost this many dollars."""
    stop_signal: Annotated[str, BeforeValidator(_signal), Field(examples=list(STOP_SIGNALS))] | None = None
    """The signal that asks the job to end. The default is `SIGINT`."""
    stop_grace: Duration | None = None
    """How long after `stop_signal` the job is killed: 10 s by default, an hour at most."""
    files: list[FileMapping] = []
    """Your files and folders that the job gets."""
    repos: list[Repo] = []
    """The repository that the job gets. One at most."""
    single_branch: bool | None = None
    """Whether the clone of a repository's `url` has one branch only. The default is true."""
    volumes: list[Mount] = []
    """Volumes and host folders that the job mounts."""
    dstack: bool = False
    """Gives the job dstack's own API."""
    home_dir: Dropped = None
    """`~` is the home of the job's user."""
    setup: Dropped = None
    """Use `commands`."""

    @model_validator(mode="after")
    def _one_source_of_software(self) -> Self:
        refuse_together(self, "docker", ("image", "python", "nvcc"), ", which brings its own image")
        return self


class NodeGroup(Model):
    """Nodes of one run that are alike."""

    name: GroupName | None = None
    """The default is its position, from 0."""
    nodes: Positive = 1
    """How many."""
    resources: Resources = Resources()
    """What each needs. The run's `resources` are not inherited."""
    commands: list[Text] = []
    """What each runs."""
    ports: list[Port] = []
    """Ports that its jobs listen on."""


class Task(Run):
    """Commands that run to an end."""

    type: Literal["task"]
    """`task`."""
    commands: list[Text] = []
    """Run in order in one shell, until one fails."""
    ports: list[Port] = []
    """Ports that the job listens on."""
    nodes: Positive = 1
    """How many hosts run it together."""
    groups: Annotated[list[NodeGroup], Field(min_length=1), AfterValidator(unique_names)] | None = None
    """Nodes that differ from each other."""
    matrix: Matrix | None = None
    """Makes it a sweep, with a member for each combination of these lists' values, as `${{ matrix.NAME }}`."""
    array: MemberCount | None = None
    """Makes it a sweep of this many members, which differ in `${{ matrix.index }}`, from 0."""
    max_parallel: Positive | None = None
    """How many members of the sweep may be queued or running at once. The default is any number."""

    @property
    def is_sweep(self) -> bool:
        return bool(self.matrix or self.array)

    @model_validator(mode="after")
    def _one_kind_of_sweep(self) -> Self:
        refuse_together(self, "matrix", ("array",))
        if self.max_parallel and not self.is_sweep:
            raise Conflict("max_parallel", "needs `matrix` or `array`")
        return self

    @model_validator(mode="after")
    def _groups_or_not(self) -> Self:
        refuse_together(self, "groups", ("nodes", "commands", "ports", "entrypoint"))
        if self.groups and not (self.image or all(group.commands for group in self.groups)):
            raise Conflict("groups", "needs `commands` in each group, unless `image` is set")
        return self


class DevEnvironment(Run):
    """A machine to work on through an editor or SSH."""

    type: Literal["dev-environment"]
    """`dev-environment`."""
    ide: Literal["vscode", "cursor", "windsurf", "zed"] | None = None
    """The editor. Without one, there is only SSH."""
    version: Text | None = None
    """The editor's version."""
    init: list[Text] = []
    """Commands that run at the start."""
    setup: list[Text] = []
    """Commands that run before `init`."""
    inactivity_duration: Limit = None
    """Stops it after this long without a connection, or `off`."""
    ports: list[Port] = []
    """Ports that the job listens on."""

    @model_validator(mode="after")
    def _fits_an_editor(self) -> Self:
        if self.entrypoint:
            raise Conflict("entrypoint", "is not for a dev environment. Use `init`")
        if self.version and not self.ide:
            raise Conflict("version", "needs `ide`")
        if self.inactivity_duration != "off":
            refuse_together(self, "inactivity_duration", ("dstack",))
        return self
