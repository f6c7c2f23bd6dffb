"""Which hosts a fleet has: applying its spec, the local machine, and hosts that join or are rented."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, islice

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from moorage.api.instances.v1.spec_pb2 import FleetSpec, HostRules, RuntimePolicy, SshHost
from moorage.api.instances.v1.states_pb2 import Contact, FleetStatus, InstanceStatus
from moorage.errors import FailedPrecondition
from moorage.wire.backends import LOCAL, REMOTE
from moorage.wire.fleet_rules import place_of
from moorage.wire.messages import copy_of
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.vault import Vault
from moorage_instances import removal, store, topics
from moorage_instances.renting import orders, reshaping, room
from moorage_instances.tables import FLEETS, INSTANCES, Fleet, HostKey, Instance


@dataclass(frozen=True)
class Changes:
    fleet: Fleet | None
    added: list[SshHost]
    kept: list[tuple[Instance, SshHost | None]]
    """One that joined has no entry in the spec."""
    removed: list[Instance]
    reasons: dict[str, str] = field(default_factory=dict)
    """Why a rented one is removed, by its id."""


def changes_for(session: Session, project: str, spec: FleetSpec) -> Changes:
    fleet = store.fleet_named(session, project, spec.name)
    if fleet and fleet.status != FleetStatus.active:
        raise FailedPrecondition(
            f"The fleet `{fleet.name}` is being deleted. Wait, or hurry it with `moorage fleet delete --force`."
        )
    if fleet and (fleet.rents != spec.HasField("renting") or fleet.rents != fleet.grows):
        kind = (
            "has hosts of your own"
            if not fleet.rents
            else "rents its machines"
            if fleet.grows
            else "was made for a run"
        )
        raise FailedPrecondition(f"The fleet `{fleet.name}` {kind}. Delete it first, or choose another name.")
    if fleet and fleet.rents:
        return _changes_to_rented(session, fleet, spec)
    wanted = {place_of(host): host for host in spec.hosts}
    changes = Changes(fleet, [], [], [])
    concerned = Instance.ssh.is_not(None) | (Instance.fleet_id == (fleet.id if fleet else ""))
    for instance in session.scalars(store.LIVE.where(Instance.project == project, concerned).order_by(Instance.number)):
        place = place_of(instance.ssh) if instance.ssh else ""
        if instance.fleet is not fleet:
            if place in wanted and not instance.removal_at:
                raise FailedPrecondition(f"`{instance.hostname}` is already the host `{instance.name}`.")
        elif instance.removal_at:
            if place in wanted and not removal.may_retire(instance):  # its agent has not been told yet
                changes.kept.append((instance, wanted.pop(place)))
        elif place and place not in wanted:
            changes.removed.append(instance)
        else:
            changes.kept.append((instance, wanted.pop(place, None)))
    for instance, host in changes.kept:
        if host and instance.ssh and instance.seen_at and host.login.user != instance.ssh.login.user:
            raise FailedPrecondition(
                f"The agent of `{instance.name}` was installed as `{instance.ssh.login.user}`. To change its `user`, "
                "remove the host from the fleet, and add it again."
            )
    changes.added.extend(wanted.values())
    return changes


def _changes_to_rented(session: Session, fleet: Fleet, spec: FleetSpec) -> Changes:
    members = [each for each in store.members_of(session, fleet) if not each.removal_at]
    if members and spec.cluster and not fleet.spec.cluster:
        raise FailedPrecondition(
            f"The machines of `{fleet.name}` were not rented as a cluster. Delete the fleet first."
        )
    reasons = reshaping.misfits(members, spec.renting)
    kept: list[tuple[Instance, SshHost | None]] = [(each, None) for each in members if each.id not in reasons]
    return Changes(fleet, [], kept, [each for each in members if each.id in reasons], reasons)


def apply(tx: Transaction, vault: Vault, project: str, spec: FleetSpec) -> Fleet:
    changes = changes_for(tx.session, project, spec)
    fleet = changes.fleet or _new_fleet(tx, project, spec.name or f"fleet-{tx.world.new_id()[:8]}", FleetSpec())
    if changes.fleet:
        journal.note(tx, fleet, "Applied again")
    public = copy_of(spec)
    public.ClearField("hosts")
    public.name = fleet.name
    public.secret_env.update(dict.fromkeys(spec.secret_env, ""))
    secrets = FleetSpec(secret_env=spec.secret_env).SerializeToString()
    fleet.spec, fleet.sealed_env, fleet.revision = public, vault.seal(secrets) if secrets else None, tx.revision
    if spec.HasField("renting"):
        fleet.rents, fleet.grows, fleet.applied_by = True, True, tx.actor
        fleet.goal, fleet.goal_until = spec.renting.target, tx.now + spec.renting.retry_duration.ToTimedelta()
        fleet.failures, fleet.refill_at, fleet.problem = 0, None, ""
        for order in room.held_back(tx.session, fleet):
            orders.release(tx, order)
        store.touch_orders(tx, project)

    for instance in changes.removed:
        removal.start(tx, instance, force=False, why=changes.reasons.get(instance.id, ""))
    for instance, host in changes.kept:
        _restore(tx, instance)
        instance.blocks = spec.blocks
        if host:
            _set_login(tx, vault, instance, host)
        store.publish(tx, instance, topics.MEMBERSHIP)
    for host, number in zip(changes.added, _free_numbers(tx, fleet), strict=False):
        instance = _new_instance(tx, fleet, number, host.login.hostname, "Connecting")
        _set_login(tx, vault, instance, host)
    return fleet


def admit(tx: Transaction, fleet: Fleet, hostname: str) -> Instance:
    return _new_instance(tx, fleet, next(_free_numbers(tx, fleet)), hostname, "Waiting for its agent")


def admit_rented(tx: Transaction, fleet: Fleet, amount: int) -> list[Instance]:
    instances = [_new_instance(tx, fleet, number, "", "Wanted") for number in islice(_free_numbers(tx, fleet), amount)]
    for instance in instances:
        INSTANCES.move(tx, instance, InstanceStatus.provisioning, "Being asked for")
    return instances


def fleet_for_run(tx: Transaction, project: str, run: str, spec: FleetSpec) -> Fleet:
    spec.name = run
    while spec.name == LOCAL or store.fleet_named(tx.session, project, spec.name):
        spec.name = f"{run[:36]}-{tx.world.new_id()[:4]}"
    fleet = _new_fleet(tx, project, spec.name, spec)
    fleet.rents = True
    tx.session.flush()
    return fleet


def ensure_local(tx: Transaction, project: str, block_count: int, *, off: bool, price: float = 0) -> Instance | None:
    fleet = store.fleet_named(tx.session, project, LOCAL)
    if off:
        if fleet:
            removal.delete_fleet(tx, fleet, force=False)
        return next(iter(store.members_of(tx.session, fleet)), None) if fleet else None
    spec = FleetSpec(name=LOCAL, rules=HostRules(runtime=RuntimePolicy.RUNTIME_POLICY_PROCESS), price=price)
    if fleet is None:
        fleet = _new_fleet(tx, project, LOCAL, spec)
    elif fleet.status != FleetStatus.active:
        FLEETS.move(tx, fleet, FleetStatus.active, "Switched on again")
    instance = next(iter(store.members_of(tx.session, fleet)), None) or admit(tx, fleet, "localhost")
    _restore(tx, instance)
    fleet.spec, instance.backend, instance.blocks = spec, LOCAL, block_count
    store.publish(tx, instance)
    return instance


def _restore(tx: Transaction, instance: Instance) -> None:
    if instance.removal_at:
        instance.removal_at = None
        INSTANCES.move(tx, instance, InstanceStatus.busy, "Running jobs")


def _free_numbers(tx: Transaction, fleet: Fleet) -> Iterator[int]:
    named = select(Instance.number).where(Instance.fleet_id == fleet.id, Instance.current_name == Instance.name)
    taken = set(tx.session.scalars(named))
    return (number for number in count() if number not in taken)


def _new_fleet(tx: Transaction, project: str, name: str, spec: FleetSpec) -> Fleet:
    fleet = Fleet(id=tx.world.new_id(), project=project, name=name, current_name=name, spec=spec)
    FLEETS.create(tx, fleet, "Applied")
    return fleet


def _new_instance(tx: Transaction, fleet: Fleet, number: int, hostname: str, message: str) -> Instance:
    name = f"{fleet.name}-{number}"
    instance = Instance(
        id=tx.world.new_id(),
        project=fleet.project,
        name=name,
        current_name=name,
        number=number,
        fleet=fleet,
        backend=REMOTE,
        hostname=hostname,
        blocks=fleet.spec.blocks,
        held_blocks=0,
        created_at=tx.now,
        drained=False,
        ssh_revision=0,
        problem="",
        contact=Contact.unspecified,
        forced=False,
        holdings=[],
        machine=None,
    )
    INSTANCES.create(tx, instance, message)
    store.publish(tx, instance, topics.MEMBERSHIP)
    return instance


def _set_login(tx: Transaction, vault: Vault, instance: Instance, host: SshHost) -> None:
    if instance.ssh is None:  # a host that is added again may have been installed afresh
        tx.session.execute(
            delete(HostKey).where(HostKey.fleet_id == instance.fleet.id, HostKey.place == place_of(host))
        )
    public = copy_of(host)
    for login in (public.login, public.jump):
        if login.private_key:
            login.ClearField("private_key")
    instance.ssh, instance.sealed_ssh, instance.blocks = public, vault.seal(host.SerializeToString()), host.blocks
    if instance.contact != Contact.reachable:
        instance.ssh_revision, instance.problem = tx.revision, ""
