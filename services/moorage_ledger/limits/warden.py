"""Watches the budgets, and hands each change of an allowance to the services that heed it."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from itertools import groupby

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.common.v1.allowance_pb2 import Allowance, SetAllowancesRequest
from moorage.api.instances.v1.internal_pb2_grpc import InstancesInternalServiceStub
from moorage.api.jobs.v1.internal_pb2_grpc import JobsInternalServiceStub
from moorage_chassis.db.database import Transaction
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_ledger import topics
from moorage_ledger.limits import budgets, store, usage
from moorage_ledger.limits.budgets import Standing
from moorage_ledger.tables import Handover, Limit

HANDOVER_TIMEOUT = 30
# After adding up a month, it rests for this many times as long as that took.
REST = 4

Review = Sequence[tuple[Limit, Standing]]


async def watch_budgets(chassis: Chassis, term: Term) -> None:
    async def run_pass() -> datetime | None:
        now, clock = chassis.world.now(), asyncio.get_running_loop().time
        started, found = clock(), await chassis.db.read(partial(review, now=now))
        took = clock() - started
        if unsettled := [each for each in found if not store.is_settled(each[0], each[1].percent, now)]:
            await term.write(partial(record, found=unsettled, now=now))
        if not found:
            return None
        due = min(standing.until for _, standing in found)
        await asyncio.sleep(min(REST * took, (due - chassis.world.now()).total_seconds()))
        return due

    with chassis.db.wakeups.subscribe(topics.SPEND) as alarm:
        await chassis.reconcile("budgets", run_pass, alarm)


def review(session: Session, now: datetime) -> Review:
    limits = (each for each in session.scalars(select(Limit).order_by(Limit.project)) if each.spec.HasField("budget"))
    found: list[tuple[Limit, Standing]] = []
    for project, own in [(key, list(group)) for key, group in groupby(limits, lambda limit: limit.project)]:
        spend = usage.spend_of(session, project, now, by_user=any(limit.user_name for limit in own))
        found.extend((limit, budgets.standing_of(limit.spec.budget, spend[limit.user_name], now)) for limit in own)
    return found


def record(tx: Transaction, found: Review, now: datetime) -> None:
    """A limit that has changed meanwhile has woken the loop again."""
    for seen, standing in found:
        if (limit := tx.session.get(Limit, (seen.project, seen.user_name))) and limit.revision == seen.revision:
            store.settle(tx, limit, standing.percent, now)


async def hand_over(chassis: Chassis, service: str, term: Term) -> None:
    """Also at the start, and with the safety net once there have been limits: either database may have been restored,
    and a late call may have brought an old limit back."""
    channel, is_first = chassis.peer(service), True
    peer = JobsInternalServiceStub(channel) if service == "jobs" else InstancesInternalServiceStub(channel)

    def read(session: Session) -> tuple[int, list[Allowance], bool]:
        row = session.get(Handover, service)  # before the limits, so that it never confirms more than it has sent
        return row.wanted if row and row.confirmed < row.wanted else 0, store.allowances(session), row is not None

    def confirm(tx: Transaction, revision: int) -> None:
        tx.session.get_one(Handover, service).confirmed = revision
        tx.wake(topics.HANDOVERS)

    async def run_pass() -> None:
        nonlocal is_first
        revision, allowances, has_had_any = await chassis.db.read(read)
        if has_had_any or allowances or is_first:
            await peer.SetAllowances(SetAllowancesRequest(allowances=allowances), timeout=HANDOVER_TIMEOUT)
        is_first = False
        if revision:
            await term.write(partial(confirm, revision=revision))

    with chassis.db.wakeups.subscribe(topics.LIMITS) as alarm:
        await chassis.reconcile(f"allowances of {service}", run_pass, alarm)
