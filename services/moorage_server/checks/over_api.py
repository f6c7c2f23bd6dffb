"""Checks of what a running server shows, in every project that the caller may see."""

import ssl
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

import grpc
from cryptography import x509
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from moorage.api.instances.v1.states_pb2 import Contact
from moorage.cli import describe, strangers
from moorage.cli.versions import is_newer
from moorage.errors import MoorageError
from moorage.sdk.client import Client
from moorage.sdk.connection import open_channel
from moorage.sdk.profile import Profile
from moorage.units import capitalized
from moorage.wire.contracts import owner_of, public_services
from moorage.wire.roll_call import HOLDER
from moorage.wire.status import from_rpc_error
from moorage.wire.times import as_datetime
from moorage_server.checks.findings import Finding, Report, expiry, ok, problem, run, warning

PATIENCE = 10
SEE_LOGS = "See the server's logs, in `logs` in its home or with `kubectl logs`."


def report(profile: Profile) -> Report:
    """What a service that is down would have to answer is left out, since asking it takes a minute."""
    try:
        down = _services_down(profile)
    except grpc.RpcError as failure:
        message = f"Cannot ask {profile.url} for its health: {from_rpc_error(failure)}"
        yield "services", problem(message, f"Check the address and MOORAGE_CA. {SEE_LOGS}")
        return
    yield from (("services", problem(f"The {name} service does not answer.", SEE_LOGS)) for name in down)
    if not down:
        yield "services", ok(f"Every service answers at {profile.url}.")
    if profile.tls and not profile.own_ca:
        yield from run("certificates", partial(_shown_certificate, profile), "Check the address.")
    if "accounts" in down:
        return
    with ExitStack() as opened:
        try:
            client = opened.enter_context(Client(profile))
            theirs, is_admin = client.accounts.server().version, client.accounts.me().admin
            projects = [each.name for each in client.projects.list(show_archived=is_admin) if is_admin or each.role]
        except MoorageError as error:
            yield "access", problem(str(error), "Run `moorage login`, or on the server's machine `moorage recover`.")
            return
        if is_newer(theirs, ours := version("moorage")):
            yield "version", warning(f"The server has Moorage {theirs}, and this command is {ours}.", "Upgrade it.")
        if not is_admin:
            yield "access", warning("Only your own projects are checked.", "A global admin can check all of them.")
        clients = [opened.enter_context(Client(profile, project=name)) for name in projects]
        checks = (
            ("hosts", {"instances"}, partial(_hosts, clients), "Every host is heard."),
            ("backends", {"offers"}, partial(_backends, clients), "No backend is failing."),
            ("gateways", {"proxy"}, partial(_gateways, clients), ""),
            ("strangers", {"jobs", "instances", "volumes", "offers"}, partial(_strangers, clients, is_admin), "None."),
        )
        for name, needs, check, all_well in checks:
            if needs.isdisjoint(down):
                yield from run(name, check, SEE_LOGS, all_well)


def _services_down(profile: Profile) -> list[str]:
    samples = {owner_of(service): service.full_name for service in public_services()}
    with open_channel(grpc, profile) as channel:
        health: Any = HealthStub(channel)
        calls = {
            owner: health.Check.future(HealthCheckRequest(service=name), timeout=PATIENCE)
            for owner, name in samples.items()
        }
        return sorted(owner for owner, call in calls.items() if call.result().status != HealthCheckResponse.SERVING)


def _shown_certificate(profile: Profile) -> Iterator[Finding]:
    address = urlsplit(profile.url)
    text = ssl.get_server_certificate((address.hostname or "", address.port or 443), timeout=PATIENCE)
    time = x509.load_pem_x509_certificate(text.encode()).not_valid_after_utc
    yield expiry(f"The certificate of {profile.server}", time, "Renew it, and restart the server.")


def _hosts(clients: Sequence[Client]) -> Iterator[Finding]:
    for host in (host for client in clients for host in client.fleets.hosts()):
        name = f"`{host.name}` in `{host.project}`"
        remove = f"If it is gone, `moorage fleet delete {host.fleet} -i {host.name.rpartition('-')[2]} --force`."
        if host.contact > Contact.reachable:
            message = f"{name} was last heard {describe.ago(host.seen_time)}. {host.problem or host.status_message}."
            yield problem(message, f"See that it is on, and can reach the server. {remove}")
        elif host.problem:
            yield problem(f"{name}: {capitalized(host.problem)}.", "`moorage fleet` shows when that is mended.")
        elif host.caution:
            yield warning(f"{name}: {host.caution}.", f"Wait for its agent, or let its strangers go. {remove}")


def _backends(clients: Sequence[Client]) -> Iterator[Finding]:
    for backend in (backend for client in clients for backend in client.backends.checked()):
        if backend.problem:
            place = "in the server's settings" if backend.from_config else "with `moorage backend set`"
            yield problem(f"{backend.spec.type} in `{backend.project}`: {backend.problem}.", f"Mend it {place}.")


def _gateways(clients: Sequence[Client]) -> Iterator[Finding]:
    advice = "See that its domain leads here, and `moorage gateway list`."
    for gateway in (gateway for client in clients for gateway in client.gateways):
        if gateway.problem:
            yield problem(f"`{gateway.spec.name}` in `{gateway.project}`: {capitalized(gateway.problem)}.", advice)
        for each in gateway.certificates:
            if each.problem:
                yield problem(f"The certificate for {each.hostname}: {each.problem}.", advice)
            elif each.HasField("expire_time"):
                yield expiry(f"The certificate for {each.hostname}", as_datetime(each.expire_time), advice)


def _strangers(clients: Sequence[Client], is_admin: bool) -> Iterator[Finding]:
    found = list(strangers.of_hosts(clients[0])) if is_admin else []
    for client in clients:
        sweeps = client.fleets.sweep(dry_run=True), client.volumes.sweep(dry_run=True)
        for text in dict.fromkeys(text for swept in sweeps for text in swept.problems):
            yield warning(f"{text}.", "Mend the backend, or what it has cannot be compared with the records.")
        for swept in sweeps:
            found += strangers.of_clouds(client.project, swept)
            for each in (each for each in swept.findings if not each.stranger):
                message = f"The {each.kind} {each.id} in {each.backend} {each.region}: {each.message}."
                yield warning(message, f"Run `moorage sweep --project {client.project}`.")
        for held in client.runs(active_only=True):
            if held.held and HOLDER in held.status_message:
                advice = f"`moorage release {held.name}` runs it again, and `moorage stop {held.name}` does not."
                yield problem(f"`{held.name}` in `{client.project}`: {held.status_message}.", advice)
    for stranger in found:
        advice = f"When you have what you need of it, `moorage strangers let-go {stranger.id}`."
        advice = "Adopt it, or delete it in its cloud." if stranger.kind == strangers.DISK else advice
        yield problem(f"The {stranger.kind} {stranger.id}, at {stranger.place}: {stranger.detail}.", advice)
