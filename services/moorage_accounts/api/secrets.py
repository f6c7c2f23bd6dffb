from google.protobuf.empty_pb2 import Empty
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from moorage.api.accounts.v1 import secrets_pb2 as pb
from moorage.errors import InvalidArgument, NotFound, PermissionDenied, ResourceExhausted, Violation
from moorage.wire.account_rules import MAX_SECRET, check_name
from moorage.wire.times import timestamp
from moorage_accounts.api.changes import change
from moorage_accounts.policy import Policy
from moorage_accounts.tables import Secret
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.paging import read_page
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis

MAX_SECRETS = 1000


class SecretApi:
    def __init__(self, chassis: Chassis, policy: Policy) -> None:
        self._chassis = chassis
        self._policy = policy

    async def list_secrets(self, request: pb.ListSecretsRequest, caller: Caller) -> pb.ListSecretsResponse:
        def read(session: Session) -> pb.ListSecretsResponse:
            query = select(Secret).where(Secret.project == request.project)
            rows, token = read_page(session, query, Secret.name, request)
            return pb.ListSecretsResponse(secrets=map(_message, rows), next_page_token=token)

        return await self._chassis.db.read(read)

    async def get_secret(self, request: pb.GetSecretRequest, caller: Caller) -> pb.Secret:
        return await self._chassis.db.read(lambda session: _message(_find(session, request.project, request.name)))

    async def set_secret(self, request: pb.SetSecretRequest, caller: Caller) -> pb.Secret:
        def put(tx: Transaction) -> str:
            if (secret := tx.session.get(Secret, (project, request.name))) is None:
                if (tx.session.scalar(select(func.count()).where(Secret.project == project)) or 0) >= MAX_SECRETS:
                    raise ResourceExhausted(f"A project may have at most {MAX_SECRETS:,} secrets.")
                secret = Secret(project=project, name=request.name)
            secret.sealed_value = self._chassis.vault.seal(request.value.encode())
            secret.updated_at, secret.updated_by = tx.now, caller.name
            tx.session.add(secret)
            return _note(tx, secret, "Set")

        project = request.project
        self._check_role(caller)
        check_name("secret", request.name)
        if not 0 < len(request.value) <= MAX_SECRET:
            raise InvalidArgument.of(Violation("value", f"must be 1 to {MAX_SECRET:,} characters"))
        return await change(
            self._chassis, request, caller, put, lambda tx, name: _message(_find(tx.session, project, name))
        )

    async def delete_secret(self, request: pb.DeleteSecretRequest, caller: Caller) -> Empty:
        def delete(tx: Transaction) -> str:
            tx.session.delete(secret := _find(tx.session, request.project, request.name))
            return _note(tx, secret, "Deleted")

        self._check_role(caller)
        return await change(self._chassis, request, caller, delete, lambda *_: Empty())

    def _check_role(self, caller: Caller) -> None:
        if not (caller.is_project_admin or self._policy.managers_set_secrets):
            raise PermissionDenied("Only a project's admins may change its secrets on this server.")


def _find(session: Session, project: str, name: str) -> Secret:
    if secret := session.get(Secret, (project, name)):
        return secret
    raise NotFound(f"The project `{project}` has no secret `{name[:200]}`.", reason="SECRET_NOT_FOUND")


def _note(tx: Transaction, secret: Secret, message: str) -> str:
    journal.note(tx, journal.Thing(secret.project, "secret", secret.name, secret.name), message)
    return secret.name


def _message(secret: Secret) -> pb.Secret:
    return pb.Secret(name=secret.name, update_time=timestamp(secret.updated_at), updated_by=secret.updated_by)
