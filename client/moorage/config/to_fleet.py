"""A fleet's configuration as the API's message."""

import os
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from pathlib import Path

from moorage.api.instances.v1 import spec_pb2
from moorage.config.infrastructure import Fleet, JumpHost, Nodes, SshConfig, SshHost
from moorage.config.interpolation import fill
from moorage.config.problems import KeyPath, key_path, quoted
from moorage.config.to_parts import VENUE_KEYS, limit_message, resources_message, seconds, venue_message
from moorage.wire.bounds import DEFAULT_RETRY_WINDOW
from moorage.wire.fleet_rules import violations_of_fleet

Problems = Iterator[tuple[KeyPath, str]]
Login = SshConfig | SshHost | JumpHost

_RENTING_KEYS = (*sorted(VENUE_KEYS), "resources", "idle_duration", "tags", "retry")
_RUNTIMES = {
    "auto": spec_pb2.RUNTIME_POLICY_UNSPECIFIED,
    "process": spec_pb2.RUNTIME_POLICY_PROCESS,
    "container": spec_pb2.RUNTIME_POLICY_CONTAINER,
}


def fleet_spec(fleet: Fleet, folder: Path, variables: Mapping[str, str]) -> spec_pb2.FleetSpec:
    """Key files count from `folder`. `key_problems` must have found nothing."""
    return _spec(fleet, variables, lambda login: _private_key(login, folder))


def fleet_problems(fleet: Fleet) -> Problems:
    """The server's own rules, so that they come with a line."""
    for field, phrase in violations_of_fleet(_spec(fleet, {}, lambda login: "")):
        yield _key_of(fleet, key_path(field)), phrase
    for key in _RENTING_KEYS if fleet.nodes is None else ():
        if getattr(fleet, key) != Fleet.model_fields[key].default:
            yield (
                (key,),
                "is for rented machines. " + ("Remove it" if fleet.ssh_config else "Add `nodes`, as in `0..2`"),
            )
    if fleet.retry and "no-capacity" not in (fleet.retry.on_events or ["no-capacity"]):
        yield ("retry", "on_events"), "must have `no-capacity`, which is all that a fleet retries"
    for index, host in enumerate(fleet.ssh_config.hosts if fleet.ssh_config else ()):
        if not (_has_key(host) or _has_key(fleet.ssh_config)):
            yield ("ssh_config", "hosts", index), "needs `identity_file`, there or in `ssh_config`"


def key_problems(fleet: Fleet, folder: Path) -> Problems:
    for path, login in _logins(fleet):
        try:
            if _has_key(login):
                _private_key(login, folder)
        except ValueError as error:
            yield (*path, "ssh_key" if login.ssh_key and login.ssh_key.private else "identity_file"), str(error)


def _spec(fleet: Fleet, variables: Mapping[str, str], key_of: Callable[[Login], str]) -> spec_pb2.FleetSpec:
    spec = spec_pb2.FleetSpec(
        name=fleet.name or "",
        blocks=_blocks(fleet.blocks),
        price=fleet.price,
        cluster=fleet.placement == "cluster",
        env={name: fill(value, lambda variable: "") for name, value in fleet.env.items() if value is not None},
        secret_env={name: variables.get(name, "") for name, value in fleet.env.items() if value is None},
        rules=spec_pb2.HostRules(
            runtime=_RUNTIMES[fleet.runtime],
            forbid_privileged="privileged" in fleet.forbid,
            forbid_host_mounts="host-mounts" in fleet.forbid,
            users=fleet.users,
        ),
    )
    if fleet.silence_limit is not None:
        spec.silence_limit.FromTimedelta(timedelta(seconds=fleet.silence_limit))
    if fleet.nodes is not None:
        spec.renting.SetInParent()
        spec.renting.MergeFrom(_renting(fleet, fleet.nodes))
    if shared := fleet.ssh_config:
        spec.network = shared.network or ""
        for host in shared.hosts:
            entry = spec.hosts.add(
                internal_ip=host.internal_ip, price=host.price, blocks=_blocks(host.blocks or fleet.blocks)
            )
            entry.login.hostname, entry.login.port = host.hostname, host.port or shared.port or 0
            entry.login.user = host.user or shared.user or ""
            entry.login.private_key = key_of(host if _has_key(host) else shared)
            if jump := host.proxy_jump or shared.proxy_jump:
                entry.jump.hostname, entry.jump.port, entry.jump.user = jump.hostname, jump.port, jump.user
                entry.jump.private_key = key_of(jump)
    return spec


def _renting(fleet: Fleet, nodes: Nodes) -> spec_pb2.Renting:
    return spec_pb2.Renting(
        **nodes.model_dump(),
        resources=resources_message(fleet.resources) if fleet.resources else None,
        venue=venue_message(fleet),
        idle_duration=limit_message(fleet.idle_duration),
        tags=fleet.tags,
        retry_duration=seconds(fleet.retry.duration or int(DEFAULT_RETRY_WINDOW.total_seconds()))
        if fleet.retry
        else None,
    )


def _blocks(blocks: int | str) -> int:
    return blocks if isinstance(blocks, int) else 0


def _logins(fleet: Fleet) -> Iterator[tuple[KeyPath, Login]]:
    if shared := fleet.ssh_config:
        owners: dict[KeyPath, SshConfig | SshHost] = {("ssh_config",): shared}
        owners.update((("ssh_config", "hosts", index), host) for index, host in enumerate(shared.hosts))
        for path, owner in owners.items():
            yield path, owner
            if owner.proxy_jump:
                yield (*path, "proxy_jump"), owner.proxy_jump


def _has_key(login: Login | None) -> bool:
    return bool(login and (login.identity_file or (login.ssh_key and login.ssh_key.private)))


def _private_key(login: Login, folder: Path) -> str:
    """Raises ValueError with a phrase about it."""
    from moorage.wire.ssh_keys import MAX_KEY_SIZE, read_private_key  # large, and runs do not need it

    text = login.ssh_key and login.ssh_key.private
    if not text:
        path = folder / os.path.expanduser(login.identity_file or "")
        try:
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(MAX_KEY_SIZE)
        except OSError as error:
            raise ValueError(f"names {quoted(login.identity_file or '')}: {error.strerror}") from None
    read_private_key(text)
    return text


def _key_of(fleet: Fleet, field: KeyPath) -> KeyPath:
    """The key that a field of the spec came from."""
    match field:
        case ("hosts", int(index), "jump", *rest) if fleet.ssh_config:
            own = ("hosts", index) if fleet.ssh_config.hosts[index].proxy_jump else ()
            return "ssh_config", *own, "proxy_jump", *rest
        case ("hosts", int(index), "login", "user") if fleet.ssh_config and not fleet.ssh_config.hosts[index].user:
            return "ssh_config", "user"
        case ("hosts" | "network", *_):
            return "ssh_config", *(part for part in field if part != "login")
        case ("renting",):
            return ("nodes",)
        case ("renting", "venue", *rest) | ("rules" | "renting", *rest):
            return tuple(rest)
    return field
