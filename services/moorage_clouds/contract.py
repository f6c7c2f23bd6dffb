"""What Moorage needs of a provider. `tests/clouds/contract.py` holds every provider to it."""

import enum
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, runtime_checkable

from moorage.api.instances.v1.workload_pb2 import Workload
from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage.api.offers.v1.offers_pb2 import Capability, Offer
from moorage.api.volumes.v1.volumes_pb2 import ClaimOptions
from moorage.errors import Violation

ACCOUNT_SEPARATOR = ", "


class Owner(NamedTuple):
    """Both are tags on all that is made. Nothing without them is listed, started or removed."""

    installation: str
    project: str


class Account(NamedTuple):
    id: str
    """It may join several with `ACCOUNT_SEPARATOR`. Further ones can then be added at any time."""
    regions: list[str]
    """All that it can use."""


@dataclass(frozen=True)
class Wish:
    """A machine that is wanted, in any zone of its offer's region."""

    offer: Offer
    disk: int
    """In GB."""
    reservation: str = ""
    workload: Workload = field(default_factory=Workload)
    """Set only for a provider of containers."""


class Survey(NamedTuple):
    zones: list[str]
    """Where it is worth asking, in order. Never empty."""
    user: str
    """The account on the machine that the server can log in to."""
    disk: int
    """The wish's, or more if the image needs it."""
    groupable: bool
    """Whether such machines can be in a placement group."""


@dataclass(frozen=True)
class Launch:
    wish: Wish
    zone: str
    token: str
    """A UUID. However often it is sent to its zone, it makes one machine. It tags all that comes with it."""
    name: str
    script: str
    """Runs as root at the first boot. It starts with `#!`, and has under 16,000 bytes. A container has none."""
    group: str = ""
    """The token of its placement group, which is made if it is missing."""
    tags: Mapping[str, str] = field(default_factory=dict)


class State(enum.Enum):
    STARTING = enum.auto()
    RUNNING = enum.auto()
    STOPPING = enum.auto()
    STOPPED = enum.auto()
    """Only its disk bills. A machine that shuts itself down, spot or not, must end up so."""
    ENDING = enum.auto()
    GONE = enum.auto()


class Cause(enum.Enum):
    OTHER = enum.auto()
    SOLD_OUT = enum.auto()
    NO_QUOTA = enum.auto()
    INTERRUPTED = enum.auto()


@dataclass(frozen=True)
class Machine:
    id: str
    """All that the provider needs to find it again, such as its zone and which API has it."""
    state: State
    address: str = ""
    """Where the server reaches it. Empty until it has that address."""
    private_ip: str = ""
    cause: Cause = Cause.OTHER
    """Why it is not running."""
    reason: str = ""
    """The same in the provider's words. Of one that is starting, what it waits for."""


class Kind(enum.StrEnum):
    MACHINE = "machine"
    SPOT_REQUEST = "spot request"
    ADDRESS = "address"
    PLACEMENT_GROUP = "placement group"


class Thing(NamedTuple):
    kind: Kind
    region: str
    id: str
    token: str
    """Of the launch or the placement group that it was made for."""


class Reservation(NamedTuple):
    region: str
    zone: str
    instance_type: str


class Notice(NamedTuple):
    """Where a spot machine learns that it will be taken back."""

    style: str
    """A protocol that the agent knows."""
    address: str
    variable: str
    """If the machine's boot has this environment variable, its value replaces `address`."""


@dataclass(frozen=True)
class Disk:
    id: str
    zone: str
    size: int
    ready: bool
    """False while it is being made or deleted."""
    token: str = ""
    """Empty unless the owner made it."""
    machine_id: str = ""
    """The machine that it is attached to, or is on its way to or from."""
    device: str = ""
    """Its path on that machine. Empty until it is attached, and once it is being detached."""


class Machines(Protocol):
    def locate(self, region: str, reservation: str) -> Reservation | None:
        """None if the region has no such reservation."""

    def survey(self, wish: Wish) -> Survey:
        """Makes nothing. Raises Refused if no zone is worth asking."""

    def create(self, launch: Launch) -> Machine:
        """Asks once. Raises Refused only if this call made no machine, and SoldOut or NoQuota only if none with this
        token ever did."""

    def find(self, region: str, token: str, machine_id: str = "") -> Machine | None:
        """None for one that is too new to be listed, has long been gone, or never was."""

    def equip(self, region: str, token: str, machine_id: str) -> None:
        """Gives a running machine the address that it lacks. Repeating it adds no second."""

    def start(self, region: str, machine_id: str) -> None:
        """Starts a stopped one."""

    def things(self, region: str, token: str = "") -> list[Thing]:
        """All that the owner has there and that is not gone, or all of one token. New things may be missing."""

    def remove(self, thing: Thing) -> None:
        """Starts its removal. One that is unknown or gone is no error. One that is still in use raises Unsure."""


class Disks(Protocol):
    def zones(self, region: str) -> list[str]:
        """Those that machines can be made in, best first. Never empty."""

    def create(
        self, region: str, zone: str, size: int, token: str, name: str, tags: Mapping[str, str], claim: ClaimOptions
    ) -> Disk:
        """However often a token is sent, it makes one disk. `claim` is empty but for a provider of containers."""

    def find(self, region: str, disk_id: str) -> Disk | None:
        """Whoever made it. None for one that is too new to be listed, or gone."""

    def owned(self, region: str) -> list[Disk]:
        """All that the owner has there, but for those that will go with their machine."""

    def attach(self, region: str, disk_id: str, machine_id: str) -> None:
        """Starts it. Repeating it is no error."""

    def detach(self, region: str, disk_id: str, machine_id: str, *, force: bool) -> None:
        """Starts it. It is no error if the disk is not on that machine, or either is gone.

        `force` does not wait for the machine to let go of it, where the provider otherwise would.
        """

    def delete(self, region: str, disk_id: str) -> None:
        """Starts it. One that is unknown is no error, and one that the owner did not make is refused."""


class Cloud(Protocol):
    """One account. Its methods block, may be called from many threads, and raise only CloudError."""

    @property
    def machines(self) -> Machines: ...

    @property
    def disks(self) -> Disks: ...

    def account(self) -> Account:
        """Proves the credentials."""


class Provider(Protocol):
    """What an entry point of `moorage.clouds` names. Only `connect` may load the provider's SDK."""

    @property
    def notice(self) -> Notice | None: ...

    def violations(self, spec: BackendSpec) -> list[Violation]:
        """Of its credentials and its own settings. Fields are named from the spec's root."""

    def rents(self, spec: BackendSpec, machine: Offer) -> bool:
        """The offer has only the fields that describe a machine, and may be from any backend's catalog."""

    def lacks(self, instance_type: str) -> Collection[Capability.ValueType]:
        """What others of its types can do, and this one cannot. The type is in lower case."""

    def disk_price(self, region: str) -> float:
        """Dollars a month for each GB of a volume."""

    def connect(self, spec: BackendSpec, owner: Owner) -> Cloud:
        """Makes no call."""


class Node(NamedTuple):
    """A part of a cluster, on which containers of any size can be had."""

    whole: Offer
    free: Offer
    gpus_only: bool = False
    """It takes no container without GPUs."""


class Cluster(Cloud, Protocol):
    def stock(self, region: str) -> list[Node]:
        """Those that would take a container just now, if they had room."""


@runtime_checkable
class ContainerProvider(Provider, Protocol):
    """It makes each machine for one job, to size. It has no catalog, and its machines have no agent of their own."""

    @property
    def agent(self) -> str:
        """The module that drives the machines of one region. It reads `Berths` from its standard input."""

    def connect(self, spec: BackendSpec, owner: Owner) -> Cluster: ...
