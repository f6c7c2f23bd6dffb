"""One Envoy's xDS stream: what to send next, so that at no moment does a route lead nowhere."""

import itertools
from collections.abc import Iterable, Mapping

from google.protobuf.any_pb2 import Any as Packed

from moorage.api.proxy.envoy.discovery_pb2 import DeltaDiscoveryRequest, DeltaDiscoveryResponse
from moorage_proxy.steering.snapshot import Kind, Resource, Snapshot

_WILDCARDS = (Kind.CLUSTER, Kind.LISTENER)
# One that is refused must not take others with it.
_SENT_SINGLY = (Kind.LISTENER, Kind.SECRET)


class Session:
    def __init__(self) -> None:
        self.snapshot: Snapshot | None = None
        self.is_settled = False
        """Envoy has answered to all of `snapshot`."""
        self.refusals: dict[tuple[Kind, str], str] = {}
        self._wanted: dict[Kind, set[str]] = {}
        self._sent: dict[Kind, dict[str, str]] = {kind: {} for kind in Kind}
        self._unanswered: dict[str, tuple[Kind, list[str]]] = {}
        self._nonces = map(str, itertools.count(1))

    @property
    def is_introduced(self) -> bool:
        """Envoy has said what it has from before."""
        return all(kind in self._wanted for kind in _WILDCARDS)

    @property
    def is_warming(self) -> bool:
        """An earlier stream brought clusters, and broke before their endpoints. Envoy asks for no cluster meanwhile."""
        return Kind.CLUSTER not in self._wanted and bool(self._wanted.get(Kind.ENDPOINTS))

    def end_warming(self, snapshot: Snapshot) -> DeltaDiscoveryResponse:
        """All the endpoints that it asks for, since it does not say which it is waiting for."""
        wanted, known = self._wanted[Kind.ENDPOINTS], snapshot.resources[Kind.ENDPOINTS]
        found = [known[name] for name in sorted(wanted & known.keys())]
        return self._send(Kind.ENDPOINTS, found, sorted(wanted - known.keys()))

    def held(self, kind: Kind) -> Mapping[str, str]:
        """Versions, by name."""
        return self._sent[kind]

    def aim_at(self, snapshot: Snapshot) -> None:
        self.snapshot, self.is_settled = snapshot, False

    def retry_listeners(self) -> None:
        """A port may have become free."""
        for kind, name in self.refusals:
            if kind == Kind.LISTENER and name in self._sent[kind]:
                self._sent[kind][name] = ""

    def receive(self, request: DeltaDiscoveryRequest) -> list[str]:
        """Returns the names of what Envoy has newly refused."""
        if request.type_url not in list(Kind):
            return []
        kind = Kind(request.type_url)
        wanted, sent = self._wanted.setdefault(kind, set()), self._sent[kind]
        for name in (*request.resource_names_subscribe, *request.resource_names_unsubscribe):
            sent.pop(name, None)
        wanted.difference_update(request.resource_names_unsubscribe)
        wanted.update(request.resource_names_subscribe)
        sent.update(request.initial_resource_versions)
        _, answered = self._unanswered.pop(request.response_nonce, (kind, []))
        news = [name for name in answered if self.refusals.pop((kind, name), None) != request.error_detail.message]
        if not request.HasField("error_detail"):
            return []
        self.refusals.update(((kind, name), request.error_detail.message) for name in answered)
        return news

    def next_response(self) -> DeltaDiscoveryResponse | None:
        """Nothing, if it is Envoy's turn or all is settled."""
        if (snapshot := self.snapshot) is None:
            return None
        self.is_settled = False
        if clusters := self._outdated(Kind.CLUSTER):
            for cluster in clusters:  # even a changed one waits for its endpoints anew
                self._sent[Kind.ENDPOINTS].pop(cluster.name, None)
            return self._send(Kind.CLUSTER, clusters)
        # A service's last replica is dropped only once its routes make requests wait.
        endpoints = self._outdated(Kind.ENDPOINTS)
        early = [each for each in endpoints if each.name not in snapshot.cold or each.name not in self.held(each.kind)]
        if early:
            return self._send(Kind.ENDPOINTS, early)
        if self._awaits(Kind.CLUSTER, Kind.ENDPOINTS):
            return None
        for kind in (Kind.LISTENER, Kind.FILTER, Kind.SECRET, Kind.ROUTES):
            if outdated := self._outdated(kind):
                return self._send(kind, outdated[:1] if kind in _SENT_SINGLY else outdated)
        if self._awaits(*Kind):
            return None
        if endpoints:
            return self._send(Kind.ENDPOINTS, endpoints)
        for kind in reversed(_WILDCARDS):
            if gone := sorted(self._sent[kind].keys() - snapshot.resources[kind].keys()):
                return self._send(kind, [], gone)
        self.refusals = {key: why for key, why in self.refusals.items() if key[1] in snapshot.resources[key[0]]}
        self.is_settled = True
        return None

    def _outdated(self, kind: Kind) -> list[Resource]:
        assert self.snapshot is not None
        sent, wanted = self._sent[kind], self._wanted.get(kind, ())
        return [
            resource
            for name, resource in self.snapshot.resources[kind].items()
            if sent.get(name) != resource.version and (kind in _WILDCARDS or name in wanted)
        ]

    def _awaits(self, *kinds: Kind) -> bool:
        """Whether Envoy has yet to answer about these, or to ask for what they need."""
        assert self.snapshot is not None
        return any(kind in kinds for kind, _ in self._unanswered.values()) or any(
            name not in self._wanted.get(needed, ())
            for kind in kinds
            for resource in self.snapshot.resources[kind].values()
            for needed, name in resource.needs
            if (kind, resource.name) not in self.refusals
        )

    def _send(self, kind: Kind, resources: list[Resource], gone: Iterable[str] = ()) -> DeltaDiscoveryResponse:
        response = DeltaDiscoveryResponse(type_url=kind, nonce=next(self._nonces), removed_resources=gone)
        for each in resources:
            response.resources.add(
                name=each.name, version=each.version, resource=Packed(type_url=kind, value=each.body)
            )
            self._sent[kind][each.name] = each.version
        for name in gone:
            self._sent[kind].pop(name, None)
        self._unanswered[response.nonce] = kind, [each.name for each in resources]
        return response
