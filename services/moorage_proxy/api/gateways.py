import ssl
from collections.abc import Callable

from google.protobuf.empty_pb2 import Empty
from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.proxy.v1 import gateways_pb2 as pb
from moorage.errors import InvalidArgument, Unauthenticated
from moorage.wire.differences import without_secrets
from moorage.wire.gateway_rules import DEFAULT_NAME, violations_of_gateway
from moorage.wire.messages import as_word, copy_of
from moorage.wire.times import timestamp
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.paging import read_page
from moorage_chassis.db.receipts import is_repeat, once
from moorage_chassis.envoy.credentials import credential_for
from moorage_chassis.policies.vetting import Vetted
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_proxy.gateways import store
from moorage_proxy.policy import Policy
from moorage_proxy.steering.envoys import Envoys
from moorage_proxy.steering.surveyor import Surveyor
from moorage_proxy.tables import Gateway

Change = pb.ApplyGatewayRequest | pb.DeleteGatewayRequest | pb.InviteEnvoyRequest | pb.EvictEnvoyRequest


class GatewayApi:
    def __init__(self, chassis: Chassis, surveyor: Surveyor, envoys: Envoys, policy: Policy) -> None:
        self._chassis = chassis
        self._surveyor = surveyor
        self._envoys = envoys
        self._policy = policy

    async def plan_gateway(self, request: pb.PlanGatewayRequest, caller: Caller) -> pb.GatewayPlan:
        vetted = await self._vet(request.spec, caller, request.project)
        return pb.GatewayPlan(effective_spec=without_secrets(vetted.effective), policy_changes=vetted.changes)

    async def apply_gateway(self, request: pb.ApplyGatewayRequest, caller: Caller) -> pb.Gateway:
        if not await is_repeat(self._chassis.db, caller.id, request):
            vetted = await self._vet(request.spec, caller, request.project)

        def apply(tx: Transaction) -> str:
            if not caller.admin:
                store.check_claim(tx.session, request.project, vetted.effective, self._policy.api_address)
            row = store.apply(tx, self._chassis.vault, request.project, vetted.effective)
            row.submitted_domain = vetted.submitted.domain
            return row.name

        name = await self._change(request, caller, apply)
        await self._envoys.catch_up(await self._surveyor.current())  # to learn whether its ports could be opened
        return await self.get_gateway(pb.GetGatewayRequest(project=request.project, name=name), caller)

    async def get_gateway(self, request: pb.GetGatewayRequest, caller: Caller) -> pb.Gateway:
        found = await self._chassis.db.read(lambda session: _view(store.find(session, request.project, request.name)))
        return await self._with_envoys(found)

    async def list_gateways(self, request: pb.ListGatewaysRequest, caller: Caller) -> pb.ListGatewaysResponse:
        def read(session: Session) -> tuple[list[pb.Gateway], str]:
            query = select(Gateway).where(Gateway.project == request.project)
            rows, token = read_page(session, query, Gateway.name, request)
            return list(map(_view, rows)), token

        found, token = await self._chassis.db.read(read)
        return pb.ListGatewaysResponse(
            gateways=[await self._with_envoys(each) for each in found], next_page_token=token
        )

    async def delete_gateway(self, request: pb.DeleteGatewayRequest, caller: Caller) -> Empty:
        await self._change(request, caller, lambda tx: store.delete(tx, request.project, request.name))
        return Empty()

    async def invite_envoy(self, request: pb.InviteEnvoyRequest, caller: Caller) -> pb.EnvoyInvitation:
        envoy_id = await self._change(request, caller, lambda tx: store.invite(tx, request.project, request.name))
        ticket = pb.EnvoyTicket(
            address=self._policy.api_address,
            ca=ssl.PEM_cert_to_DER_cert(self._policy.api_ca),
            tls=self._policy.api_has_tls,
            credential=credential_for(envoy_id, self._chassis.wiring.service_key.encode()),
        )
        return pb.EnvoyInvitation(id=envoy_id, token=as_word(ticket))

    async def evict_envoy(self, request: pb.EvictEnvoyRequest, caller: Caller) -> pb.Gateway:
        await self._change(request, caller, lambda tx: store.evict(tx, request.project, request.name, request.id))
        return await self.get_gateway(pb.GetGatewayRequest(project=request.project, name=request.name), caller)

    async def check_envoy(self, request: pb.CheckEnvoyRequest, caller: Caller) -> Empty:
        if not (await self._surveyor.current()).knows(caller.id):
            raise Unauthenticated("That token has been evicted. `moorage gateway invite` makes another.")
        return Empty()

    async def _vet(self, spec: pb.GatewaySpec, caller: Caller, project: str) -> Vetted[pb.GatewaySpec]:
        """`gateway update` sends back the domain that the policies have made, and they must not get that."""

        def check(each: pb.GatewaySpec) -> None:
            if violations := violations_of_gateway(each, project):
                raise InvalidArgument.of_spec(*violations)

        spec, policies = copy_of(spec), self._chassis.policies
        if policies.names:
            same = (
                Gateway.project == project,
                Gateway.name == (spec.name or DEFAULT_NAME),
                Gateway.domain == spec.domain,
            )
            query = select(Gateway.submitted_domain).where(*same)
            submitted = await self._chassis.db.read(lambda session: session.scalar(query))
            spec.domain = submitted or spec.domain
        return await policies.vet(spec, caller, project, check)

    async def _change(self, request: Change, caller: Caller, act: Callable[[Transaction], str]) -> str:
        vault = self._chassis.vault
        result = await self._chassis.db.write(
            lambda tx: once(tx, vault, caller.id, request, lambda: act(tx)), actor=caller.name
        )
        await self._surveyor.read_fronts()  # so that the caller's next call sees the change
        return result

    async def _with_envoys(self, gateway: pb.Gateway) -> pb.Gateway:
        front = next((each for each in (await self._surveyor.current()).fronts if each.id == gateway.id), None)
        gateway.problem = ". ".join(self._envoys.refusals(front))
        for invited in gateway.envoys:
            invited.connected.extend(
                sorted(each.node.cluster for each in self._envoys if each.credential_id == invited.id)
            )
        return gateway


def _view(row: Gateway) -> pb.Gateway:
    gateway = pb.Gateway(id=row.id, project=row.project, spec=row.spec)
    gateway.spec.default = row.is_default
    for each in row.certificates:
        gateway.certificates.add(hostname=each.hostname, expire_time=timestamp(each.expires_at), problem=each.problem)
    for invited in row.envoys:
        gateway.envoys.add(id=invited.id, create_time=timestamp(invited.created_at))
    return gateway
