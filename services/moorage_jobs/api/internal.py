from collections.abc import AsyncIterator

from google.protobuf.empty_pb2 import Empty
from sqlalchemy.orm import Session

from moorage.api.common.v1.allowance_pb2 import SetAllowancesRequest
from moorage.api.jobs.v1 import internal_pb2 as pb
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.watch import UNHURRIED, watch
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_jobs import census, progress, store, topics, views
from moorage_jobs.deploying import replicas, versions
from moorage_jobs.deploying.deployer import Deployer
from moorage_jobs.deploying.store import changed_records, standing_for
from moorage_jobs.tables import Allowances, Attempt, Service


class InternalApi:
    def __init__(self, chassis: Chassis, deployer: Deployer) -> None:
        self._deployer = deployer
        self._db = chassis.db

    async def get_attempt(self, request: pb.GetAttemptRequest, caller: Caller) -> pb.AttemptRecord:
        def read(session: Session) -> pb.AttemptRecord:
            if request.id:
                return views.attempt_record(store.find_attempt(session, request.id))
            run = standing_for(session, store.find_run(session, request.project, request.run))
            return views.attempt_record(store.numbered_attempt(session, run, request.job, request.number))

        return await self._db.read(read)

    async def await_attempt(self, request: pb.AwaitAttemptRequest, caller: Caller) -> AsyncIterator[pb.AttemptRecord]:
        lookup = pb.GetAttemptRequest(id=request.id)
        record = await self.get_attempt(lookup, caller)
        with self._db.wakeups.subscribe(topics.of_run(record.run_id)) as alarm:
            while not (record := await self.get_attempt(lookup, caller)).finished:
                await alarm.wait()
        yield record

    async def watch_services(
        self, request: pb.WatchServicesRequest, caller: Caller
    ) -> AsyncIterator[pb.WatchServicesResponse]:
        async for items, position in watch(self._db, topics.SERVICE_RECORDS, request.cursor, changed_records):
            yield pb.WatchServicesResponse(items=items, position=position)

    async def scale_run(self, request: pb.ScaleRunRequest, caller: Caller) -> Empty:
        def write(tx: Transaction) -> None:
            if service := tx.session.get(Service, request.id):
                versions.scale(tx, service, request.group, request.desired)
                self._deployer.keeper(tx, service).reconcile()

        await self._db.write(write)
        return Empty()

    async def report_replicas(self, request: pb.ReportReplicasRequest, caller: Caller) -> Empty:
        await self._db.write(lambda tx: replicas.record_routing(tx, set(request.routed), set(request.drained)))
        return Empty()

    async def watch_deleted_runs(
        self, request: pb.WatchDeletedRunsRequest, caller: Caller
    ) -> AsyncIterator[pb.WatchDeletedRunsResponse]:
        async for items, position in watch(self._db, topics.DELETED_RUNS, request.cursor, store.deleted_run_ids):
            yield pb.WatchDeletedRunsResponse(items=items, position=position)

    async def watch_placed_jobs(
        self, request: pb.WatchPlacedJobsRequest, caller: Caller
    ) -> AsyncIterator[pb.WatchPlacedJobsResponse]:
        async for items, position in watch(self._db, journal.TOPIC, request.cursor, census.placed_jobs, UNHURRIED):
            yield pb.WatchPlacedJobsResponse(items=items, position=position)

    async def stop_job(self, request: pb.StopJobRequest, caller: Caller) -> Empty:
        def write(tx: Transaction) -> None:
            if attempt := tx.session.get(Attempt, request.attempt_id):
                progress.stop_idle(tx, attempt, request.message)

        await self._db.write(write)
        return Empty()

    async def set_allowances(self, request: SetAllowancesRequest, caller: Caller) -> Empty:
        def write(tx: Transaction) -> None:
            tx.session.merge(Allowances(id=0, given=request, revision=tx.revision))
            tx.wake(topics.SCHEDULE)

        await self._db.write(write)
        return Empty()
