"""What makes a FleetSpec valid. The server enforces it, and the file reader reports it with line numbers."""

from __future__ import annotations

import ipaddress
import re

from moorage.api.instances.v1.spec_pb2 import FleetSpec, Renting, RuntimePolicy, SshHost, SshLogin
from moorage.errors import Violation
from moorage.wire.backends import LOCAL
from moorage.wire.renting import tag_problem
from moorage.wire.spec_rules import ACCOUNT, NAME, NAME_RULE, Problems, variable_problems, violations_of_search

SSH_PORT = 22
MAX_HOSTS = 1000
MAX_BLOCKS = 4096
MAX_PRICE = 10_000
MAX_ENV_SIZE = 100 << 10
HOSTNAME = re.compile(r"[A-Za-z0-9_:][A-Za-z0-9_.:%-]{0,252}")


def most_of(renting: Renting) -> int:
    return renting.max if renting.HasField("max") else MAX_HOSTS


def place_of(host: SshHost) -> str:
    """Tells hosts apart: one address may stand for different machines behind different jump hosts."""
    return " via ".join(address_of(login) for login in (host.login, host.jump) if login.hostname)


def address_of(login: SshLogin) -> str:
    return f"{login.hostname.lower()}:{login.port or SSH_PORT}"


def violations_of_fleet(spec: FleetSpec) -> list[Violation]:
    if len(spec.hosts) > MAX_HOSTS:
        return [Violation("hosts", f"may have at most {MAX_HOSTS:,} entries")]
    return [Violation(*problem) for problem in (*_fleet(spec), *_hosts(spec), *_renting(spec))]


def _fleet(spec: FleetSpec) -> Problems:
    if spec.name == LOCAL:
        yield "name", "cannot be `local`, which is the server's own machine"
    elif spec.name and not NAME.fullmatch(spec.name):
        yield "name", NAME_RULE
    yield from _blocks("blocks", spec.blocks)
    yield from _price("price", spec.price)
    try:
        ipaddress.IPv4Network(spec.network or "0.0.0.0/0", strict=False)
    except ValueError:
        yield "network", "must be an IPv4 network, such as `10.0.0.0/24`"
    yield from variable_problems(spec.env, spec.secret_env)
    if sum(len(name) + len(value) for name, value in (*spec.env.items(), *spec.secret_env.items())) > MAX_ENV_SIZE:
        yield "env", "adds up to more than 100 KiB"
    if spec.HasField("silence_limit") and spec.silence_limit.seconds < 1:
        yield "silence_limit", "must be at least 1s"
    if spec.rules.runtime not in RuntimePolicy.values():
        yield "rules.runtime", "is not a known policy"
    for member, account in spec.rules.users.items():
        if not ACCOUNT.fullmatch(account):
            yield f"rules.users.{member[:60]}", "must be an account's name, `UID` or `UID:GID`"


def _renting(spec: FleetSpec) -> Problems:
    if not spec.HasField("renting"):
        return
    renting = spec.renting
    if spec.hosts or spec.network:
        yield "renting", "cannot be set together with hosts of your own. Make two fleets"
    if spec.price:
        yield "price", "is for hosts of your own. A rented machine has its offer's, which `max_price` limits"
    if not 0 <= renting.min <= (renting.target or renting.min) <= most_of(renting) <= MAX_HOSTS:
        yield "renting", f"must have `min`, `target` and `max` in rising order, up to {MAX_HOSTS:,}"
    if problem := tag_problem(renting.tags):
        yield "renting.tags", problem
    for field, phrase in violations_of_search(renting.resources, renting.venue):
        yield f"renting.{field}", phrase


def _hosts(spec: FleetSpec) -> Problems:
    seen = set()
    for index, host in enumerate(spec.hosts):
        field = f"hosts[{index}]"
        yield from _login(f"{field}.login", host.login)
        if host.HasField("jump"):
            yield from _login(f"{field}.jump", host.jump)
        yield from _blocks(f"{field}.blocks", host.blocks)
        yield from _price(f"{field}.price", host.price)
        try:
            ipaddress.IPv4Address(host.internal_ip or "0.0.0.0")
        except ValueError:
            yield f"{field}.internal_ip", "must be an IPv4 address"
        if place_of(host) in seen:
            yield field, "is listed twice"
        seen.add(place_of(host))


def _login(field: str, login: SshLogin) -> Problems:
    if not HOSTNAME.fullmatch(login.hostname) or login.hostname.count(":") == 1:
        yield f"{field}.hostname", "must be a host name or an address alone. `user` and `port` are keys of their own"
    if not 0 <= login.port < 1 << 16:
        yield f"{field}.port", "must be from 1 to 65535"
    if not login.user or not login.user.isprintable() or len(login.user) > 256:
        yield f"{field}.user", "is required, and must be an account's name"


def _blocks(field: str, blocks: int) -> Problems:
    if not 0 <= blocks <= MAX_BLOCKS:
        yield field, f"must be at most {MAX_BLOCKS:,}"


def _price(field: str, price: float) -> Problems:
    if not 0 <= price <= MAX_PRICE:
        yield field, f"must be from 0 to {MAX_PRICE:,} dollars an hour"
