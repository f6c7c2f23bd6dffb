"""The one way in for a spec: it is checked, passed through the admin policies, and looked up in other services."""

from functools import partial
from typing import Any

from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.errors import InvalidArgument, Violation
from moorage.wire.spec_rules import secrets_named_in
from moorage_chassis.db.receipts import is_repeat
from moorage_chassis.policies.vetting import Vetted
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_jobs import admission
from moorage_jobs.planning import Planner
from moorage_jobs.policy import Policy
from moorage_jobs.project_secrets import ProjectSecrets


class Intake:
    def __init__(self, chassis: Chassis, policy: Policy, planner: Planner, secrets: ProjectSecrets) -> None:
        self._chassis = chassis
        self._check = partial(admission.check_spec, policy=policy)
        self._planner = planner
        self._secrets = secrets

    async def vet(self, spec: RunSpec, caller: Caller, project: str) -> Vetted[RunSpec]:
        """`spec` is as a user submitted it, so that no policy meets its own work."""
        vetted = await self._chassis.policies.vet(spec, caller, project, self._check)
        if vetted.effective.service.ingress.gateway_project not in ("", project):
            phrase = f"is refused: a service in `{project}` can use only that project's gateways"
            raise InvalidArgument.of_spec(Violation("gateway", phrase))
        return vetted

    async def vet_with_secrets(self, spec: RunSpec, caller: Caller, project: str) -> Vetted[RunSpec]:
        vetted = await self.vet(spec, caller, project)
        await self._secrets.values_for(project, vetted.effective)
        return vetted

    async def admit(self, spec: RunSpec, caller: Caller, request: Any) -> Vetted[RunSpec]:
        """For a spec that is about to be stored. That of a repeated request will not be, and passes as it is."""
        asks_others = self._chassis.policies.names or spec.volumes or secrets_named_in(spec)
        if asks_others and await is_repeat(self._chassis.db, caller.id, request):
            return Vetted(spec, spec)
        vetted = await self.vet_with_secrets(spec, caller, request.project)
        await self._planner.checked_volumes(request.project, vetted.effective)
        return vetted
