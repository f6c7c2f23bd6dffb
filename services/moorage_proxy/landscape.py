"""All that Envoys' resources follow from, as plain values."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from moorage.api.accounts.v1.internal_pb2 import AccessRecord
from moorage.api.jobs.v1.internal_pb2 import ReplicaRecord, ServiceRecord
from moorage.api.jobs.v1.states_pb2 import ReplicaPhase
from moorage_chassis.envoy.credentials import OWN_ENVOY
from moorage_chassis.envoy.names import REACH_PREFIX, SERVICE_PREFIX

MODELS_HOST = "gateway"
HTTP, GRPC, PROMPTS = "http", "grpc", "prompts"
HOST_CHECK, PORT_CHECK = "host", "port"


class Keys(NamedTuple):
    """A certificate, in PEM."""

    chain: str
    private_key: str


@dataclass(frozen=True)
class Front:
    """A gateway."""

    id: str
    project: str
    name: str
    domain: str
    is_default: bool
    has_https: bool
    uses_acme: bool
    envoy_ids: frozenset[str]
    certificates: Mapping[str, Keys] = field(repr=False)
    """By host name, which may be a wildcard."""

    @property
    def models_hostname(self) -> str:
        return f"{MODELS_HOST}.{self.domain}"


@dataclass(frozen=True)
class Site:
    """A service, and its gateway."""

    record: ServiceRecord
    front: Front | None

    @property
    def hostname(self) -> str:
        return f"{self.record.name}.{self.front.domain}" if self.front else ""

    @property
    def has_https(self) -> bool:
        return bool(self.front and self.front.has_https and not self.record.ingress.plain_http)

    @property
    def is_warm(self) -> bool:
        return any(map(takes_requests, self.record.replicas))

    @property
    def clusters(self) -> list[str]:
        """They do not change with `routing`, since Envoy forgets the requests under way of a cluster that does."""
        kinds = (HTTP, GRPC, PROMPTS) if self.record.ingress.HasField("model") else (HTTP, GRPC)
        return [cluster_name(self.record.id, kind) for kind in kinds]

    def is_served_by(self, envoy_id: str) -> bool:
        return envoy_id == OWN_ENVOY or bool(self.front and envoy_id in self.front.envoy_ids)


class Members(NamedTuple):
    keys: tuple[tuple[str, bytes], ...]
    by_project: tuple[tuple[str, tuple[str, ...]], ...]
    """Global admins included."""
    revoked: tuple[str, ...]


@dataclass(frozen=True)
class Landscape:
    sites: Mapping[str, Site]
    fronts: tuple[Front, ...]
    members: Members
    challenges: Mapping[str, tuple[str, str]]
    """For a host name, the path that ACME asks for and the answer."""
    suspects: frozenset[str]
    """The attempts to which a tunnel has just failed."""
    number: int = field(compare=False)
    """Grows from one to the next."""

    def knows(self, envoy_id: str) -> bool:
        return envoy_id == OWN_ENVOY or any(envoy_id in front.envoy_ids for front in self.fronts)


def sites_of(records: Iterable[ServiceRecord], fronts: Iterable[Front]) -> dict[str, Site]:
    named = {(front.project, front.name): front for front in fronts}
    defaults = {front.project: front for front in named.values() if front.is_default}

    def front_of(record: ServiceRecord) -> Front | None:
        if record.ingress.HasField("gateway"):
            return named.get((record.project, record.ingress.gateway))
        wants_none = record.ingress.HasField("default_gateway") and not record.ingress.default_gateway
        return None if wants_none else defaults.get(record.project)

    ordered = sorted(records, key=lambda record: (record.project, record.name))
    return {record.id: Site(record, front_of(record)) for record in ordered}


def members_of(records: Iterable[AccessRecord], projects: Iterable[str]) -> Members:
    """Each of `projects` gets an entry, even one that the accounts' watch has not told of yet."""
    keys, admins, revoked = [], [], []
    members: dict[str, list[str]] = {name: [] for name in projects}
    for record in records:
        if record.key.for_users:
            keys.append((record.key.id, record.key.public_key))
        elif record.HasField("revoked_token_id"):
            revoked.append(record.revoked_token_id)
        elif record.HasField("roster"):
            members[record.roster.project] = list(record.roster.roles)
        elif record.user.admin and not record.user.suspended:
            admins.append(record.user.id)
    by_project = ((name, tuple(sorted({*own, *admins}))) for name, own in members.items())
    return Members(tuple(sorted(keys)), tuple(sorted(by_project)), tuple(sorted(revoked)))


def models_of(sites: Iterable[Site]) -> dict[str, Site]:
    """Of two services with one model's name, the first has it."""
    models: dict[str, Site] = {}
    for site in sites:
        if site.record.ingress.HasField("model"):
            models.setdefault(site.record.ingress.model.name, site)
    return models


def takes_requests(replica: ReplicaRecord) -> bool:
    return replica.phase in (ReplicaPhase.ready, ReplicaPhase.serving)


def path_of(project: str, name: str) -> str:
    return f"/proxy/services/{project}/{name}"


def models_path_of(project: str) -> str:
    return f"/proxy/models/{project}"


def local_hostname(project: str, name: str) -> str:
    return f"{name}.{project}.localhost"


def cluster_name(service_id: str, kind: str) -> str:
    return f"{SERVICE_PREFIX}{service_id}_{kind}"


def check_name(replica: ReplicaRecord, check: str) -> str:
    """With the address, or a host could prove its own and then name any other."""
    return f"{REACH_PREFIX}{replica.attempt_id}_{replica.health.outer_address.encode().hex()}_{check}"
