"""The server's config.yml: Moorage's own settings, and dstack's keys."""

import base64
import binascii
import ipaddress
import os
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, model_validator

from moorage.config.backend import Backend
from moorage.config.entries import Name
from moorage.config.model import Conflict, Model, Text
from moorage.config.quantities import Duration, Size, parse_duration
from moorage.wire.fleet_rules import MAX_BLOCKS, MAX_PRICE

SQLITE = "sqlite"
AES_KEY_SIZE = 32

_POSTGRES_URL = re.compile(r"postgres(?:ql)?(?:\+psycopg)?://((?:[^@]*@)?(?:\[[^]]+]|[^:/@]*)(?::[0-9]+)?(?:[/?].*)?)")
_ADDRESS = re.compile(r"([A-Za-z0-9][A-Za-z0-9._-]{0,252}|\[[0-9A-Fa-f:]+])(?::([0-9]{1,5}))?")


def _database(url: str) -> str:
    match = _POSTGRES_URL.fullmatch(url)
    if url != SQLITE and not match:
        raise ValueError("must be `sqlite`, or a URL such as `postgresql://user:password@host:5432/database`")
    return f"postgresql://{match[1]}" if match else url


def _listening_address(text: str) -> str:
    try:
        return str(ipaddress.ip_address("127.0.0.1" if text == "localhost" else text))
    except ValueError:
        raise ValueError("must be one of this machine's IP addresses, or `0.0.0.0` for all") from None


def _network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text.strip(), strict=False))
    except ValueError:
        raise ValueError("must be an IP address, or a network such as `10.0.0.0/8`") from None


def _distinct(names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise ValueError("has one name twice")
    return names


def _listed(value: Any) -> Any:
    """A variable can hold a list only as text."""
    return value.split(",") if isinstance(value, str) else value


def _public_address(text: str) -> str:
    match = _ADDRESS.fullmatch(text)
    if text and not (match and 0 < int(match[2] or 1) < 1 << 16):
        raise ValueError("must be `HOST` or `HOST:PORT`, with an IPv6 address in brackets")
    return text


def _https_url(text: str) -> str:
    if not re.fullmatch(r"https://[^\s/]+\S*", text):
        raise ValueError("must be a URL that starts with `https://`")
    return text


def _blob_place(text: str) -> str:
    if "://" in text and not re.fullmatch(r"s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/[\w./-]*)?", text, re.ASCII):
        raise ValueError("must be a folder, or `s3://BUCKET` or `s3://BUCKET/PREFIX`")
    return text


def _collector_url(text: str) -> str:
    if text and not re.fullmatch(rf"https?://{_ADDRESS.pattern}/?", text):
        raise ValueError("must be `http://HOST:PORT` or `https://HOST:PORT`")
    return text


def _between(least: str, most: str) -> AfterValidator:
    def check(seconds: float) -> float:
        if not parse_duration(least) <= seconds <= parse_duration(most):
            raise ValueError(f"must be from {least} to {most}")
        return seconds

    return AfterValidator(check)


def _with_unit(value: Any) -> Any:
    if not re.search("[A-Za-z]", str(value)):
        raise ValueError("needs a unit, as in `30d`")
    return value


# Whoever leaves the unit out seldom means seconds, and what is deleted does not come back.
Age = Annotated[Duration, BeforeValidator(_with_unit), PlainSerializer(lambda seconds: f"{seconds}s")]


def _aes_key(text: str) -> str:
    try:
        size = len(base64.b64decode(text, validate=True))
    except (binascii.Error, ValueError):
        size = 0
    if size != AES_KEY_SIZE:
        raise ValueError("must be 32 bytes in base64")
    return text


class Project(Model):
    """A project's backends."""

    name: Name
    """The project."""
    backends: list[Backend] = []
    """Its searches for offers cover these, and it rents from those with `creds`."""

    @model_validator(mode="after")
    def _each_once(self) -> Self:
        if len({backend.type for backend in self.backends}) < len(self.backends):
            raise Conflict("backends", "has one `type` twice")
        return self


class EncryptionKey(Model):
    """A key of dstack's for secrets at rest."""

    type: Literal["aes", "identity"]
    """Its kind."""
    name: Name | None = None
    """Its name."""
    secret: Annotated[str, AfterValidator(_aes_key)] | None = None
    """32 bytes in base64."""


class Encryption(Model):
    """dstack's keys for secrets at rest."""

    keys: list[EncryptionKey] = []
    """The first encrypts, and all decrypt."""


class Permissions(Model):
    """What users who are not admins may do."""

    allow_non_admins_create_projects: bool = True
    """Whether any person may make projects, which is the default, or only global admins."""
    allow_non_admins_manage_ssh_fleets: bool = True
    """Whether any member may change fleets of your own hosts, which is the default, or only a project's admins."""
    allow_managers_manage_secrets: bool = False
    """Whether a project's managers may change its secrets. By default only its admins may."""


class Settings(Model):
    """The server's `config.yml`."""

    port: Annotated[int, Field(ge=1, le=65534)] = 3700
    """The API's port. Services are on the next. The default is 3700."""
    host: Annotated[str, AfterValidator(_listening_address)] = "127.0.0.1"
    """The IP address to listen on, or `0.0.0.0` for all. The default is `127.0.0.1`."""
    address: Annotated[str, AfterValidator(_public_address)] = ""
    """Where hosts and users reach the server, as `HOST` or `HOST:PORT`. The default is `host`, or with `0.0.0.0` this
    machine's name."""
    tls: bool | None = None
    """Whether the API has TLS. By default it has with `tls_certificate`, `address`, or a `host` beyond loopback."""
    tls_certificate: Text = ""
    """A PEM file with the certificate that users see, and its chain. The default is one from the server's own CA."""
    tls_key: Text = ""
    """The PEM file with that certificate's key."""
    local: bool | None = None
    """Whether this machine runs jobs. By default it does, unless there is an `address` or a `host` beyond loopback."""
    database: Annotated[str, AfterValidator(_database)] = Field(SQLITE, repr=False)
    """`sqlite`, which is the default, or a PostgreSQL URL."""
    blobs: Annotated[Text, AfterValidator(_blob_place)] = ""
    """Where logs and uploads are kept: a folder, or `s3://BUCKET/PREFIX`. The default is `blobs` in the home."""
    s3_endpoint: Annotated[Text, AfterValidator(_collector_url)] = ""
    """The S3-compatible server of that bucket, as in `https://s3.example.com`. The default is AWS."""
    mutual_tls: bool = False
    """Encrypts the calls between services that `moorage serve` runs, and refuses callers without a certificate."""
    max_calls: Annotated[int, Field(ge=1, le=100_000)] = 256
    """How many calls of users one replica of a service works on at once. It refuses more. The default is 256."""
    shutdown_delay: Annotated[Duration, Field(le=300)] = 0
    """How long `moorage serve` goes on answering after SIGTERM, while callers turn to other replicas. The default is
    0s."""
    split: bool = False
    """Gives each service a process of its own."""
    local_blocks: Annotated[int, Field(ge=0, le=MAX_BLOCKS)] = 0
    """How many jobs this machine holds at once, up to 4,096. The default, 0, means one for each GPU, or else one for
    each core and at least four."""
    local_price: Annotated[float, Field(ge=0, le=MAX_PRICE)] = 0
    """What this machine costs, in dollars an hour, for `moorage cost`."""
    docker_host: Text = Field(default_factory=lambda: os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock")
    """This machine's Docker Engine. The default is `$DOCKER_HOST`, or else `unix:///var/run/docker.sock`."""
    default_image: Text = "dstackai/base:0.16-base-ubuntu24.04"
    """The image of a job that needs a container and names none. It must have bash and uv. The default is
    `dstackai/base:0.16-base-ubuntu24.04`."""
    default_nvcc_image: Text = "dstackai/base:0.16-devel-ubuntu24.04"
    """The same for a job with `nvcc`. The default has `devel` in place of the second `base`."""
    default_docker_image: Text = "dstackai/dind"
    """The image of a job with `docker`. It must have bash, and `start-dockerd` or `dockerd`. The default is
    `dstackai/dind`."""
    max_upload_size: Annotated[Size, Field(gt=0)] = 1
    """The largest entry of `files` or `repos`. The default is 1GB."""
    log_quota: Annotated[Size, Field(gt=0, le=1 << 20)] = 1
    """How much output is kept of one attempt. The default is 1GB."""
    start_timeout: Annotated[Duration, Field(gt=0)] = 1800
    """How long a host may take to fetch a job's image, files and Python. The default is 30m."""
    heartbeat_interval: Annotated[Duration, Field(ge=0.1)] = 5
    """How often agents report. A host that misses four takes no new job. The default is 5s."""
    silence_limit: Annotated[Duration, Field(ge=1)] = 600
    """How long a host may be silent, while the server listens, before its jobs fail. The default is 10m."""
    max_offers_tried: Annotated[int, Field(ge=1, le=1000)] = 25
    """How many offers are tried for a run or a fleet before it is said to have no capacity. The default is 25."""
    provisioning_timeout: Annotated[Duration, Field(ge=1)] | None = None
    """How long a rented machine may take until its agent reports. The default depends on its type: 10m for most."""
    shutdown_after: Annotated[Duration, Field(ge=1)] = 1800
    """A machine that is rented from now on shuts down once it has no job and has not heard the server for this long.
    The default is 30m."""
    sweep_interval: Annotated[Duration, Field(ge=1)] = 600
    """How often the clouds are compared with the records. The default is 10m."""
    cloud_lag: Annotated[Duration, Field(ge=1)] = 120
    """How long a cloud may take to list what it has made. Until then, not being listed proves nothing. The default is
    2m."""
    max_body_size: Annotated[Size, Field(gt=0, le=1024)] = 1 / 16
    """The largest body of a request to a service. The default is 64MB."""
    request_idle_timeout: Annotated[Duration, Field(ge=1, le=7 * 86400)] = 300
    """A request to a service ends once no byte has moved for this long. The default is 5m."""
    request_close_timeout: Annotated[Duration, _between("1s", "1h")] = 10
    """How long a closing connection to a service waits for its caller to take more, from 1s to 1h. The default is
    10s."""
    wake_timeout: Annotated[Duration, Field(ge=1, le=86400)] = 600
    """How long a request waits for a service's first ready replica. The default is 10m."""
    wake_queue: Annotated[int, Field(ge=1, le=100_000)] = 1000
    """How many requests may wait so for one service. The default is 1,000."""
    gateway_http_port: Annotated[int, Field(ge=1, le=65535)] = 80
    """Where gateways listen for HTTP. The default is 80."""
    gateway_https_port: Annotated[int, Field(ge=1, le=65535)] = 443
    """The same for HTTPS. The default is 443."""
    acme_directory: Annotated[Text, AfterValidator(_https_url)] = "https://acme-v02.api.letsencrypt.org/directory"
    """Where gateways get certificates. The default is Let's Encrypt's."""
    acme_ca: Text = ""
    """A PEM file with the CA of that directory's own HTTPS, if it is not a public one."""
    sample_interval: Annotated[Duration, _between("0.1s", "1m")] = 10
    """How often hosts sample what their jobs use, up to 1m. The default is 10s."""
    keep_samples: Annotated[Duration, _between("1m", "1d")] = 3600
    """How long samples are kept in full: 1m to 1d. Each twelfth of that is then summed up in one. The default is 1h."""
    keep_summaries: Annotated[Duration, _between("1m", "366d")] = 7 * 86400
    """How old those summaries may get. The default is 7d."""
    keep_runs: Annotated[Age, Field(ge=1)] | None = None
    """How long a run is kept after its end. Its logs go with it. By default it is kept for ever."""
    keep_logs: Annotated[Age, Field(ge=1)] | None = None
    """How long a job's output is kept after its end. By default it is kept as long as its run."""
    keep_events: Annotated[Age, Field(ge=1)] | None = None
    """How long events are kept. Costs and runs' timelines stay. By default they are kept for ever."""
    keep_uploads: Annotated[Age, _between("1h", "36500d")] = 7 * 86400
    """How long an upload is kept once no kept run has it and no client asks for it: at least 1h. The default is 7d."""
    dcgm_port: Annotated[int, Field(ge=0, le=65535)] = 9400
    """The loopback port on which hosts have a DCGM exporter, or 0 to read none. The default is 9400."""
    trace_collector: Annotated[Text, AfterValidator(_collector_url)] = ""
    """Where traces go, by OTLP over gRPC, as in `http://127.0.0.1:4317`. By default there are none."""
    webhook_networks: Annotated[list[Annotated[str, AfterValidator(_network)]], BeforeValidator(_listed)] = []
    """The private, loopback or link-local networks that webhooks may reach, as in `[10.0.0.0/8]`. The default is
    none."""
    envoy_threads: Annotated[int, Field(ge=1, le=256)] = 1
    """How many cores Envoy may use. The default is one."""
    catalog: Text = ""
    """A folder of gpuhunt's CSV files to take prices from, in place of downloading them."""
    price_refresh: Annotated[Duration, Field(ge=1)] = 3600
    """How often prices are refreshed. The default is 1h."""
    envoy: Text = ""
    """The Envoy program. The default is the one that was installed with Moorage."""
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(lambda word: str(word).lower())
    ] = "info"
    """`debug`, `info`, which is the default, `warning` or `error`."""
    projects: list[Project] = []
    """Projects that are made at the start, and their backends."""
    encryption: Encryption | None = None
    """dstack's keys for secrets at rest."""
    default_permissions: Permissions = Permissions()
    """What users who are not admins may do."""
    plugins: Annotated[list[Name], BeforeValidator(_listed), AfterValidator(_distinct)] = []
    """The [admin policies](policies.md) to switch on, in the order in which they see a spec."""
    plugin_timeout: Annotated[Duration, _between("0.1s", "20s")] = 10
    """How long one of them may take for one spec, up to 20s. The default is 10s."""

    @model_validator(mode="after")
    def _ports_of_their_own(self) -> Self:
        ports = {"gateway_http_port": self.gateway_http_port, "gateway_https_port": self.gateway_https_port}
        for key in self.model_fields_set & ports.keys():
            if [self.port, self.port + 1, *ports.values()].count(ports[key]) > 1:
                raise Conflict(key, "must differ from the other gateway port, from `port`, and from the one after that")
        return self
