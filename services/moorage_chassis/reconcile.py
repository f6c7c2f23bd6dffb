"""The one reconcile loop."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from datetime import datetime

import grpc

from moorage.errors import MoorageError
from moorage.wire.status import from_rpc_error
from moorage_chassis.db.database import Deposed
from moorage_chassis.telemetry import Telemetry
from moorage_chassis.wakeups import SAFETY_NET, Alarm
from moorage_chassis.world import World

log = logging.getLogger(__name__)

Pass = Callable[[], Awaitable[datetime | None]]
"""Reads what is due, acts on it, and returns when more will be due."""


async def reconcile(
    name: str,
    run_pass: Pass,
    alarm: Alarm,
    world: World,
    telemetry: Telemetry,
    goes_on: Callable[[], bool] = lambda: True,
) -> None:
    """Runs a pass now, whenever the alarm rings, when work is due, and again after a failure."""
    backoff = world.backoff(5)
    while goes_on():
        try:
            with telemetry.reconcile_seconds.labels(name).time():
                due = await run_pass()
        except Deposed:
            raise
        except Exception as error:
            telemetry.reconcile_errors.labels(name).inc()
            cause = from_rpc_error(error) if isinstance(error, grpc.RpcError) else error
            log.warning("%s failed and will try again: %s", name, cause, exc_info=not isinstance(cause, MoorageError))
            await asyncio.sleep(backoff.next_delay())
            continue
        backoff.reset()
        await alarm.wait(SAFETY_NET if due is None else (due - world.now()).total_seconds())
