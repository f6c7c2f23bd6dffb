"""The one reconcile loop."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from datetime import datetime

import grpc

from moorage.errors import MoorageError
from moorage.wire.channels import TRACE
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
    backoff, cause = world.backoff(5), TRACE.get()
    telemetry.reconcile_errors.labels(name)  # a counter that starts at 1 shows no increase
    while goes_on():
        try:
            with telemetry.reconcile_seconds.labels(name).time(), telemetry.tracing.span(name, cause):
                due = await run_pass()
        except Deposed:
            raise
        except Exception as error:
            telemetry.reconcile_errors.labels(name).inc()
            why = from_rpc_error(error) if isinstance(error, grpc.RpcError) else error
            log.warning("%s failed and will try again: %s", name, why, exc_info=not isinstance(why, MoorageError))
            await asyncio.sleep(backoff.next_delay())
            continue
        backoff.reset()
        lag, cause = await alarm.wait(SAFETY_NET if due is None else max(0, (due - world.now()).total_seconds()))
        telemetry.reconcile_lag.labels(name).observe(lag)
