"""The project's secrets that a spec names. Accounts has their values, which only pass through here."""

from collections.abc import Mapping

import grpc

from moorage.api.accounts.v1.internal_pb2 import ResolveSecretsRequest
from moorage.api.accounts.v1.internal_pb2_grpc import AccountsInternalServiceStub
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.errors import FailedPrecondition, Unavailable
from moorage.wire.references import SECRETS
from moorage.wire.spec_rules import secrets_named_in, variable_problems
from moorage_chassis.service import Chassis

PATIENCE = 5.0
NAMES_SHOWN = 5


class ProjectSecrets:
    def __init__(self, chassis: Chassis) -> None:
        self._accounts = AccountsInternalServiceStub(chassis.peer("accounts"))

    async def values_for(self, project: str, spec: RunSpec) -> Mapping[str, str]:
        """Fails if one is missing."""
        if not (names := sorted(set(secrets_named_in(spec)))):
            return {}
        try:
            request = ResolveSecretsRequest(project=project, names=names)
            values: Mapping[str, str] = (await self._accounts.ResolveSecrets(request, timeout=PATIENCE)).values
        except grpc.aio.AioRpcError as error:
            if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                raise
            raise Unavailable("The server cannot read secrets until its accounts service is up.") from None
        if missing := [name[:60] for name in names if name not in values]:
            listing = ", ".join(f"`{name}`" for name in missing[:NAMES_SHOWN])
            raise FailedPrecondition(
                f"The project `{project}` has no secret {listing}. `moorage secret set {missing[0]}` makes one.",
                reason="SECRET_NOT_FOUND",
            )
        return values


def filled_texts(spec: RunSpec, values: Mapping[str, str]) -> RunSpec:
    """Its `env` and `registry_auth`, as the job gets them."""
    filled = RunSpec(env={name: SECRETS.fill(text, values) for name, text in spec.env.items()})
    if spec.HasField("registry_auth"):
        filled.registry_auth.username = SECRETS.fill(spec.registry_auth.username, values)
        filled.registry_auth.password = SECRETS.fill(spec.registry_auth.password, values)
    for field, problem in variable_problems(filled.env, {}):
        raise FailedPrecondition(f"With its secrets, `{field}` {problem}.")
    return filled
