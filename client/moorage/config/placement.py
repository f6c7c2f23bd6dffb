"""The keys that say where and how long a run may be, which a profile can hold too."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from moorage.config.entries import Name
from moorage.config.model import Conflict, Dropped, Model, closest
from moorage.config.problems import quoted
from moorage.config.quantities import OFF, ON, Count, Duration, IdleLimit, Limit
from moorage.wire.backends import BACKENDS, backend_named
from moorage.wire.queue_rules import MAX_CRON_LINE, MAX_CRON_LINES
from moorage.wire.renting import tag_problem

SHORTEST_WINDOW = 300
LONGEST_WINDOW = 86400

_CRON_NAMES = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}


def _backend(name: str) -> str:
    if backend_named(name) not in BACKENDS:
        guess = closest(name, BACKENDS)
        hint = f"Did you mean `{guess}`?" if guess else f"There are {', '.join(BACKENDS)}"
        raise ValueError(f"has {quoted(name)}, which is not a backend. {hint}")
    return backend_named(name)


def _tags(tags: dict[str, str]) -> dict[str, str]:
    if problem := tag_problem(tags):
        raise ValueError(problem)
    return tags


def _cron(text: str) -> str:
    text = _CRON_NAMES.get(text, text)
    try:
        if len(text.split()) != 5 or len(text) > MAX_CRON_LINE:
            raise CronSimError("It needs five fields")
        CronSim(text, datetime(2000, 1, 1, tzinfo=UTC))
    except CronSimError as error:
        raise ValueError(f"has {quoted(text)}, which is not a cron line such as `0 9 * * mon-fri`. {error}") from None
    return text


BackendName = Annotated[str, AfterValidator(_backend), Field(examples=list(BACKENDS))]
Tags = Annotated[dict[str, str], AfterValidator(_tags)]
SpotPolicy = Literal["spot", "on-demand", "auto"]


class Retry(Model):
    """`true`, `false`, or when and for how long to try again."""

    on_events: Annotated[list[Literal["no-capacity", "interruption", "error"]], Field(min_length=1)] | None = None
    """What is retried. The default is everything."""
    duration: Duration | None = None
    """For how long after the first failure. The default is an hour."""


def _retry(value: Any, info: ValidationInfo) -> "Retry | Literal[False]":
    word = str(value).lower()
    if word not in OFF and not isinstance(value, dict | Retry) and word not in ON:
        raise ValueError("must be `true`, `false`, or a mapping with `on_events` and `duration`")
    return False if word in OFF else Retry.model_validate({} if word in ON else value, context=info.context)


class UtilizationPolicy(Model):
    """Ends a job when one of its GPUs has stayed idle."""

    min_gpu_utilization: Annotated[int, Field(ge=0, le=100)]
    """In percent."""
    time_window: Duration
    """For how long it must have stayed below that: from 5m up to the server's `keep_samples`, which is 1h."""

    @model_validator(mode="after")
    def _long_enough(self) -> Self:
        if not SHORTEST_WINDOW <= self.time_window <= LONGEST_WINDOW:
            raise Conflict(
                "time_window", "must be at least 5m, and at most the server's `keep_samples`, which is 1h by default"
            )
        return self


class Schedule(Model):
    """When a run starts, again and again."""

    cron: Annotated[
        list[Annotated[str, AfterValidator(_cron)]],
        Field(min_length=1, max_length=MAX_CRON_LINES),
        BeforeValidator(
            lambda value: [value] if isinstance(value, str) else value, json_schema_input_type=str | list[str]
        ),
    ]
    """One cron line or several, in UTC. Weekday 0 is Sunday."""

    @model_validator(mode="before")
    @classmethod
    def _has_its_key(cls, value: Any) -> Any:
        if isinstance(value, str):
            raise ValueError(f'needs the key `cron` below it, as in `schedule: {{cron: "{value[:MAX_CRON_LINE]}"}}`')
        return value


class Reference(Model):
    """`NAME` or `PROJECT/NAME`."""

    project: Name | None = None
    """The project that owns it. The default is the run's."""
    name: Name
    """Its name."""

    @classmethod
    def long_form(cls, text: str) -> Any:
        project, slash, name = text.rpartition("/")
        if not name or (slash and not project) or "/" in project:
            raise ValueError(f"has {quoted(text)}, which is not `NAME` or `PROJECT/NAME`")
        return {"project": project or None, "name": name}


class InstanceChoice(Model):
    """An instance's name, or one of `name`, `hostname`, and `fleet` with `instance`."""

    name: Name | None = None
    """Its name."""
    hostname: Name | None = None
    """Its host name or address."""
    fleet: Name | None = None
    """Its fleet."""
    instance: Count | None = None
    """Its number in that fleet."""

    @classmethod
    def long_form(cls, text: str) -> Any:
        return {"name": text}

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.model_fields_set not in ({"name"}, {"hostname"}, {"fleet", "instance"}):
            raise ValueError("needs `name`, or `hostname`, or both `fleet` and `instance`")
        return self


class BackendOptions(Model):
    """Settings for one backend's offers."""

    type: Literal["vastai"]
    """The backend."""
    offer_order: Literal["score", "price"] = "score"
    """How its offers are ranked."""
    min_reliability: Annotated[float, Field(ge=0, le=1)] = 0.9
    """The least reliability of a host."""
    min_score: float | None = None
    """The least score of a host."""


class Renting(Model):
    """What runs and fleets share."""

    backends: list[BackendName] = []
    """The backends that may be used. The server's own machine is `local`."""
    regions: list[Name] = []
    """The regions that may be used."""
    availability_zones: list[Name] = []
    """The zones that may be used."""
    instance_types: list[Name] = []
    """The types of machine that may be used."""
    reservation: Name | None = None
    """A capacity reservation to use."""
    spot_policy: SpotPolicy | None = None
    """`on-demand`, which is the default, `spot`, or `auto` for either."""
    max_price: Annotated[float, Field(gt=0)] | None = None
    """The most that a machine may cost, in dollars an hour."""
    retry: Annotated[Retry | Literal[False], BeforeValidator(_retry, json_schema_input_type=Retry | bool)] = False
    """Whether a failure is followed by another try."""
    idle_duration: IdleLimit = None
    """How long a machine that is rented for it may stay idle, or `off`. The default is 5m, and for a fleet 3d."""
    tags: Tags = {}
    """Tags for rented machines."""
    backend_options: list[BackendOptions] = []
    """Settings for single backends."""
    termination_policy: Dropped = None
    """Use `idle_duration`."""
    termination_idle_time: Dropped = None
    """Use `idle_duration`."""


class Placement(Renting):
    """What runs and profiles share."""

    max_duration: Limit = None
    """How long an attempt may run. `off` or 0 means without limit."""
    stop_duration: Limit = None
    """How long to wait before volumes are detached by force, or `off`. The default is 5m."""
    creation_policy: Literal["reuse", "reuse-or-create"] = "reuse-or-create"
    """`reuse` keeps the run to existing hosts: it queues, and nothing is rented for it."""
    utilization_policy: UtilizationPolicy | None = None
    """Ends a job whose GPUs are idle."""
    startup_order: Literal["any", "master-first", "workers-first"] = "any"
    """The order in which the nodes of a run start."""
    stop_criteria: Literal["all-done", "master-done"] = "all-done"
    """Whether a run is done with all of its nodes, or with the first."""
    schedule: Schedule | None = None
    """Starts the run at set times, until it is stopped. Not for a service or a sweep."""
    fleets: list[Reference] = []
    """The fleets that may be used."""
    instances: Annotated[list[InstanceChoice], Field(min_length=1)] | None = None
    """The only instances that may be used."""
    pool_name: Dropped = None
    """Use `fleets`."""
    instance_name: Dropped = None
    """Use `instances`."""
    retry_policy: Dropped = None
    """Use `retry`."""


class Profile(Placement):
    """Defaults for runs."""

    name: Name
    """What `--profile` calls it."""
    default: bool = False
    """It applies when no profile is named."""


class Profiles(Model):
    """A `profiles.yml`."""

    profiles: list[Profile] = []
    """The profiles."""
