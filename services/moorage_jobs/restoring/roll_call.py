"""Hears each host after a restore. Nothing is placed before they could answer, and none on a host with strangers."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from functools import partial

import grpc
from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.api.instances.v1.internal_pb2 import FindInstanceRequest, SetCautionRequest
from moorage.api.instances.v1.internal_pb2_grpc import InstancesInternalServiceStub
from moorage.api.instances.v1.states_pb2 import InstanceStatus
from moorage.api.jobs.v1.agent_pb2 import AnswerRollCallRequest
from moorage.errors import InvalidArgument, NotFound, Unavailable, Violation
from moorage.units import count_of
from moorage.wire.roll_call import MAX_TRACES
from moorage.wire.status import from_rpc_error
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.tables import backup_time
from moorage_chassis.leader import Duty, Term
from moorage_chassis.service import Chassis
from moorage_jobs import topics
from moorage_jobs.hosts import Hosts
from moorage_jobs.restoring import answers, strangers
from moorage_jobs.tables import ATTEMPTS, Answer, Attempt

# Agents dial once a second, and those that the records lack cannot be waited for by name.
LEAST_WAIT = 5.0
LONGEST_WAIT = 60.0
POLL = 0.25
# Its answer stands for the end of the wait.
EVERYONE = ""


class RollCall:
    def __init__(self, chassis: Chassis, hosts: Hosts) -> None:
        self._chassis = chassis
        self._db = chassis.db
        self._hosts = hosts
        self._instances = InstancesInternalServiceStub(chassis.peer("instances"))

    async def hear(self, instance_id: str, answer: AnswerRollCallRequest) -> None:
        if len(answer.traces) > MAX_TRACES:
            raise InvalidArgument.of(Violation("traces", f"may have at most {MAX_TRACES:,} entries"))
        host = await self._find(instance_id)
        await self._db.write(lambda tx: answers.record(tx, instance_id, host, answer))

    async def run(self, term: Term) -> None:
        with self._db.wakeups.subscribe(topics.STRANGERS) as alarm:
            await self._chassis.reconcile("strangers", partial(self._pass_on, term), alarm)

    def before(self, duty: Duty) -> Duty:
        async def after_the_wait(term: Term) -> None:
            while True:
                with suppress(Unavailable):
                    await self._wait(term)
                    break
                await asyncio.sleep(POLL)
            await duty(term)

        return after_the_wait

    async def _wait(self, term: Term) -> None:
        if await self._db.read(_is_over):
            return
        if await self._db.read(_has_live_jobs):
            await self._hosts.current()
            with suppress(TimeoutError):
                async with asyncio.timeout(LONGEST_WAIT):
                    await asyncio.sleep(LEAST_WAIT)
                    while await self._is_someone_missing():  # noqa: ASYNC110
                        await asyncio.sleep(POLL)
        await term.write(_end_wait)

    async def _is_someone_missing(self) -> bool:
        ids = await self._cautioned()
        return len(await self._db.read(partial(_cautions, ids=ids))) < len(ids)

    async def _cautioned(self) -> dict[str, str]:
        estate = await self._hosts.current()
        return {host.id: host.caution for host in estate.roster.hosts if host.caution}

    async def _find(self, instance_id: str) -> Instance | None:
        try:
            host: Instance = await self._instances.FindInstance(FindInstanceRequest(id=instance_id))
        except grpc.RpcError as failure:
            if isinstance(from_rpc_error(failure), NotFound):
                return None
            raise
        return host

    async def end_orphans(self, term: Term) -> None:
        """A host that is gone reports no end, and its strangers would keep its volumes for ever."""
        for instance_id in await self._db.read(strangers.hosts_at_work):
            if (host := await self._find(instance_id)) and host.status == InstanceStatus.terminated:
                await term.write(partial(strangers.end_all, instance_id=instance_id))

    async def _pass_on(self, term: Term) -> datetime | None:
        if not await self._db.read(backup_time):
            return None
        await self.end_orphans(term)
        present = await self._cautioned()
        for instance_id, caution in (await self._db.read(partial(_cautions, ids=present))).items():
            if caution != present[instance_id]:
                self._hosts.merge(
                    [await self._instances.SetCaution(SetCautionRequest(id=instance_id, caution=caution))]
                )
                self._db.wakeups.fire([topics.SCHEDULE])
        return None


def _is_over(session: Session) -> bool:
    return backup_time(session) is None or session.get(Answer, EVERYONE) is not None


def _has_live_jobs(session: Session) -> bool:
    """A job that has a host counts, since it may have ended and been tried again."""
    return session.scalar(select(Attempt.id).where(Attempt.status.in_(ATTEMPTS.moves)).limit(1)) is not None


def _end_wait(tx: Transaction) -> None:
    tx.session.merge(Answer(instance_id=EVERYONE))


def _cautions(session: Session, ids: Collection[str]) -> dict[str, str]:
    """For those that have answered."""
    counts = strangers.count_by_host(session)
    return {each: _caution(counts[each]) for each in ids if session.get(Answer, each)}


def _caution(count: int) -> str:
    what = f"It has {count_of(count, 'job')} that the server has no record of"
    return f"{what}, so it takes no other and is not removed. See `moorage strangers`" if count else ""
