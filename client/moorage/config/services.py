"""The configuration of a service."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from moorage.config.entries import Name, Port, PortNumber
from moorage.config.model import Conflict, Dropped, Model, Text, refuse_together
from moorage.config.placement import Reference, SpotPolicy
from moorage.config.quantities import OFF, ON, Count, CountRange, Duration, squeezed
from moorage.config.resources import Resources
from moorage.config.runs import GroupName, Positive, Python, Run, matching, unique_names
from moorage.wire.replicas import DEFAULT_SECONDS, OVERRIDES
from moorage.wire.service_rules import HEADER_NAME, MAX_HEADERS, MAX_PROBES, MAX_TEXT

DEFAULT_SERVICE_PORT = 80
_ONE_LEVEL_ONLY = (*OVERRIDES, "spot_policy", "reservation")

_URL_PATH = re.compile(r"/(?>\$\{\{ *env\.\w+ *}}|\S)*")  # a variable's reference may have spaces
UrlPath = Annotated[Text, Field(max_length=MAX_TEXT), matching(_URL_PATH, "must start with `/`, and have no spaces")]
HeaderName = Annotated[str, matching(HEADER_NAME, "is not a header's name")]


class ServicePort(Model):
    """`PORT`, or `PUBLIC:PORT`."""

    container_port: PortNumber
    """The port that the application listens on."""
    local_port: PortNumber = DEFAULT_SERVICE_PORT
    """Only 80, which stands for the ports of the server and of gateways."""

    @classmethod
    def long_form(cls, text: str) -> Any:
        mapping = Port.long_form(text)
        if mapping["local_port"] is None:
            raise ValueError("cannot have `*`. Give the port that the application listens on")
        return {**mapping, "local_port": mapping["local_port"] if ":" in text else DEFAULT_SERVICE_PORT}


class ServedModel(Model):
    """A model's name, or how to talk to it."""

    type: Literal["chat"] = "chat"
    """`chat`."""
    name: Name
    """What callers name it."""
    format: Literal["openai", "tgi"]
    """The API that the application speaks. Moorage serves only `openai`."""
    prefix: UrlPath = "/v1"
    """Where that API is. Only for `openai`."""
    chat_template: Text | None = None
    """Only for `tgi`."""
    eos_token: Text | None = None
    """Only for `tgi`."""

    @classmethod
    def long_form(cls, text: str) -> Any:
        return {"type": "chat", "name": text, "format": "openai"}

    @model_validator(mode="after")
    def _keys_of_its_format(self) -> Self:
        for key in self.model_fields_set & ({"prefix"} if self.format == "tgi" else {"chat_template", "eos_token"}):
            raise Conflict(key, f"is not for `format: {self.format}`")
        return self


class Scaling(Model):
    """How the number of replicas follows the load."""

    metric: Literal["rps", "concurrency"]
    """`rps`, requests a second, or `concurrency`, requests that are under way at once."""
    target: Annotated[float, Field(gt=0)]
    """How much of it one replica should get."""
    window: Duration = DEFAULT_SECONDS["window"]
    """Over how long it is averaged: 30s, 60s, which is the default, or 300s."""
    scale_up_delay: Duration = DEFAULT_SECONDS["scale_up_delay"]
    """The least time from one change to a rise. The default is 5m."""
    scale_down_delay: Duration = DEFAULT_SECONDS["scale_down_delay"]
    """The least time from one change to a fall. The default is 10m."""


class RateKey(Model):
    """What tells callers apart."""

    type: Literal["ip_address", "header"]
    """Their address, or a header."""
    header: HeaderName | None = None
    """That header."""

    @model_validator(mode="after")
    def _header_with_its_type(self) -> Self:
        if (self.type == "header") != bool(self.header):
            raise Conflict("header", "is needed with `type: header`, and only then")
        return self


class RateLimit(Model):
    """A limit on each caller's requests."""

    prefix: UrlPath = "/"
    """The paths that it covers. The longest match wins."""
    key: RateKey | None = None
    """What tells callers apart. The default is their address."""
    rps: float
    """Requests a second: 1/60 at least."""
    burst: Count = 0
    """How many more may come at once."""


class Header(Model):
    """An HTTP header."""

    name: HeaderName
    """Its name."""
    value: Annotated[Text, Field(max_length=MAX_TEXT)]
    """Its value."""


class Probe(Model):
    """A request that tells whether a replica is ready."""

    type: Literal["http"]
    """`http`."""
    url: UrlPath = "/"
    """Its path. The default is `/`."""
    method: (
        Annotated[
            Literal["get", "post", "put", "delete", "patch", "head"],
            BeforeValidator(lambda word: squeezed(word).lower(), json_schema_input_type=str),
        ]
        | None
    ) = None
    """The default is `get`."""
    headers: Annotated[list[Header], Field(max_length=MAX_HEADERS)] = []
    """Its headers."""
    body: Annotated[Text, Field(max_length=MAX_TEXT)] | None = None
    """Its body."""
    timeout: Duration = DEFAULT_SECONDS["timeout"]
    """How long to wait for the answer: 1s to 5m, and 10s by default."""
    interval: Duration = DEFAULT_SECONDS["interval"]
    """The pause between two: 1s at least, and 15s by default."""
    ready_after: Positive = 1
    """How many successes in a row make the replica ready. The default is one."""
    unready_after: Positive | None = None
    """How many failures in a row take it out of rotation. The default is 3."""
    until_ready: bool = False
    """Ends the probing once it is."""

    @model_validator(mode="after")
    def _sensible(self) -> Self:
        if self.body is not None and self.method in ("get", "head"):
            raise Conflict("body", f"cannot be sent with `method: {self.method}`")
        return self


class Router(Model):
    """Makes a group the router in front of the others."""

    type: Literal["smg", "sglang", "dynamo"] = "smg"
    """Which router it is. `sglang` is an older name for `smg`."""


def _check_replicas(replicas: CountRange, scaling: Scaling | None) -> None:
    if replicas.max is None:
        raise Conflict("replicas", "needs an upper end, as in `1..4`")
    if ((replicas.min or 0) < replicas.max) != bool(scaling):
        raise (
            Conflict("scaling", "needs a range of `replicas`, as in `1..4`")
            if scaling
            else Conflict("replicas", "is a range, which needs `scaling`")
        )


class ReplicaGroup(Model):
    """Replicas of one service that are alike. A key from `nodes` to `reservation` goes here or on the service."""

    name: GroupName | None = None
    """The default is its position, from 0."""
    replicas: CountRange
    """How many. `count` means the same."""
    scaling: Scaling | None = None
    """How that follows the load."""
    resources: Resources = Resources()
    """What each needs. The service's `resources` are not inherited."""
    commands: list[Text] = []
    """What each runs."""
    nodes: Positive | None = None
    """As for a service."""
    image: Text | None = None
    """As for a run."""
    python: Python | None = None
    """As for a run."""
    nvcc: bool = False
    """As for a run."""
    docker: bool = False
    """As for a run."""
    privileged: bool = False
    """As for a run."""
    spot_policy: SpotPolicy | None = None
    """As for a run."""
    reservation: Name | None = None
    """As for a run."""
    router: Router | None = None
    """Makes this group the router. Moorage refuses it."""

    ALIASES = {"count": "replicas"}

    @model_validator(mode="after")
    def _sensible(self) -> Self:
        _check_replicas(self.replicas, self.scaling)
        refuse_together(self, "image", ("python", "nvcc", "docker"))
        if self.router and (self.replicas.min, self.replicas.max) != (1, 1):
            raise Conflict("router", "needs exactly one replica")
        return self


Groups = Annotated[list[ReplicaGroup], Field(min_length=1), AfterValidator(unique_names)]


def _gateway(value: Any, info: ValidationInfo) -> "Reference | bool":
    word = str(value).lower()
    return word in ON if word in (*ON, *OFF) else Reference.model_validate(value, context=info.context)


def _https(value: Any) -> Any:
    word = squeezed(value).lower()
    if word not in (*ON, *OFF, "auto"):
        raise ValueError("must be `true`, `false` or `auto`")
    return word if word == "auto" else word in ON


class Service(Run):
    """An application that answers requests until it is stopped."""

    type: Literal["service"]
    """`service`."""
    commands: list[Text] = []
    """Run in order in one shell, until one fails."""
    port: ServicePort
    """The port that the application listens on, unless it takes the one in `$PORT`."""
    gateway: Annotated[Reference | bool, BeforeValidator(_gateway, json_schema_input_type=Reference | bool)] | None = (
        None
    )
    """A gateway, `true` for the default one, or `false` for none."""
    auth: bool = True
    """Callers need a token."""
    https: Annotated[bool | Literal["auto"], BeforeValidator(_https)] = True
    """Whether a gateway that has a certificate serves it over HTTPS. `auto` means the same as `true`."""
    strip_prefix: bool = True
    """Removes `/proxy/services/PROJECT/RUN` from paths."""
    model: ServedModel | None = None
    """The model that it serves."""
    replicas: CountRange | None = None
    """How many copies run. The default is one. A list here means `groups`."""
    scaling: Scaling | None = None
    """How that follows the load."""
    rate_limits: list[RateLimit] = []
    """Limits on each caller's requests."""
    probes: Annotated[list[Probe], Field(max_length=MAX_PROBES)] | None = None
    """What a replica must answer to get requests. By default, a `model` is asked for one token."""
    groups: Groups | None = None
    """Replicas that differ from each other."""
    nodes: Positive = 1
    """How many hosts run one replica together. Only the first gets requests."""
    routing: Literal["least-busy", "prefix"] = "least-busy"
    """With `prefix`, requests to a `model` that share the start of a prompt go to one replica."""
    max_unavailable: Count = 0
    """How many replicas a rollout may stop ahead of their successors, where those find no room."""
    drain_timeout: Duration | None = None
    """How long a replica that is let go may take to finish its requests. The default is 5m."""
    ready_timeout: Duration | None = None
    """How long a replica may run without being ready before it is replaced. The default is 1h."""
    router: Dropped = None
    """Use `router` in one of `groups`."""

    LIST_ALIASES = {"replicas": "groups"}

    @model_validator(mode="after")
    def _sensible(self) -> Self:
        refuse_together(self, "groups", ("replicas", "scaling", "commands"))
        _check_replicas(self.replicas or CountRange(min=1, max=1), self.scaling)
        if any(probe in (self.probes or [])[:index] for index, probe in enumerate(self.probes or ())):
            raise Conflict("probes", "has one probe twice")
        for group in self.groups or ():
            for key in group.model_fields_set & self.model_fields_set & set(_ONE_LEVEL_ONLY):
                raise Conflict(key, "is set both on the service and on a group. Keep one")
            if not (group.commands or group.image or self.image):
                raise Conflict("groups", "needs `commands` or `image` in each group")
        if sum(bool(group.router) for group in self.groups or ()) > 1:
            raise Conflict("groups", "may have one `router` at most")
        return self
