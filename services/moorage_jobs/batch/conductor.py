"""Submits tasks, and looks after the sweeps and dependent runs that are due."""

from datetime import datetime

from sqlalchemy import delete, select

from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.wire.queue_rules import next_time
from moorage_chassis.db.database import Transaction
from moorage_chassis.leader import Term
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_jobs import specs, steering, submission, topics
from moorage_jobs.batch import dependencies, sweeps
from moorage_jobs.policy import Policy
from moorage_jobs.tables import Due, Run

RUNS_AT_ONCE = 10


class Conductor:
    def __init__(self, chassis: Chassis, policy: Policy) -> None:
        self._chassis = chassis
        self._policy = policy

    def submit(self, tx: Transaction, caller: Caller, project: str, spec: RunSpec, place: int = 0) -> Run:
        """`place` is its index in a pipeline."""
        upstreams = dependencies.resolve(tx, project, [each.run for each in spec.depends_on])
        run, log_quota = submission.found(tx, self._chassis.vault, caller, project, spec), self._policy.log_quota
        run.sequence += place
        if spec.HasField("sweep"):
            sweeps.found(tx, run, caller, log_quota)
        else:
            shape = specs.shape_of(spec, project, caller.name, admin=caller.admin).SerializeToString(deterministic=True)
            gang = submission.enqueue(tx, run, number=1, shape=shape, log_quota=log_quota)
            if spec.HasField("schedule"):
                run.next_start_at = next_time(spec.schedule.cron, tx.now)
                steering.regate(tx, gang)
        if upstreams:
            dependencies.link(tx, run, upstreams)
        if run.is_sweep and run.active:
            sweeps.advance(tx, self._chassis.vault, run)
        return run

    async def run(self, term: Term) -> None:
        async def run_pass() -> datetime | None:
            if not await self._chassis.db.read(lambda session: session.scalar(select(Due.run_id).limit(1))):
                return None
            await term.write(self.attend)
            return self._chassis.world.now()

        with self._chassis.db.wakeups.subscribe(topics.CONDUCT) as alarm:
            await self._chassis.reconcile("conduct", run_pass, alarm)

    async def work_off(self, term: Term, count: int) -> None:
        """That many, and a round more for the dependents of sweeps that end meanwhile."""
        for _ in range(0, count + RUNS_AT_ONCE, RUNS_AT_ONCE):
            if not await term.write(self.attend):
                return

    def attend(self, tx: Transaction) -> bool:
        """Returns whether more may be due."""
        runs = tx.session.scalars(select(Run).join(Due).order_by(Due.revision).limit(RUNS_AT_ONCE)).all()
        tx.session.execute(delete(Due).where(Due.run_id.in_(run.id for run in runs)))
        for run in runs:
            if run.active and run.awaits:
                dependencies.review(tx, run)
            if run.active and run.is_sweep:
                sweeps.advance(tx, self._chassis.vault, run)
        return len(runs) == RUNS_AT_ONCE or not all(run.active for run in runs)
