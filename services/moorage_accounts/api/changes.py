"""The shape that every write of this service has."""

from collections.abc import Callable
from typing import Any, TypeVar

from moorage_chassis.db.database import Transaction
from moorage_chassis.db.receipts import once
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis

Reply = TypeVar("Reply")


async def change(
    chassis: Chassis,
    request: Any,
    caller: Caller,
    act: Callable[[Transaction], str],
    answer: Callable[[Transaction, str], Reply],
) -> Reply:
    """`act` runs once for a request id, and returns an id, from which `answer` makes each repeat's reply."""

    def write(tx: Transaction) -> Reply:
        return answer(tx, once(tx, chassis.vault, caller.id, request, lambda: act(tx)))

    return await chassis.db.write(write, actor=caller.name)
