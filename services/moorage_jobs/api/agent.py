from collections.abc import AsyncIterator

from google.protobuf.empty_pb2 import Empty
from sqlalchemy.orm import Session

from moorage.api.jobs.v1 import agent_pb2 as pb
from moorage.errors import NotFound, PermissionDenied
from moorage.wire.times import as_datetime
from moorage_chassis.blobs import BlobMissing
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.watch import WIDE_NET, watch
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_jobs import progress, specs, store, topics, uploads
from moorage_jobs.assignments import assignment_of
from moorage_jobs.deploying import replicas
from moorage_jobs.policy import Policy
from moorage_jobs.project_secrets import ProjectSecrets, filled_texts
from moorage_jobs.restoring import strangers
from moorage_jobs.restoring.roll_call import RollCall
from moorage_jobs.tables import ATTEMPTS, Attempt


class AgentApi:
    def __init__(self, chassis: Chassis, policy: Policy, secrets: ProjectSecrets, roll_call: RollCall) -> None:
        self._db = chassis.db
        self._blobs = chassis.blobs
        self._vault = chassis.vault
        self._policy = policy
        self._secrets = secrets
        self._roll_call = roll_call

    async def watch_assignments(
        self, request: pb.WatchAssignmentsRequest, caller: Caller
    ) -> AsyncIterator[pb.WatchAssignmentsResponse]:
        def read(session: Session, after: int | None) -> list[pb.Assignment]:
            attempts = store.assigned_attempts(session, caller.id, after)
            own = [assignment_of(session, attempt, self._vault, self._policy) for attempt in attempts]
            return [*strangers.assignments(session, caller.id, after), *own] if is_restored else own

        is_restored = await self._db.read(lambda session: strangers.require_answer(session, caller.id))
        async for items, position in watch(self._db, topics.of_instance(caller.id), request.cursor, read, net=WIDE_NET):
            yield pb.WatchAssignmentsResponse(items=items, position=position)

    async def answer_roll_call(self, request: pb.AnswerRollCallRequest, caller: Caller) -> Empty:
        await self._roll_call.hear(caller.id, request)
        return Empty()

    async def report_attempts(self, request: pb.ReportAttemptsRequest, caller: Caller) -> Empty:
        def write(tx: Transaction) -> None:
            attempts = store.attempts_by_id(tx.session, [report.attempt_id for report in request.reports])
            for report in request.reports:
                if (attempt := attempts.get(report.attempt_id)) and attempt.instance_id == caller.id:
                    progress.record_report(tx, attempt, report, as_datetime(request.send_time))
                    if report.HasField("health"):
                        replicas.record_health(tx, attempt, report.health)
                elif report.HasField("outcome"):
                    strangers.record_end(tx, caller.id, report.attempt_id)

        await self._db.write(write)
        return Empty()

    async def read_secrets(self, request: pb.ReadSecretsRequest, caller: Caller) -> pb.ReadSecretsResponse:
        attempt = await self._db.read(lambda session: session.get(Attempt, request.attempt_id))
        is_own = attempt and attempt.instance_id == caller.id and attempt.assignment_revision
        if not (attempt and is_own) or attempt.started_at or ATTEMPTS.is_final(attempt.status):
            raise NotFound("No attempt of that id is about to start on this instance.")
        spec = specs.whole_spec(attempt.run.spec, attempt.run.sealed_secrets, self._vault)
        return pb.ReadSecretsResponse(spec=filled_texts(spec, await self._secrets.values_for(attempt.project, spec)))

    async def download_upload(
        self, request: pb.DownloadUploadRequest, caller: Caller
    ) -> AsyncIterator[pb.DownloadUploadResponse]:
        attempt = await self._db.read(lambda session: store.find_attempt(session, request.attempt_id))
        if attempt.instance_id != caller.id or request.digest not in specs.uploads_of(attempt.run.spec):
            raise PermissionDenied("No attempt on this instance needs that upload.")
        key = await self._db.read(lambda session: uploads.find(session, attempt.project, request.digest).key)
        try:
            async for data in self._blobs.stream(key, max(0, request.offset)):
                yield pb.DownloadUploadResponse(data=data)
        except BlobMissing:
            raise NotFound("The server's blob store has lost that upload.") from None
