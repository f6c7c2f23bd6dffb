import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial

from google.protobuf.empty_pb2 import Empty
from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.accounts.v1.internal_pb2 import WatchAccessRequest
from moorage.api.accounts.v1.internal_pb2_grpc import AccountsInternalServiceStub
from moorage.api.ledger.v1 import limits_pb2 as pb
from moorage.errors import FailedPrecondition, InvalidArgument, NotFound, Violation
from moorage.wire.times import timestamp
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.paging import read_page
from moorage_chassis.db.receipts import once
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_ledger import topics
from moorage_ledger.limits import budgets, store, usage
from moorage_ledger.tables import Limit

PATIENCE = 25  # a client waits 30 seconds
MOST = {"gpus": 10**6, "price": 10**9, "budget": 10**9}
LONGEST_GRACE = timedelta(days=31)


class LimitApi:
    def __init__(self, chassis: Chassis) -> None:
        self._chassis = chassis
        self._db = chassis.db
        self._accounts = AccountsInternalServiceStub(chassis.peer("accounts"))

    async def list_limits(self, request: pb.ListLimitsRequest, caller: Caller) -> pb.ListLimitsResponse:
        def read(session: Session) -> pb.ListLimitsResponse:
            query = select(Limit).where(Limit.project == request.project)
            rows, token = read_page(session, query, Limit.user_name, request)
            return pb.ListLimitsResponse(limits=self._messages(session, rows), next_page_token=token)

        return await self._db.read(read)

    async def set_limit(self, request: pb.SetLimitRequest, caller: Caller) -> pb.Limit:
        def read(session: Session) -> pb.Limit:
            if limit := session.get(Limit, (request.project, request.spec.user)):
                return self._messages(session, [limit])[0]
            raise NotFound("That limit was set, and has been removed since.", reason="LIMIT_NOT_FOUND")

        _check(request.spec)
        if request.spec.user and not await self._is_user(request.spec.user):
            raise NotFound(f"There is no user `{request.spec.user[:60]}`.", reason="USER_NOT_FOUND")
        await self._change(request, caller, lambda tx: store.put(tx, request.project, request.spec))
        return await self._db.read(read)

    async def delete_limit(self, request: pb.DeleteLimitRequest, caller: Caller) -> Empty:
        await self._change(request, caller, lambda tx: store.remove(tx, request.project, request.user))
        return Empty()

    async def _change(self, request: object, caller: Caller, change: Callable[[Transaction], None]) -> None:
        """Returns once every service that heeds limits has confirmed it."""

        def write(tx: Transaction) -> int:
            def act() -> str:
                change(tx)
                return str(tx.revision)

            return int(once(tx, self._chassis.vault, caller.id, request, act))

        with self._db.wakeups.subscribe(topics.HANDOVERS) as alarm:
            awaited = partial(store.awaited, revision=await self._db.write(write, actor=caller.name))
            with suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE):
                    while await self._db.read(awaited):
                        await alarm.wait()
        if late := await self._db.read(awaited):
            raise FailedPrecondition(
                f"The change is stored, but not yet in force in {' and '.join(late)}. The server keeps trying.",
                reason="LIMIT_NOT_IN_FORCE",
            )

    async def _is_user(self, name: str) -> bool:
        """A limit on a mistyped name would hold nobody."""
        snapshot = self._accounts.WatchAccess(WatchAccessRequest())
        try:
            async for reply in snapshot:
                if (found := any(record.user.name == name for record in reply.items)) or reply.position.cursor:
                    return found
            return False
        finally:
            snapshot.cancel()

    def _messages(self, session: Session, limits: Sequence[Limit]) -> list[pb.Limit]:
        if not limits:
            return []
        by_user = any(limit.user_name for limit in limits)
        uses = usage.usage_of(session, limits[0].project, self._chassis.world.now(), by_user=by_user)
        return [
            pb.Limit(
                spec=limit.spec,
                usage=uses[limit.user_name],
                spent_time=timestamp(limit.spent_at),
                stop_time=timestamp(budgets.stop_time(limit.spec, limit.spent_at)),
                awaited_services=store.awaited(session, limit.revision),
            )
            for limit in limits
        ]


def _check(spec: pb.LimitSpec) -> None:
    violations = [
        Violation(field, f"must be from 0 to {most:,}")
        for field, most in MOST.items()
        if not 0 <= getattr(spec, field) <= most
    ]
    if not (spec.HasField("gpus") or spec.HasField("price") or spec.HasField("budget")):
        violations.append(Violation("", "must have `gpus`, `price` or `budget`"))
    if spec.HasField("stop_after") and not spec.HasField("budget"):
        violations.append(Violation("stop_after", "needs a `budget`"))
    if spec.stop_after.ToTimedelta() > LONGEST_GRACE:
        violations.append(Violation("stop_after", f"must be at most {LONGEST_GRACE.days} days"))
    if violations:
        raise InvalidArgument.of_spec(*violations)
