"""The life of one replica."""

from datetime import timedelta
from ipaddress import ip_address

from sqlalchemy import select, update

from moorage.api.jobs.v1.agent_pb2 import Health
from moorage.api.jobs.v1.internal_pb2 import GroupState, ReplicaRecord, Shape
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.wire.backends import LOCAL
from moorage.wire.messages import copy_of
from moorage.wire.replicas import span
from moorage_chassis.db.database import Transaction
from moorage_chassis.rpc.access import Caller
from moorage_chassis.rpc.tokens import Kind
from moorage_chassis.vault import Vault
from moorage_jobs import notices, progress, specs, store, submission, topics
from moorage_jobs.deploying.store import phase_of, port_holders
from moorage_jobs.tables import Attempt, Replica, Service, Version

FOREVER = timedelta(days=36500)


def start(
    tx: Transaction,
    vault: Vault,
    service: Service,
    version: Version,
    group: GroupState,
    spec: RunSpec,
    *,
    has_siblings: bool,
    patience: timedelta,
    log_quota: int,
) -> Replica:
    """It has its service's place in the queue."""
    owner = Caller(Kind.USER, version.user_id, version.user_name, version.admin)
    run = submission.new_run(
        tx, vault, owner, service.run.project, spec, parent=service.run, replica_num=service.replicas_started
    )
    shape = specs.shape_of(spec, run.project, owner.name, admin=owner.admin)
    shape.lets_others_pass = has_siblings
    if group.fixed_port:
        shape.port = spec.service.port
    stored = shape.SerializeToString(deterministic=True)
    gang = submission.enqueue(tx, run, number=1, shape=stored, log_quota=log_quota, patience=patience)
    replica = Replica(
        run=run,
        attempt=gang[0],
        service_id=service.run_id,
        number=run.replica_num,
        group=group.name,
        version=version.number,
        template=group.template,
        health=Health(),
        port=shape.port,
        fixed_port=group.fixed_port,
        live=True,
        was_ready=False,
        routed=False,
        farewell="",
        drained=False,
    )
    tx.session.add(replica)
    service.replicas_started += 1
    return replica


def avoid_port_holders(tx: Transaction, replica: Replica) -> None:
    """For one in the queue. It waits for the port without limit."""
    shape = Shape.FromString(replica.attempt.shape)
    if (holders := port_holders(tx.session, shape.port)) != list(shape.port_holders):
        shape.port_holders[:] = holders
        for attempt in store.gang_of(tx.session, replica.attempt):
            attempt.shape, attempt.revision = shape.SerializeToString(deterministic=True), tx.revision
            attempt.give_up_at = tx.now + FOREVER
        tx.wake(topics.SCHEDULE)


def note_end(tx: Transaction, replica: Replica) -> None:
    replica.live = False
    if replica.port:
        tx.session.execute(update(Service).where(Service.waits_for_port).values(due_at=tx.now))
        tx.wake(topics.DEPLOY)


def retire(tx: Transaction, replica: Replica, service_spec: RunSpec, why: str) -> None:
    """One that an Envoy may know is drained first."""
    replica.farewell = why
    if replica.was_ready:
        replica.drain_until = tx.now + span(service_spec.service, "drain_timeout")
    else:
        stop(tx, replica)


def stop(tx: Transaction, replica: Replica) -> None:
    progress.retire(tx, store.gang_of(tx.session, replica.attempt))


def record_health(tx: Transaction, attempt: Attempt, health: Health) -> None:
    replica = tx.session.get(Replica, attempt.run_id)
    if replica is None or replica.attempt_id != attempt.id or not replica.run.active:
        return
    if not is_routable(health):
        health = Health(message="Its host has reported an address or a port that cannot be")
    if not health.ready and (replica.health.ready or not replica.unready_since):
        replica.unready_since = tx.now
    replica.health = copy_of(health)
    replica.health.message = health.message.replace("\0", "")[: progress.MAX_MESSAGE]
    replica.port = health.port or replica.port
    replica.was_ready |= health.ready
    replica.routed &= health.ready
    notices.note_change(tx, attempt.run)


def is_routable(health: Health) -> bool:
    """Envoy refuses a whole update for one bad address, and all projects share it."""
    try:
        addresses = [ip_address(text) for text in (health.address, health.outer_address) if text]
    except ValueError:
        return False
    ports = health.port, health.beacon_port
    return all(port in range(1 << 16) for port in ports) and not any("%" in str(each) for each in addresses)


def record_routing(tx: Transaction, routed: set[str], drained: set[str]) -> None:
    for replica in tx.session.scalars(select(Replica).where(Replica.attempt_id.in_(routed | drained))).all():
        replica.routed = replica.attempt_id in routed and replica.health.ready
        replica.drained = replica.attempt_id in drained and replica.drain_until is not None
        notices.note_change(tx, replica.run)


def record_of(replica: Replica) -> ReplicaRecord:
    health, placement = copy_of(replica.health), replica.attempt.placement
    assert placement is not None
    health.ClearField("message")
    return ReplicaRecord(
        attempt_id=replica.attempt_id,
        number=replica.number,
        instance_id=placement.instance_id,
        local=placement.fleet == LOCAL,
        health=health,
        phase=phase_of(replica),
    )
