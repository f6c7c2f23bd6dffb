"""The jobs and logs services' own code in this process, on a made-up clock, for tests of what is kept."""

import hashlib
import re
from datetime import timedelta
from types import SimpleNamespace

import grpc
import pytest
from sqlalchemy import func, select

from moorage.api.jobs.v1.agent_pb2 import AttemptReport
from moorage.api.jobs.v1.uploads_pb2 import CreateUploadRequest, GetUploadRequest, Upload
from moorage.errors import MoorageError
from moorage.wire.status import DETAILS_KEY, to_status
from moorage_chassis.blobs import BlobStore, open_shelf
from moorage_chassis.db.journal import JournalApi
from moorage_chassis.leader import Term
from moorage_chassis.world import World
from moorage_jobs import progress
from moorage_jobs.api.internal import InternalApi
from moorage_jobs.api.uploads import UploadApi
from moorage_jobs.retention import TIMELINES, Retention
from moorage_jobs.tables import SCHEMA
from tests.services.test_run_life import Jobs

DAY = timedelta(days=1)
_SLOWER = pytest.param("postgres", marks=[pytest.mark.postgres, pytest.mark.soak])
postgres_in_soak = pytest.mark.parametrize("open_database", ["sqlite", _SLOWER], indirect=True)


class Direct:
    """A channel whose unary calls go straight to their handlers."""

    def __init__(self, *apis):
        self._apis = apis

    def unary_unary(self, path, **_):
        name = re.sub(r"(?<=.)(?=[A-Z])", "_", path.rpartition("/")[2]).lower()

        async def call(request, **_):
            try:
                return await next(getattr(api, name) for api in self._apis if hasattr(api, name))(request, None)
            except MoorageError as error:
                details = grpc.aio.Metadata((DETAILS_KEY, to_status(error).SerializeToString()))
                raise grpc.aio.AioRpcError(grpc.StatusCode[error.code], details, details, error.message) from None

        return call

    unary_stream = unary_unary


def chassis_of(service, db, clock, shelf, peer=None):
    world = World(now=lambda: clock.now)
    return SimpleNamespace(db=db, world=world, blobs=BlobStore(shelf, service, world), peer=lambda name: peer)


async def count(db, table):
    return await db.read(lambda session: session.scalar(select(func.count()).select_from(table)))


async def work_off(*chores):
    for chore in chores:
        while await chore():
            pass


class KeptJobs(Jobs):
    """It keeps runs for ten days, and uploads for seven."""

    def __init__(self, open_database, clock, folder):
        super().__init__(open_database("jobs", SCHEMA), clock)
        self.clock, self.shelf = clock, open_shelf(folder / "blobs")
        self.chassis = chassis_of("jobs", self.db, clock, self.shelf)
        policy = SimpleNamespace(keep_runs=10 * DAY, keep_uploads=7 * DAY, max_upload_size=100)
        self.conductor._policy.log_quota = 1 << 20
        self.uploads = UploadApi(self.chassis, policy)
        self.retention = Retention(self.chassis, policy, Term(self.db, 0))
        self.journal = JournalApi(self.db, "jobs", TIMELINES)
        self.channel = Direct(InternalApi(self.chassis, None), self.journal)

    async def pass_days(self, days):
        self.clock.now += days * DAY
        await work_off(self.retention.expire_runs, self.retention.expire_uploads, self.retention.purge_runs)

    async def report_end(self, name, *, at=None, log_size=0):
        """As its host does, by its own clock."""
        at = at or self.clock.now
        report = AttemptReport(outcome={"reason": "done_by_runner", "finish_time": at, "log_size": log_size})
        await self.to_gang(name, lambda tx, gang: progress.record_report(tx, gang[0], report, at))

    async def complete(self, name, **keys):
        await self.submit(name, **keys)
        await self.place(name)
        await self.report_end(name)

    async def upload(self, content, project="main", meanwhile=None):
        upload = Upload(digest=hashlib.sha256(content).hexdigest(), size=len(content))

        async def pieces():
            yield CreateUploadRequest(project=project, upload=upload, data=content)
            if meanwhile:
                await meanwhile()

        return (await self.uploads.create_upload(pieces(), None)).digest

    async def ask_for(self, digest):
        await self.uploads.get_upload(GetUploadRequest(project="main", digest=digest), None)

    @property
    def stored(self):
        return sorted(self.shelf.read(key) for key, _ in self.shelf.keys("jobs/"))
