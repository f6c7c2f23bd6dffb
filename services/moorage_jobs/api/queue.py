import math
from collections.abc import Callable
from functools import partial
from itertools import starmap
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.jobs.v1 import queue_pb2 as pb
from moorage.api.jobs.v1.runs_pb2 import ListRunsResponse
from moorage.api.jobs.v1.runs_pb2 import Run as RunMessage
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.errors import FailedPrecondition, InvalidArgument, PermissionDenied, Violation
from moorage.wire.pipelines import in_order
from moorage.wire.spec_rules import MAX_PRIORITY
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.paging import read_page
from moorage_chassis.db.receipts import once, was_seen
from moorage_chassis.policies.vetting import Vetted
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_jobs import lineup, specs, steering, store, submission
from moorage_jobs.amending import Amender, Edit
from moorage_jobs.batch import sweeps
from moorage_jobs.batch.conductor import Conductor
from moorage_jobs.intake import Intake
from moorage_jobs.policy import Policy
from moorage_jobs.tables import Run
from moorage_jobs.views import Outlook


class QueueApi:
    def __init__(
        self, chassis: Chassis, outlook: Outlook, intake: Intake, conductor: Conductor, policy: Policy
    ) -> None:
        self._db = chassis.db
        self._vault = chassis.vault
        self._outlook = outlook
        self._intake = intake
        self._amender = Amender(chassis, intake)
        self._conductor = conductor
        self._policy = policy

    async def list_queue(self, request: pb.ListQueueRequest, caller: Caller) -> pb.ListQueueResponse:
        return await self._db.read(
            lambda session: lineup.page(session, self._outlook.viewer(session, request.project), request)
        )

    async def apply_pipeline(self, request: pb.ApplyPipelineRequest, caller: Caller) -> pb.ApplyPipelineResponse:
        if services := [spec.name for spec in request.specs if spec.HasField("service")]:
            raise InvalidArgument(f"`{services[0]}` is a service, which is no part of a pipeline. Apply it alone.")
        in_order(request.specs)  # its limits, before the policies' work
        admitted = [await self._intake.admit(spec, caller, request) for spec in request.specs]
        ordered = [admitted[index] for index in in_order([each.effective for each in admitted])]

        def write(tx: Transaction) -> pb.ApplyPipelineResponse:
            made: dict[str, Run] = {}

            def submit_one(place: int, vetted: Vetted[RunSpec]) -> str:
                run = self._conductor.submit(tx, caller, request.project, vetted.effective, place)
                submission.keep_submitted(tx, self._vault, run, run, vetted)
                made[run.id] = run
                return run.id

            def submit() -> str:
                return " ".join(starmap(submit_one, enumerate(ordered)))

            ids = once(tx, self._vault, caller.id, request, submit).split()
            runs = [made.get(run_id) or store.find_run(tx.session, request.project, run_id) for run_id in ids]
            return pb.ApplyPipelineResponse(runs=self._outlook.viewer(tx.session, request.project).runs(runs))

        return await self._db.write(write, actor=caller.name)

    async def change_run(self, request: pb.ChangeRunRequest, caller: Caller) -> RunMessage:
        _check_change(request)
        keys = [field.name for field, _ in request.ListFields() if field.name in steering.LIVE_KEYS]
        edit = Edit(partial(steering.edit_spec, request), keys, steering.LIVE_KEYS)

        def check(run: Run) -> None:
            _check_owner(run, caller)
            _check_steerable(run)

        amendments = await self._amender.prepare(request, caller, edit, check)

        def change(tx: Transaction, run: Run) -> None:
            self._amender.record(tx, run, amendments)
            allowed = {each.seen.id: steering.request_for(each.effective, each.keys) for each in amendments}
            steering.change(tx, run, allowed[run.id], is_admin=caller.is_project_admin, for_members=allowed)

        return await self._steer(request, caller, change)

    async def hold_run(self, request: pb.HoldRunRequest, caller: Caller) -> RunMessage:
        return await self._steer(request, caller, partial(steering.hold, is_admin=caller.is_project_admin))

    async def release_run(self, request: pb.ReleaseRunRequest, caller: Caller) -> RunMessage:
        return await self._steer(request, caller, partial(steering.release, is_admin=caller.is_project_admin))

    async def requeue_run(self, request: pb.RequeueRunRequest, caller: Caller) -> RunMessage:
        act = partial(steering.requeue, and_hold=request.hold, is_admin=caller.is_project_admin)
        return await self._steer(request, caller, act)

    async def list_members(self, request: pb.ListMembersRequest, caller: Caller) -> ListRunsResponse:
        if not set(request.statuses) <= set(RunStatus.Enum.values()):
            raise InvalidArgument.of(Violation("statuses", "has one that is not known"))

        def read(session: Session) -> ListRunsResponse:
            sweep = _sweep(store.find_run(session, request.project, request.name))
            query = select(Run).where(Run.parent_id == sweep.id, Run.replica_num >= request.first_index)
            if request.statuses:
                query = query.where(Run.status.in_(set(request.statuses)))
            members, token = read_page(session, query, Run.replica_num, request)
            viewer = self._outlook.viewer(session, request.project)
            return ListRunsResponse(runs=viewer.runs(members), next_page_token=token)

        return await self._db.read(read)

    async def rerun_sweep(self, request: pb.RerunSweepRequest, caller: Caller) -> RunMessage:
        def read(session: Session) -> tuple[str, Caller, RunSpec] | None:
            if was_seen(session, caller.id, request):
                return None
            _check_owner(run := store.find_run(session, request.project, request.name), caller)
            return run.id, *sweeps.resubmission(session, self._vault, _sweep(run), is_admin=caller.admin)

        if found := await self._db.read(read):
            run_id, owner, spec = found
            vetted = await self._intake.vet_with_secrets(spec, owner, request.project)

        def rerun(tx: Transaction, _: Run) -> Run:
            earlier = store.find_run(tx.session, request.project, run_id)
            fresh = sweeps.rerun(tx, self._vault, earlier, owner, vetted.effective, self._policy.log_quota)
            submission.keep_submitted(tx, self._vault, fresh, fresh, vetted)
            sweeps.advance(tx, self._vault, fresh)
            return fresh

        return await self._act(request, caller, rerun)

    async def _steer(self, request: Any, caller: Caller, act: Callable[[Transaction, Run], None]) -> RunMessage:
        def steer(tx: Transaction, run: Run) -> Run:
            _check_steerable(run)
            act(tx, run)
            return run

        return await self._act(request, caller, steer)

    async def _act(self, request: Any, caller: Caller, act: Callable[[Transaction, Run], Run]) -> RunMessage:
        def write(tx: Transaction) -> RunMessage:
            def as_owner() -> str:
                _check_owner(run := store.find_run(tx.session, request.project, request.name), caller)
                return act(tx, run).id

            run_id = once(tx, self._vault, caller.id, request, as_owner)
            return self._outlook.viewer(tx.session, request.project).named(run_id)

        return await self._db.write(write, actor=caller.name)


def _check_owner(run: Run, caller: Caller) -> None:
    if not (caller.is_project_admin or caller.id == run.user_id):
        raise PermissionDenied(f"Only {run.user_name}, who submitted `{run.full_name}`, and admins may.")


def _check_steerable(run: Run) -> None:
    if run.is_service or run.is_replica:
        raise FailedPrecondition(f"`{run.name}` is a service. Change its file and apply that, or stop it.")
    if run.reason:
        raise FailedPrecondition(f"`{run.full_name}` {'is stopping' if run.active else 'has ended'}.")


def _sweep(run: Run) -> Run:
    if not run.is_sweep:
        raise FailedPrecondition(f"`{run.full_name}` is not a sweep.", reason="NOT_A_SWEEP")
    return run


def _check_change(request: pb.ChangeRunRequest) -> None:
    if not (request.HasField("priority") or request.HasField("max_duration") or request.HasField("max_cost")):
        raise InvalidArgument("Give a `priority`, a `max_duration` or a `max_cost`.")
    limit = request.max_duration
    if not 0 <= request.priority <= MAX_PRIORITY:
        raise InvalidArgument.of(Violation("priority", f"must be from 0 to {MAX_PRIORITY}"))
    if limit.HasField("duration") and not 0 < limit.duration.ToNanoseconds() / 1e9 <= specs.LONGEST_SECONDS:
        raise InvalidArgument.of(Violation("max_duration", "must be above zero and at most 100 years, or `off`"))
    if not 0 <= request.max_cost < math.inf:
        raise InvalidArgument.of(Violation("max_cost", "must be above zero, or zero for no limit"))
