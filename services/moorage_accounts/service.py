"""Puts the accounts service together."""

from datetime import datetime, timedelta
from functools import partial

from moorage.api.accounts.v1 import accounts_pb2, internal_pb2, projects_pb2, secrets_pb2, users_pb2
from moorage.errors import FailedPrecondition
from moorage.wire.account_rules import FIRST_PROJECT
from moorage_accounts import keys, projects, tokens, topics, users
from moorage_accounts.api.accounts import AccountApi
from moorage_accounts.api.internal import InternalApi
from moorage_accounts.api.projects import ProjectApi
from moorage_accounts.api.secrets import SecretApi
from moorage_accounts.api.users import UserApi
from moorage_accounts.policy import Policy
from moorage_accounts.tables import SCHEMA, Project
from moorage_chassis.db.database import Transaction
from moorage_chassis.leader import Term
from moorage_chassis.rpc.calls import Endpoint
from moorage_chassis.service import Chassis, Service
from moorage_chassis.vault import Vault

FORGET_EVERY = timedelta(hours=1)


def build(chassis: Chassis, policy: Policy) -> Service:
    return Service(
        endpoints=[
            Endpoint.of(accounts_pb2, AccountApi(chassis)),
            Endpoint.of(users_pb2, UserApi(chassis)),
            Endpoint.of(projects_pb2, ProjectApi(chassis, policy)),
            Endpoint.of(secrets_pb2, SecretApi(chassis, policy)),
            Endpoint.of(internal_pb2, InternalApi(chassis)),
        ],
        schema=SCHEMA,
        prepare=lambda: chassis.db.write(lambda tx: found(tx, chassis.vault, policy)),
        duties=[partial(_retire, chassis)],
    )


def found(tx: Transaction, vault: Vault, policy: Policy) -> None:
    """Makes the signing key, the first admin and the settings' projects, unless they exist."""
    # A wrong encryption key is refused at the start, not at first use.
    keys.private_half(keys.current(tx.session) or keys.add(tx, vault), vault)
    admin = users.look_up(tx.session, users.FIRST_ADMIN) or users.add(tx, users.FIRST_ADMIN, admin=True)
    for name in (FIRST_PROJECT, *policy.projects):
        if not (tx.session.get(Project, name) or projects.add(tx, name, admin)).founded_by_admin:
            raise FailedPrecondition(
                f"The settings list `{name}`, a project that a user has made, and would hand it their credentials. "
                f"Choose another name, or take it out and use `moorage backend set --project {name}`."
            )


async def _retire(chassis: Chassis, term: Term) -> None:
    forget_at = chassis.world.now()

    def retire(tx: Transaction) -> None:
        keys.retire(tx)
        tokens.forget_dead(tx)

    async def run_pass() -> datetime:
        nonlocal forget_at
        retire_at = await chassis.db.read(keys.next_retirement)
        now, due = chassis.world.now(), min(retire_at or forget_at, forget_at)
        if due <= now:
            await term.write(retire)
            forget_at = now + FORGET_EVERY
        return due

    with chassis.db.wakeups.subscribe(topics.KEYS) as alarm:
        await chassis.reconcile("keys", run_pass, alarm)
