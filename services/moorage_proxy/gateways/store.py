"""Queries and changes on gateways."""

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from moorage.api.proxy.v1.gateways_pb2 import GatewaySpec
from moorage.errors import AlreadyExists, NotFound, PermissionDenied, ResourceExhausted
from moorage.wire.gateway_rules import DEFAULT_NAME, domain_of
from moorage.wire.messages import copy_of
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.vault import Vault
from moorage_proxy import topics
from moorage_proxy.gateways import certificates
from moorage_proxy.landscape import Front, Keys
from moorage_proxy.tables import Certificate, Gateway, InvitedEnvoy

MAX_GATEWAYS = 20
MAX_ENVOYS = 100


def find(session: Session, project: str, name: str) -> Gateway:
    row = session.scalar(select(Gateway).where(Gateway.project == project, Gateway.name == name))
    if row is None:
        raise NotFound(f"There is no gateway `{name}` in the project `{project}`.", reason="GATEWAY_NOT_FOUND")
    return row


def fronts(session: Session, vault: Vault) -> tuple[Front, ...]:
    return tuple(
        Front(
            id=row.id,
            project=row.project,
            name=row.name,
            domain=row.domain,
            is_default=row.is_default,
            has_https=row.spec.HasField("certificate"),
            uses_acme=row.spec.HasField("acme"),
            envoy_ids=frozenset(each.id for each in row.envoys),
            certificates={each.hostname: _keys_of(each, vault) for each in row.certificates if each.sealed_key},
        )
        for row in session.scalars(select(Gateway).order_by(Gateway.domain))
    )


def apply(tx: Transaction, vault: Vault, project: str, given: GatewaySpec) -> Gateway:
    spec = copy_of(given)
    spec.name, spec.domain = spec.name or DEFAULT_NAME, domain_of(spec, project)
    rival = tx.session.scalar(select(Gateway).where(Gateway.domain == spec.domain))
    if rival and (rival.project, rival.name) != (project, spec.name):
        whose = f"The gateway `{rival.name}`" if rival.project == project else "Another project's gateway"
        raise AlreadyExists(f"{whose} has the domain {spec.domain} already.")
    siblings = tx.session.scalars(select(Gateway).where(Gateway.project == project)).all()
    if (row := next((each for each in siblings if each.name == spec.name), None)) is None:
        if len(siblings) >= MAX_GATEWAYS:
            raise ResourceExhausted(f"A project may have at most {MAX_GATEWAYS} gateways.")
        is_first = not any(each.is_default for each in siblings)
        row = Gateway(id=tx.world.new_id(), project=project, name=spec.name, is_default=is_first, spec=GatewaySpec())
    _settle_certificates(tx, vault, row, spec)
    if spec.default:
        tx.session.execute(update(Gateway).where(Gateway.project == project).values(is_default=False))
    row.is_default = spec.default if spec.HasField("default") else row.is_default
    row.spec, row.domain = spec, spec.domain
    tx.session.add(row)
    _note(tx, row, f"Applied, for {spec.domain}")
    tx.wake(topics.GATEWAYS, topics.CERTIFICATES)
    return row


def check_claim(session: Session, project: str, spec: GatewaySpec, server: str) -> None:
    """Whoever has a domain gets certificates for the names in it that lead here."""
    domain, taken = domain_of(spec, project), session.execute(select(Gateway.domain, Gateway.project)).all()
    if (domain, project) in taken:
        return
    for other in (server.rpartition(":")[0].lower(), *(name for name, owner in taken if owner != project)):
        if f".{domain}".endswith(f".{other}") or other.endswith(f".{domain}"):
            raise PermissionDenied(
                f"{domain} overlaps the server's name or another project's domain. Only a global admin may give it out."
            )


def delete(tx: Transaction, project: str, name: str) -> str:
    tx.session.delete(row := find(tx.session, project, name))
    _note(tx, row, "Deleted")
    tx.wake(topics.GATEWAYS)
    return name


def invite(tx: Transaction, project: str, name: str) -> str:
    row = find(tx.session, project, name)
    if len(row.envoys) >= MAX_ENVOYS:
        raise ResourceExhausted(f"A gateway may have at most {MAX_ENVOYS} credentials. Evict one.")
    row.envoys.append(invited := InvitedEnvoy(id=tx.world.new_id().replace("-", "")[:12], created_at=tx.now))
    _note(tx, row, f"Invited the Envoy `{invited.id}`")
    tx.wake(topics.GATEWAYS)
    return invited.id


def evict(tx: Transaction, project: str, name: str, envoy_id: str) -> str:
    row = find(tx.session, project, name)
    if (invited := next((each for each in row.envoys if each.id == envoy_id), None)) is None:
        raise NotFound(f"The gateway `{name}` has no Envoy `{envoy_id}`. `moorage gateway get {name}` lists them.")
    row.envoys.remove(invited)
    _note(tx, row, f"Evicted the Envoy `{envoy_id}`")
    tx.wake(topics.GATEWAYS)
    return envoy_id


def keep(row: Certificate, keys: Keys, vault: Vault) -> None:
    row.chain, row.sealed_key = keys.chain, vault.seal(keys.private_key.encode())
    row.due_at, row.expires_at = certificates.renewal_and_expiry(keys.chain)
    row.problem, row.failures = "", 0


def _settle_certificates(tx: Transaction, vault: Vault, row: Gateway, spec: GatewaySpec) -> None:
    """Takes the key out of `spec`."""
    earlier = next((each for each in row.certificates if each.hostname.startswith("*")), None)
    if spec.HasField("acme") and row.spec.HasField("acme") and row.domain == spec.domain:
        for each in row.certificates:  # applying it again says that the cause may have been mended
            each.due_at = tx.now if each.failures else each.due_at
        return
    key = spec.supplied.private_key or (_keys_of(earlier, vault).private_key if earlier else "")
    keys = certificates.checked(spec.supplied.chain, key, spec.domain, tx.now) if spec.HasField("supplied") else None
    row.certificates.clear()
    tx.session.flush()
    if keys:
        spec.supplied.chain, spec.supplied.private_key = keys.chain, ""
        row.certificates.append(Certificate(hostname=f"*.{spec.domain}"))
        keep(row.certificates[0], keys, vault)


def _keys_of(row: Certificate, vault: Vault) -> Keys:
    return Keys(row.chain, vault.unseal(row.sealed_key or b"").decode())


def _note(tx: Transaction, row: Gateway, message: str) -> None:
    journal.note(tx, journal.Thing(row.project, "gateway", row.id, row.name), message)
