"""The versions of a service: applying one, and returning to one."""

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from moorage.api.jobs.v1.internal_pb2 import GroupState, ServiceRecord
from moorage.api.jobs.v1.service_spec_pb2 import ReplicaGroup, Replicas
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.errors import FailedPrecondition, NotFound
from moorage.wire.messages import copy_of
from moorage.wire.replicas import names_its_port, replica_groups, replica_spec
from moorage.wire.times import timestamp
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.policies.vetting import Vetted
from moorage_chassis.rpc.access import Caller
from moorage_chassis.rpc.tokens import Kind
from moorage_chassis.vault import Vault
from moorage_jobs import admission, specs, submission, topics, uploads
from moorage_jobs.tables import SERVICES, Replica, Service, Version

KEPT_VERSIONS = 20
# These say how a replica gets its host, and nothing of what it does there.
_LIVE_KEYS = ("priority", "idle_duration", "tags", "reuse_only")


def found(tx: Transaction, vault: Vault, caller: Caller, project: str, vetted: Vetted[RunSpec]) -> Service:
    named, submitted = copy_of(vetted.effective), copy_of(vetted.submitted)
    named.name = submitted.name = submission.take_name(tx, project, named.name)
    run = submission.new_run(tx, vault, caller, project, named)
    run.is_service, run.sealed_secrets = True, None
    record = ServiceRecord(id=run.id, project=project, name=run.name, live=True)
    service = Service(run=run, run_id=run.id, version=0, record=record, revision=tx.revision)
    tx.session.add(service)
    _add(tx, vault, caller, service, Vetted(submitted, named, vetted.changes))
    return service


def apply(tx: Transaction, vault: Vault, caller: Caller, service: Service, vetted: Vetted[RunSpec]) -> None:
    if service.run.fingerprint != vault.fingerprint(vetted.effective):
        _add(tx, vault, caller, service, vetted)
        SERVICES.move(tx, service.run, service.run.status, f"{caller.name} applied version {service.version}")


def to_return_to(session: Session, service: Service, number: int) -> Version:
    """Zero means the last that has worked."""
    query = select(Version).where(Version.run_id == service.run_id, Version.number < service.version)
    kept, name = session.scalars(query.order_by(Version.number.desc())).all(), service.run.name
    if not kept:
        raise FailedPrecondition(f"`{name}` has no earlier version.")
    fitting = (each for each in kept if (each.number == number if number else not each.never_ready))
    if (chosen := next(fitting, None if number else kept[0])) is None:
        raise NotFound(f"`{name}` has the earlier versions {kept[-1].number} to {kept[0].number}, and no other.")
    return chosen


def roll_back(
    tx: Transaction, vault: Vault, caller: Caller, service: Service, earlier: Version, vetted: Vetted[RunSpec]
) -> None:
    """It stays its author's, whose secrets it may hold, and has an admin's rights only if both have them."""
    _add(
        tx,
        vault,
        Caller(Kind.USER, earlier.user_id, earlier.user_name, earlier.admin and caller.admin),
        service,
        vetted,
    )
    message = f"{caller.name} returned to version {earlier.number}, as version {service.version}"
    SERVICES.move(tx, service.run, service.run.status, message)


def scale(tx: Transaction, service: Service, name: str, desired: int) -> None:
    record = copy_of(service.record)
    for group in record.groups:
        if group.name == name and group.desired != (count := _within(group.replicas, desired)):
            journal.note(tx, service.run, f"Scaling {f'`{name}` ' * bool(name)}from {group.desired} to {count}")
            group.desired = count
            group.scale_time.FromDatetime(tx.now)
    publish(tx, service, record)


def current(session: Session, service: Service) -> Version:
    return session.get_one(Version, (service.run_id, service.version))


def spec_of(version: Version, vault: Vault) -> RunSpec:
    return specs.whole_spec(version.spec, version.sealed_secrets, vault)


def forget(tx: Transaction, service: Service, *, before: int) -> None:
    tx.session.execute(delete(Version).where(Version.run_id == service.run_id, Version.number < before))


def would_roll(vault: Vault, service: Service, spec: RunSpec) -> bool:
    templates = {group.name: _template(vault, spec, group) for group in replica_groups(spec)}
    return any(templates.get(group.name) != group.template for group in service.record.groups)


def _add(tx: Transaction, vault: Vault, caller: Caller, service: Service, vetted: Vetted[RunSpec]) -> None:
    """Its replicas run with the rights of whoever applied it, and not of the service's founder."""
    run, spec = service.run, vetted.effective
    admission.check_uploads(tx.session, run.project, spec)
    run.spec, sealed = specs.seal_secrets(spec, vault)
    run.fingerprint, run.failing_since = vault.fingerprint(spec), None
    service.version += 1
    tx.session.flush()
    tx.session.add(
        version := Version(
            run_id=run.id,
            number=service.version,
            spec=run.spec,
            sealed_secrets=sealed,
            user_id=caller.id,
            user_name=caller.name,
            admin=caller.admin,
        )
    )
    submission.keep_submitted(tx, vault, run, version, vetted)
    forget(tx, service, before=service.version - KEPT_VERSIONS)
    uploads.keep_for_versions(tx, run)
    record, earlier = copy_of(service.record), {group.name: group for group in service.record.groups}
    record.ingress.CopyFrom(spec.service.ingress)
    del record.groups[:]
    names = {group.name for group in replica_groups(spec)}
    # A group that takes the place of others must not start from its minimum under their load.
    inherited = sum(each.desired for each in earlier.values() if each.name not in names)
    for group in replica_groups(spec):
        template, known = _template(vault, spec, group), earlier.get(group.name)
        state = GroupState(name=group.name, template=template, scale_time=timestamp(tx.now))
        state.fixed_port = names_its_port(replica_spec(spec, group))
        if known and known.template == template:
            state = copy_of(known)
        state.replicas.CopyFrom(group.replicas)
        state.desired = _within(group.replicas, known.desired if known else inherited)
        record.groups.append(state)
        unchanged = Replica.service_id == run.id, Replica.group == group.name, Replica.template == template
        tx.session.execute(update(Replica).where(*unchanged, Replica.live).values(version=service.version))
    publish(tx, service, record)


def publish(tx: Transaction, service: Service, record: ServiceRecord) -> None:
    if record != service.record:
        service.record, service.revision = record, tx.revision
        tx.wake(topics.SERVICE_RECORDS)


def _within(replicas: Replicas, count: int) -> int:
    return min(max(count, replicas.min), replicas.max)


def _template(vault: Vault, spec: RunSpec, group: ReplicaGroup) -> bytes:
    own = replica_spec(spec, group)
    for key in _LIVE_KEYS:
        own.ClearField(key)  # type: ignore[arg-type]
    for entry in (*own.files, *own.repos):  # a colleague has the same files in another folder
        entry.ClearField("local_path")
    return vault.fingerprint(own)
