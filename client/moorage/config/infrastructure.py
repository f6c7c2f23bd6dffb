"""The configurations of fleets, volumes and gateways."""

import ipaddress
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from moorage.config.entries import Environment, Name, PortNumber
from moorage.config.model import Conflict, Dropped, Model, Text
from moorage.config.placement import BackendName, Renting, Tags
from moorage.config.problems import quoted
from moorage.config.quantities import MAX_COUNT, Count, Duration, IdleLimit, Range, Size, squeezed
from moorage.config.resources import Resources
from moorage.config.runs import ResourceName
from moorage.wire.fleet_rules import MAX_PRICE

KUBERNETES_KEYS = ("claim_name", "storage_class_name", "access_modes", "read_only")


def _blocks(value: Any) -> Any:
    word = squeezed(value)
    if word != "auto" and not (word.isdecimal() and len(word) < 9 and 0 < int(word) <= MAX_COUNT):
        raise ValueError("must be a whole number from 1, or `auto`")
    return word if word == "auto" else int(word)


def _private(text: str) -> str:
    try:
        network = ipaddress.ip_network(text, strict=False)
    except ValueError:
        raise ValueError(f"has {quoted(text)}, which is not an address or a network such as `10.0.0.0/24`") from None
    if not network.is_private:
        raise ValueError(f"has {quoted(text)}, which is not private")
    return text


Blocks = Annotated[int | Literal["auto"], BeforeValidator(_blocks)]
Price = Annotated[float, Field(ge=0, le=MAX_PRICE)]
PrivateAddress = Annotated[str, AfterValidator(_private)]


class Nodes(Model):
    """`N`, `MIN..MAX`, `MIN..` or `..MAX`."""

    min: Count = 0
    """How many the fleet always has."""
    target: Count | None = None
    """How many are made when it is applied. The default is `min`."""
    max: Count | None = None
    """How many runs may grow it to."""

    @classmethod
    def long_form(cls, text: str) -> Any:
        return {"min": 0} if squeezed(text) == ".." else Range.long_form(text)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        given = [count for count in (self.min, self.target, self.max) if count is not None]
        if given != sorted(given):
            raise ValueError("must have `min`, `target` and `max` in rising order")
        return self


class SshKey(Model):
    """A key pair, in place of `identity_file`."""

    public: Text | None = None
    """The public key."""
    private: Text | None = None
    """The private key."""


class JumpHost(Model):
    """The host through which others are reached."""

    hostname: Name
    """Its name or address."""
    port: PortNumber = 22
    """Its SSH port."""
    user: Name
    """The account."""
    identity_file: Name
    """The private key's file, relative to the configuration file."""
    ssh_key: SshKey | None = None
    """The key itself."""


class _Login(Model):
    user: Name | None = None
    """The account."""
    port: PortNumber | None = None
    """The SSH port. The default is 22."""
    identity_file: Name | None = None
    """The private key's file, relative to the configuration file."""
    ssh_key: SshKey | None = None
    """The key itself."""
    proxy_jump: JumpHost | None = None
    """A host to go through."""


class SshHost(_Login):
    """A host's name or address, or that with a login of its own."""

    hostname: Name
    """Its name or address."""
    internal_ip: PrivateAddress | None = None
    """Its address for the other nodes."""
    blocks: Blocks | None = None
    """How many shares it is divided into. The default is the fleet's."""
    price: Price | None = None
    """What it costs, in dollars an hour. The default is the fleet's."""

    @classmethod
    def long_form(cls, text: str) -> Any:
        return {"hostname": text}


class SshConfig(_Login):
    """Hosts of your own, and the login that they share."""

    hosts: Annotated[list[SshHost], Field(min_length=1)]
    """The hosts."""
    network: PrivateAddress | None = None
    """The network between them."""


class Fleet(Renting):
    """Machines that runs share: rented ones with `nodes`, your own with `ssh_config`, or ones that join."""

    type: Literal["fleet"]
    """`fleet`."""
    name: ResourceName | None = None
    """The default is a generated one."""
    nodes: Nodes | None = None
    """How many machines to rent."""
    resources: Resources | None = None
    """What each must have."""
    ssh_config: SshConfig | None = None
    """Your own hosts."""
    env: Environment = {}
    """Environment variables for its agents and jobs."""
    placement: Literal["any", "cluster"] = "any"
    """`cluster` means that its machines are connected, as a run on several nodes needs."""
    blocks: Blocks = 1
    """How many equal shares each machine is divided into, or `auto`."""

    runtime: Literal["auto", "process", "container"] = "auto"
    """How a job without `image` is run. `auto` is in a container where the host has Docker."""
    silence_limit: Duration | None = None
    """How long a host may be silent before its jobs are given up. The default is the server's."""
    forbid: list[Literal["privileged", "host-mounts"]] = []
    """What its jobs may not have: `privileged`, `host-mounts`, or both."""
    users: dict[Name, Name] = {}
    """For each member, the account that their jobs run as: a name, `UID` or `UID:GID`. Others are then kept out."""
    price: Price = 0
    """What each of your own hosts costs, in dollars an hour, for `moorage cost`."""


class Volume(Model):
    """A disk that outlives runs."""

    type: Literal["volume"]
    """`volume`."""
    name: ResourceName | None = None
    """The default is a generated one."""
    backend: Literal["aws", "gcp", "runpod", "kubernetes", "daytona", "lium", "local", "remote"]
    """Where it is. On `local`, the server's own machine, and on `remote`, your own hosts, it is a folder."""
    region: Name | None = None
    """Its region, or its Kubernetes context."""
    availability_zone: Name | None = None
    """Its zone. The backend picks one by default."""
    size: Size | None = None
    """The size of a new volume."""
    volume_id: Name | None = None
    """An existing disk to adopt. It is never deleted."""
    auto_cleanup_duration: IdleLimit = None
    """Deletes it after it has been unused for this long. `off` or 0 means never."""
    tags: Tags = {}
    """Its tags in the cloud."""
    claim_name: Name | None = None
    """An existing Kubernetes claim to adopt."""
    storage_class_name: Name | None = None
    """Its Kubernetes storage class."""
    access_modes: list[Literal["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"]] = [
        "ReadWriteOnce"
    ]
    """Its Kubernetes access modes."""
    read_only: bool = False
    """Mounts the Kubernetes claim read-only."""

    @model_validator(mode="after")
    def _keys_of_its_backend(self) -> Self:
        foreign = ("volume_id", "availability_zone") if self.backend == "kubernetes" else KUBERNETES_KEYS
        for key in sorted(self.model_fields_set.intersection(foreign)):
            raise Conflict(key, f"is not for `backend: {self.backend}`")
        if self.backend in ("aws", "gcp", "runpod") and not self.region:
            raise Conflict("region", f"is required with `backend: {self.backend}`")
        return self


class Certificate(Model):
    """Where a gateway's certificate comes from."""

    type: Literal["lets-encrypt", "file", "acm", "gcp-cm"]
    """`lets-encrypt` uses the server's `acme_directory`, and `file` your own. The clouds' managers are refused."""
    path: Text | None = None
    """For `file`: a PEM file with a certificate for `*.DOMAIN`, and its chain."""
    key_path: Text | None = None
    """For `file`: the PEM file with its key. The default is `path`."""
    arn: Name | None = None
    """The certificate, for `acm`."""
    name: Name | None = None
    """The certificate, for `gcp-cm`."""

    @classmethod
    def long_form(cls, text: str) -> Any:
        raise ValueError("must have a `type`, or be `null` for no HTTPS")

    @model_validator(mode="after")
    def _keys_of_its_type(self) -> Self:
        for key, kind in (("path", "file"), ("arn", "acm"), ("name", "gcp-cm")):
            if bool(getattr(self, key)) != (self.type == kind):
                raise Conflict(key, f"is needed with `type: {kind}`, and only then")
        if self.key_path and not self.path:
            raise Conflict("key_path", "is only for `type: file`")
        return self


class LoadBalancer(Model):
    """A cloud's load balancer in front of a gateway."""

    type: Literal["alb"]
    """`alb`."""


class Gateway(Model):
    """A domain and HTTPS for a project's services."""

    type: Literal["gateway"]
    """`gateway`."""
    name: ResourceName | None = None
    """The default is `default`."""
    backend: BackendName | None = None
    """The cloud that hosts it."""
    region: Text | None = None
    """Its region."""
    instance_type: Name | None = None
    """Its type of machine."""
    domain: Name | None = None
    """A service is at `RUN.DOMAIN`."""
    default: bool | None = None
    """Makes it the project's default. Without the key, a project's first is."""
    public_ip: bool = True
    """Gives it a public address."""
    certificate: Certificate | None = Certificate(type="lets-encrypt")
    """The default is Let's Encrypt. `null` means no HTTPS."""
    load_balancer: LoadBalancer | None = None
    """A load balancer in front of it."""
    replicas: Annotated[int, Field(ge=1, le=9)] = 1
    """How many machines it has."""
    tags: Tags = {}
    """Its tags in the cloud."""
    router: Dropped = None
    """Use `router` in one of a service's `groups`."""

    NULLABLE = ("certificate",)
