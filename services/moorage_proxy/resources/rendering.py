"""The landscape as one Envoy's snapshot."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from moorage.api.jobs.v1.internal_pb2 import ReplicaRecord
from moorage_chassis.envoy.credentials import OWN_ENVOY
from moorage_proxy.landscape import (
    HOST_CHECK,
    PORT_CHECK,
    Front,
    Landscape,
    Site,
    check_name,
    local_hostname,
    models_of,
    takes_requests,
)
from moorage_proxy.policy import Limits, Listening
from moorage_proxy.resources import clusters, guards, listeners, routes, tables, tunnels
from moorage_proxy.resources.clusters import Target
from moorage_proxy.resources.routes import Destination
from moorage_proxy.steering.snapshot import DOMAINS, PASSING, PATHS, Kind, Resource, Snapshot

# envoy-data-plane completes each class on its first use, and fails if two threads do that at once.
_TURN = threading.Lock()


class Viewer(NamedTuple):
    credential_id: str
    credential: str
    listening: Listening
    limits: Limits
    checks: Mapping[str, bool]


def render(landscape: Landscape, viewer: Viewer) -> Snapshot:
    with _TURN:
        return _Rendering(landscape, viewer).snapshot()


class _Rendering:
    def __init__(self, landscape: Landscape, viewer: Viewer) -> None:
        self._landscape = landscape
        self._viewer = viewer
        self._is_own = viewer.credential_id == OWN_ENVOY
        self._sites = {key: site for key, site in landscape.sites.items() if site.is_served_by(viewer.credential_id)}
        self._fronts = [each for each in landscape.fronts if self._is_own or viewer.credential_id in each.envoy_ids]
        self._destinations = {key: self._destination(site) for key, site in self._sites.items()}
        self._tunnelled: set[str] = set()

    def snapshot(self) -> Snapshot:
        resources: dict[Kind, dict[str, Resource]] = {kind: {} for kind in Kind}
        for resource in (*self._clusters(), *self._guards(), *self._paths(), *self._domains()):
            resources[resource.kind][resource.name] = resource
        cold = (
            name for key, site in self._sites.items() if not self._destinations[key].is_warm for name in site.clusters
        )
        return Snapshot(self._landscape, resources, self._sites, frozenset(cold), frozenset(self._tunnelled))

    def _destination(self, site: Site) -> Destination:
        record = site.record
        ingress = record.ingress.SerializeToString(deterministic=True)
        return Destination(record.id, record.project, record.name, ingress, site.is_warm, self._viewer.limits)

    def _clusters(self) -> Iterator[Resource]:
        yield from tunnels.resources(self._viewer.credential)
        for site in self._sites.values():
            targets = self._targets(site)
            for name in site.clusters:
                yield clusters.service_cluster(name)
                yield clusters.endpoints(name, targets)
            for replica in site.record.replicas:
                yield from self._checks(replica)

    def _is_here(self, replica: ReplicaRecord) -> bool:
        return self._is_own and replica.local

    def _is_proven(self, replica: ReplicaRecord) -> bool:
        """Whether its address has been seen to lead to its host. The check of its port exists only after that."""
        host, port = (check_name(replica, check) for check in (HOST_CHECK, PORT_CHECK))
        return bool(replica.health.outer_address) and (self._viewer.checks.get(host) or port in self._viewer.checks)

    def _checks(self, replica: ReplicaRecord) -> Iterator[Resource]:
        health, attempt_id = replica.health, replica.attempt_id
        if self._is_here(replica) or not health.outer_address:
            return
        if self._is_proven(replica):
            check = clusters.check(check_name(replica, PORT_CHECK), health.outer_address, health.port, "")
            yield check._replace(version=check.version + PASSING) if self._viewer.checks.get(check.name) else check
        else:
            yield clusters.check(check_name(replica, HOST_CHECK), health.outer_address, health.beacon_port, attempt_id)

    def _targets(self, site: Site) -> tuple[Target, ...]:
        """A suspect is passed over only if there is another, since the balancer of prompts would choose none."""
        targets = tuple(map(self._target, site.record.replicas))
        has_other = any(each.takes_requests and not each.is_suspect for each in targets)
        return targets if has_other else tuple(each._replace(is_suspect=False) for each in targets)

    def _target(self, replica: ReplicaRecord) -> Target:
        health, attempt_id, is_here = replica.health, replica.attempt_id, self._is_here(replica)
        address = health.address if is_here else health.outer_address * self._is_proven(replica)
        is_direct = is_here or bool(address and self._viewer.checks.get(check_name(replica, PORT_CHECK)))
        self._tunnelled.update([attempt_id] * (not is_direct))
        is_suspect = not is_direct and attempt_id in self._landscape.suspects
        return Target(attempt_id, address, health.port, is_direct, not is_here, takes_requests(replica), is_suspect)

    def _guards(self) -> Iterator[Resource]:
        members, projects = self._landscape.members, {front.project for front in self._fronts}
        own = tuple(each for each in members.by_project if self._is_own or each[0] in projects)
        yield guards.token_filter(members.keys, own, any_revoked=bool(members.revoked))
        yield guards.revocation_filter(members.revoked)
        limited = (each for key, site in self._sites.items() for each in routes.buckets_of(key, site.record.ingress))
        yield guards.rate_filter(tuple(limited))

    def _models(self, sites: Sequence[Site]) -> tuple[Destination, ...]:
        return tuple(self._destinations[site.record.id] for site in models_of(sites).values())

    def _paths(self) -> Iterator[Resource]:
        """No gateway's names are here: one might be the server's own, and would take every project's requests."""
        if not self._is_own:
            return
        viewer, hosts = self._viewer, []
        in_tree = len(self._sites) > tables.MAX_LISTED_SERVICES
        pieces = [tables.service_at_path(each, in_tree) for each in self._destinations.values()]
        projects = {name: list(own) for name, own in groupby(self._sites.values(), lambda site: site.record.project)}
        for project, _ in self._landscape.members.by_project:
            pieces.append(
                tables.models_at_path(project, self._models(projects.get(project, [])), viewer.limits, in_tree)
            )
        for key, site in self._sites.items():
            hostname = local_hostname(site.record.project, site.record.name)
            hosts.append(tables.host(hostname, tables.service_at_root(self._destinations[key])))
        yield tables.table(PATHS, [tables.host("*", *pieces), *hosts])
        yield listeners.paths(viewer.listening, viewer.limits, viewer.credential)

    def _domains(self) -> Iterator[Resource]:
        if not self._fronts:
            return
        viewer = self._viewer
        hosts = {hostname: host for front in self._fronts for hostname, host in self._hosts_of(front)}
        yield tables.table(DOMAINS, hosts.values())
        yield listeners.plain_domains(viewer.listening, viewer.limits, viewer.credential)
        certificates = {hostname: keys for front in self._fronts for hostname, keys in front.certificates.items()}
        yield from (listeners.secret(hostname, keys) for hostname, keys in certificates.items())
        if certificates:
            hostnames = tuple(sorted(certificates))
            yield listeners.secure_domains(viewer.listening, viewer.limits, viewer.credential, hostnames)

    def _hosts_of(self, front: Front) -> Iterator[tuple[str, bytes]]:
        """A service that is named like the models' endpoint comes later, and so takes its place."""
        sites = [site for site in self._sites.values() if site.front and site.front.id == front.id]
        models = tables.models_at_root(front.project, self._models(sites), self._viewer.limits)
        yield self._host(front.models_hostname, models, has_https=front.has_https)
        for site in sites:
            own = tables.service_at_root(self._destinations[site.record.id])
            yield self._host(site.hostname, own, has_https=site.has_https)

    def _host(self, hostname: str, own: bytes, *, has_https: bool) -> tuple[str, bytes]:
        challenge = self._landscape.challenges.get(hostname)
        first = [tables.challenge(*challenge)] if challenge else []
        return hostname, tables.host(
            hostname, *first, tables.to_https(self._viewer.listening.https_port) * has_https, own
        )
