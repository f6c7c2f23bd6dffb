from collections.abc import AsyncIterator
from functools import partial
from itertools import islice

from google.protobuf.empty_pb2 import Empty
from sqlalchemy.orm import Session

from moorage.api.jobs.v1 import runs_pb2 as pb
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.errors import FailedPrecondition, InvalidArgument, Violation
from moorage.wire.differences import changes, without_secrets
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.paging import read_page
from moorage_chassis.db.receipts import once, was_seen
from moorage_chassis.db.watch import UNHURRIED
from moorage_chassis.policies.vetting import Vetted
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_jobs import lineup, progress, specs, store, submission, topics
from moorage_jobs.amending import Amender, Edit
from moorage_jobs.batch import sweeps
from moorage_jobs.batch.conductor import Conductor
from moorage_jobs.deploying import versions
from moorage_jobs.deploying.deployer import Deployer
from moorage_jobs.intake import Intake
from moorage_jobs.planning import MAX_CANDIDATES, Planner
from moorage_jobs.policy import Policy
from moorage_jobs.tables import RUNS, Run, Service, Version
from moorage_jobs.views import Outlook

MAX_HISTORY = 100
INACTIVITY = ("dev_environment.inactivity_duration",)


class RunApi:
    def __init__(
        self,
        chassis: Chassis,
        outlook: Outlook,
        planner: Planner,
        intake: Intake,
        deployer: Deployer,
        conductor: Conductor,
        policy: Policy,
    ) -> None:
        self._db = chassis.db
        self._vault = chassis.vault
        self._outlook = outlook
        self._planner = planner
        self._intake = intake
        self._amender = Amender(chassis, intake)
        self._deployer = deployer
        self._conductor = conductor
        self._policy = policy

    async def plan_run(self, request: pb.PlanRunRequest, caller: Caller) -> pb.RunPlan:
        if request.max_offers < 0:
            raise InvalidArgument.of(Violation("max_offers", "must not be negative"))
        vetted = await self._intake.vet_with_secrets(request.spec, caller, request.project)
        spec = vetted.effective
        request.spec.CopyFrom(spec)
        plan = await self._planner.plan(request, caller)
        plan.max_upload_size = self._policy.max_upload_size
        plan.effective_spec.CopyFrom(without_secrets(spec))
        plan.policy_changes.extend(vetted.changes)

        def read(session: Session) -> None:
            run = store.run_named(session, request.project, spec.name)
            if run and run.active:
                plan.active_run.CopyFrom(self._get(session, request.project, run.id))
                lasting = specs.without_live_keys(spec)
                if run.is_service and spec.HasField("service") and not run.reason:
                    service = session.get_one(Service, run.id)
                    live = versions.spec_of(versions.current(session, service), self._vault)
                    plan.changes.extend(changes(live, spec))
                    plan.unchanged, plan.updatable = live == spec, True
                    plan.rolls = versions.would_roll(self._vault, service, spec)
                elif spec.dev_environment == run.spec.dev_environment:
                    plan.unchanged = run.fingerprint == self._vault.fingerprint(lasting)
                else:  # the edited file may itself be in the repository
                    plan.updatable = run.fingerprint == self._vault.fingerprint(
                        specs.with_uploads_of(lasting, run.spec)
                    )

        if spec.name:
            await self._db.read(read)
        return plan

    async def apply_run(self, request: pb.ApplyRunRequest, caller: Caller) -> pb.Run:
        vetted = await self._intake.admit(request.spec, caller, request)

        def write(tx: Transaction) -> pb.Run:
            run: Run | None = None

            def submit() -> str:
                nonlocal run
                if request.spec.HasField("service"):
                    return self._apply_service(tx, request.project, vetted, caller)
                run = self._conductor.submit(tx, caller, request.project, vetted.effective)
                submission.keep_submitted(tx, self._vault, run, run, vetted)
                return run.id

            run_id = once(tx, self._vault, caller.id, request, submit)
            viewer = self._outlook.viewer(tx.session, request.project)
            return viewer.runs([run])[0] if run else viewer.named(run_id)

        return await self._db.write(write, actor=caller.name)

    async def get_run(self, request: pb.GetRunRequest, caller: Caller) -> pb.Run:
        return await self._db.read(lambda session: self._get(session, request.project, request.name))

    async def list_runs(self, request: pb.ListRunsRequest, caller: Caller) -> pb.ListRunsResponse:
        def read(session: Session) -> pb.ListRunsResponse:
            query = store.runs_for(request)
            runs, token = read_page(session, query, Run.sequence, request, reverse=True)
            viewer = self._outlook.viewer(session, request.project)
            return pb.ListRunsResponse(runs=viewer.runs(runs), next_page_token=token)

        return await self._db.read(read)

    async def watch_run(self, request: pb.WatchRunRequest, caller: Caller) -> AsyncIterator[pb.Run]:
        run_id = await self._db.read(lambda session: store.find_run(session, request.project, request.name).id)
        sent = None
        with self._db.wakeups.subscribe(topics.of_run(run_id)) as alarm:
            while True:
                run = await self._db.read(lambda session: self._get(session, request.project, run_id))
                if run != sent:
                    yield (sent := run)
                if RUNS.is_final(run.status):
                    return
                await alarm.wait(linger=UNHURRIED if run.HasField("sweep") else 0)

    async def explain_run(self, request: pb.ExplainRunRequest, caller: Caller) -> pb.Explanation:
        def read(session: Session) -> pb.Explanation:
            run = store.find_run(session, request.project, request.name)
            viewer = self._outlook.viewer(session, request.project)
            explanation = pb.Explanation(run=viewer.named(run.id))
            for event in journal.moves_of(session, run.id, MAX_HISTORY):
                explanation.history.add(time=event.time, status=event.status, message=event.message)
            first = store.first_waiting(session, run)
            if first or explanation.run.sweep.waiting:
                pending, situation = viewer.pending(run, first), viewer.situation(run, first)
                explanation.cause = viewer.wait(run, first).cause
                explanation.fleets.extend(situation.fleets(pending)[:MAX_CANDIDATES])
                if first and first.run.status == RunStatus.submitted:
                    explanation.queue_position = lineup.position_of(session, run, viewer.meter.shares(run.project))
                    explanation.candidates.extend(islice(situation.candidates(), MAX_CANDIDATES))
            return explanation

        return await self._db.read(read)

    async def stop_run(self, request: pb.StopRunRequest, caller: Caller) -> pb.Run:
        def write(tx: Transaction) -> pb.Run:
            def stop() -> str:
                run = store.find_run(tx.session, request.project, request.name)
                if run.is_service:
                    self._deployer.keeper(tx, tx.session.get_one(Service, run.id)).stop(abort=request.abort)
                elif run.is_sweep:
                    sweeps.stop(tx, run, abort=request.abort)
                else:
                    progress.request_stop(tx, store.latest_gang(tx.session, run), abort=request.abort)
                return run.id

            return self._get(tx.session, request.project, once(tx, self._vault, caller.id, request, stop))

        return await self._db.write(write, actor=caller.name)

    async def update_run(self, request: pb.UpdateRunRequest, caller: Caller) -> pb.Run:
        limit = request.inactivity_duration if request.HasField("inactivity_duration") else None
        if limit is not None and limit.ToNanoseconds() <= 0:
            raise InvalidArgument.of(Violation("inactivity_duration", "must be above zero. Leave it out for no limit"))
        edit = Edit(partial(specs.set_inactivity_duration, limit), INACTIVITY, INACTIVITY)
        amendments = await self._amender.prepare(request, caller, edit, _check_dev_environment)

        def write(tx: Transaction) -> pb.Run:
            def update() -> str:
                _check_dev_environment(run := store.find_run(tx.session, request.project, request.name))
                self._amender.record(tx, run, amendments)
                allowed = specs.inactivity_duration_of(amendments[0].effective)
                progress.set_inactivity_duration(tx, store.latest_gang(tx.session, run), allowed)
                return run.id

            return self._get(tx.session, request.project, once(tx, self._vault, caller.id, request, update))

        return await self._db.write(write, actor=caller.name)

    async def roll_back_run(self, request: pb.RollBackRunRequest, caller: Caller) -> pb.Run:
        def read(session: Session) -> Version | None:
            if was_seen(session, caller.id, request):
                return None
            return versions.to_return_to(
                session, _live_service(session, request.project, request.name), request.version
            )

        if version := await self._db.read(read):
            vetted = await self._intake.admit(submission.submitted_spec(self._vault, version), caller, request)

        def write(tx: Transaction) -> pb.Run:
            def roll_back() -> str:
                assert version is not None
                service = _live_service(tx.session, request.project, version.run_id)
                versions.roll_back(tx, self._vault, caller, service, version, vetted)
                self._deployer.keeper(tx, service).reconcile()
                return service.run_id

            return self._get(tx.session, request.project, once(tx, self._vault, caller.id, request, roll_back))

        return await self._db.write(write, actor=caller.name)

    async def delete_run(self, request: pb.DeleteRunRequest, caller: Caller) -> Empty:
        def delete(tx: Transaction) -> str:
            run = store.find_run(tx.session, request.project, request.name)
            submission.delete(tx, run)
            return run.id

        await self._db.write(
            lambda tx: once(tx, self._vault, caller.id, request, lambda: delete(tx)), actor=caller.name
        )
        return Empty()

    def _get(self, session: Session, project: str, name_or_id: str) -> pb.Run:
        return self._outlook.viewer(session, project).named(name_or_id)

    def _apply_service(self, tx: Transaction, project: str, vetted: Vetted[RunSpec], caller: Caller) -> str:
        run = store.run_named(tx.session, project, vetted.effective.name)
        if run and run.is_service and not run.reason:
            service = tx.session.get_one(Service, run.id)
            versions.apply(tx, self._vault, caller, service, vetted)
        else:
            service = versions.found(tx, self._vault, caller, project, vetted)
        self._deployer.keeper(tx, service).reconcile()
        return service.run_id


def _check_dev_environment(run: Run) -> None:
    if not (run.active and run.spec.HasField("dev_environment")):
        raise FailedPrecondition(f"`{run.name}` is not a live dev environment.")


def _live_service(session: Session, project: str, name_or_id: str) -> Service:
    run = store.find_run(session, project, name_or_id)
    if run.reason or not run.is_service:
        raise FailedPrecondition(f"`{run.name}` is not a live service.")
    return session.get_one(Service, run.id)
