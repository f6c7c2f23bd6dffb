"""The versions of a service: applying one, returning to one, and how two differ."""

import json
from collections.abc import Iterator
from typing import Any

from google.protobuf.json_format import MessageToDict
from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from moorage.api.jobs.v1.deployment_pb2 import Change
from moorage.api.jobs.v1.internal_pb2 import GroupState, ServiceRecord
from moorage.api.jobs.v1.service_spec_pb2 import ReplicaGroup, Replicas
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.errors import FailedPrecondition, NotFound
from moorage.wire.messages import copy_of
from moorage.wire.replicas import names_its_port, replica_groups, replica_spec
from moorage.wire.times import timestamp
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.rpc.access import Caller
from moorage_chassis.vault import Vault
from moorage_jobs import admission, specs, submission, topics
from moorage_jobs.tables import SERVICES, Replica, Run, Service, Version

KEPT_VERSIONS = 20
MAX_CHANGES = 200
MAX_VALUE = 500
# These say how a replica gets its host, and nothing of what it does there.
_LIVE_KEYS = ("priority", "idle_duration", "tags", "reuse_only")


def found(tx: Transaction, vault: Vault, caller: Caller, project: str, spec: RunSpec) -> Service:
    admission.check_uploads(tx.session, project, spec)
    named = copy_of(spec)
    named.name = submission.take_name(tx, project, spec.name)
    run = submission.new_run(tx, vault, caller, project, named)
    run.is_service, run.sealed_secrets = True, None
    record = ServiceRecord(id=run.id, project=project, name=run.name, live=True)
    service = Service(run=run, run_id=run.id, version=0, record=record, revision=tx.revision)
    tx.session.add(service)
    _add(tx, vault, caller, service, named)
    return service


def apply(tx: Transaction, vault: Vault, caller: Caller, service: Service, spec: RunSpec) -> None:
    if service.run.fingerprint != vault.fingerprint(spec):
        admission.check_uploads(tx.session, service.run.project, spec)
        _add(tx, vault, caller, service, spec)
        SERVICES.move(tx, service.run, service.run.status, f"{caller.name} applied version {service.version}")


def roll_back(tx: Transaction, vault: Vault, caller: Caller, service: Service, number: int) -> None:
    query = select(Version).where(Version.run_id == service.run_id, Version.number < service.version)
    earlier, name = tx.session.scalars(query.order_by(Version.number.desc())).all(), service.run.name
    if not earlier:
        raise FailedPrecondition(f"`{name}` has no earlier version.")
    fitting = (each for each in earlier if (each.number == number if number else not each.never_ready))
    if (chosen := next(fitting, None if number else earlier[0])) is None:
        raise NotFound(f"`{name}` has the earlier versions {earlier[-1].number} to {earlier[0].number}, and no other.")
    _add(tx, vault, caller, service, spec_of(chosen, vault))
    SERVICES.move(
        tx,
        service.run,
        service.run.status,
        f"{caller.name} returned to version {chosen.number}, as version {service.version}",
    )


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


def changes(before: RunSpec, after: RunSpec) -> list[Change]:
    old, new = (dict(_leaves("", MessageToDict(each, preserving_proto_field_name=True))) for each in (before, after))

    def shown(field: str, value: str | None, secret: str) -> str:
        if value is None:
            return ""
        if field.startswith(("secret_env.", "registry_auth.")):
            return secret
        return f"content {value[:8]}" if field.endswith("].upload") else value[:MAX_VALUE] or '""'

    return [
        Change(
            field=field,
            before=shown(field, old.get(field), "(a secret)"),
            after=shown(field, new.get(field), "(a new secret)"),
        )
        for field in sorted(old.keys() | new.keys())
        if old.get(field) != new.get(field)
    ][:MAX_CHANGES]


def _leaves(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(f"{path}.{key}" if path else key, item)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _leaves(f"{path}[{index}]", item)
    else:
        yield path, value if isinstance(value, str) else json.dumps(value)


def _add(tx: Transaction, vault: Vault, caller: Caller, service: Service, spec: RunSpec) -> None:
    """Its replicas run with the rights of whoever applied it, and not of the service's founder."""
    run: Run = service.run
    run.spec, sealed = specs.seal_secrets(spec, vault)
    run.fingerprint, run.failing_since = vault.fingerprint(spec), None
    service.version += 1
    tx.session.flush()
    tx.session.add(
        Version(
            run_id=run.id,
            number=service.version,
            spec=run.spec,
            sealed_secrets=sealed,
            user_id=caller.id,
            user_name=caller.name,
            admin=caller.admin,
        )
    )
    forget(tx, service, before=service.version - KEPT_VERSIONS)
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
