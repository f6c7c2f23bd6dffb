from collections.abc import AsyncIterator, Iterable

from google.protobuf.empty_pb2 import Empty
from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.accounts.v1.internal_pb2 import IssueAgentTokenRequest
from moorage.api.accounts.v1.internal_pb2_grpc import AccountsInternalServiceStub
from moorage.api.common.v1.allowance_pb2 import SetAllowancesRequest
from moorage.api.instances.v1 import fleets_pb2, renting_pb2
from moorage.api.instances.v1 import internal_pb2 as pb
from moorage.errors import NotFound, Unavailable
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.watch import watch
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_clouds.errors import Unsure
from moorage_instances import allocations, membership, restoring, store, topics, views
from moorage_instances.renting import allowances
from moorage_instances.renting.quotes import Quoter
from moorage_instances.tables import Instance, Order


class InternalApi:
    def __init__(self, chassis: Chassis, quoter: Quoter) -> None:
        self._quoter = quoter
        self._db = chassis.db
        self._vault = chassis.vault
        self._accounts = AccountsInternalServiceStub(chassis.peer("accounts"))

    async def watch_instances(
        self, request: pb.WatchInstancesRequest, caller: Caller
    ) -> AsyncIterator[pb.WatchInstancesResponse]:
        def read(session: Session, after: int | None) -> list[fleets_pb2.Instance]:
            return self._messages(store.changed_instances(session, after))

        async for items, position in watch(self._db, topics.INSTANCES, request.cursor, read):
            yield pb.WatchInstancesResponse(items=items, position=position)

    async def apply_plan(self, request: pb.ApplyPlanRequest, caller: Caller) -> pb.ApplyPlanResponse:
        changed = await self._db.write(lambda tx: self._messages(allocations.apply_plan(tx, request)))
        return pb.ApplyPlanResponse(instances=changed)

    async def find_instance(self, request: pb.FindInstanceRequest, caller: Caller) -> fleets_pb2.Instance:
        if instance := await self._db.read(
            lambda session: store.instances_by_id(session, [request.id]).get(request.id)
        ):
            return views.instance_message(instance)
        raise NotFound("There is no instance of that id.")

    async def set_caution(self, request: pb.SetCautionRequest, caller: Caller) -> fleets_pb2.Instance:
        def write(tx: Transaction) -> fleets_pb2.Instance:
            restoring.set_caution(tx, instance := tx.session.get_one(Instance, request.id), request.caution)
            return views.internal_message(instance, self._vault)

        return await self._db.write(write)

    async def watch_orders(
        self, request: pb.WatchOrdersRequest, caller: Caller
    ) -> AsyncIterator[pb.WatchOrdersResponse]:
        def read(session: Session, after: int | None) -> list[renting_pb2.Order]:
            query = select(Order).where(~Order.for_fleet, Order.revision > after if after else ~Order.released)
            return [views.order_message(order) for order in session.scalars(query)]

        async for items, position in watch(self._db, topics.ORDERS, request.cursor, read):
            yield pb.WatchOrdersResponse(items=items, position=position)

    async def quote_order(self, request: pb.QuoteOrderRequest, caller: Caller) -> pb.Quote:
        try:
            choices = await self._quoter.choices(request.spec, request.max_offers)
        except Unsure as error:
            raise Unavailable(str(error)) from None
        if not choices.possible:
            return pb.Quote(offers=choices.empty, refusal=choices.refusal)
        best = choices.possible[0]
        return pb.Quote(fleet=best.fleet.name if best.fleet else "", offers=best.offers)

    async def ensure_local_instance(
        self, request: pb.EnsureLocalInstanceRequest, caller: Caller
    ) -> pb.EnsureLocalInstanceResponse:
        def write(tx: Transaction) -> pb.EnsureLocalInstanceResponse:
            instance = membership.ensure_local(
                tx, request.project, request.blocks, off=request.off, price=request.price
            )
            return pb.EnsureLocalInstanceResponse(instance=views.instance_message(instance) if instance else None)

        reply = await self._db.write(write)
        if reply.HasField("instance"):
            token = await self._accounts.IssueAgentToken(IssueAgentTokenRequest(instance_id=reply.instance.id))
            reply.agent_token = token.value
        return reply

    async def set_allowances(self, request: SetAllowancesRequest, caller: Caller) -> Empty:
        await self._db.write(lambda tx: allowances.replace(tx, request.allowances))
        return Empty()

    async def set_expense(self, request: pb.SetExpenseRequest, caller: Caller) -> pb.SetExpenseResponse:
        return pb.SetExpenseResponse(refusal=await self._db.write(lambda tx: allowances.set_expense(tx, request)))

    def _messages(self, instances: Iterable[Instance]) -> list[fleets_pb2.Instance]:
        return [views.internal_message(instance, self._vault) for instance in instances]
