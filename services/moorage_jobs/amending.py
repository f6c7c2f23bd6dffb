"""A change to a live run, as the admin policies would have it.

They see the submitted spec with the change in it. Of their result only what the change has caused is taken: a policy
that is new, or that treats this caller differently, must not rewrite what nobody asked about.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.common.v1.changes_pb2 import Change
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.errors import FailedPrecondition, Unavailable
from moorage.wire.differences import changes
from moorage.wire.messages import copy_of
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.receipts import was_seen
from moorage_chassis.policies.vetting import REFUSED
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_jobs import specs, store, submission
from moorage_jobs.intake import Intake
from moorage_jobs.tables import Run


class Edit(NamedTuple):
    apply: Callable[[RunSpec], None]
    keys: Collection[str]
    """Those that it sets."""
    live_keys: Collection[str]
    """Those that a policy may change along with them."""


@dataclass(frozen=True)
class Amendment:
    seen: Run
    submitted: RunSpec
    effective: RunSpec
    keys: Collection[str]
    """Those that the run takes from `effective`."""
    changes: list[Change]


class Amender:
    def __init__(self, chassis: Chassis, intake: Intake) -> None:
        self._chassis = chassis
        self._intake = intake

    async def prepare(self, request: Any, caller: Caller, edit: Edit, check: Callable[[Run], None]) -> list[Amendment]:
        """The run's, and those of its members that were changed alone. None for a repeated request."""

        def read(session: Session) -> list[tuple[Run, Run]]:
            if was_seen(session, caller.id, request):
                return []
            check(run := store.find_run(session, request.project, request.name))
            apart = select(Run).where(Run.parent_id == run.id, Run.active, Run.sealed_submission.is_not(None))
            source = session.get_one(Run, run.parent_id) if run.is_member and not run.sealed_submission else run
            return [(run, source), *((member, member) for member in session.scalars(apart))]

        return [await self._amend(run, source, caller, edit) for run, source in await self._chassis.db.read(read)]

    def record(self, tx: Transaction, run: Run, amendments: list[Amendment]) -> None:
        """Before the change itself is written."""
        rows = [tx.session.get_one(Run, each.seen.id) for each in amendments]
        is_stale = any(row.spec != each.seen.spec for row, each in zip(rows, amendments, strict=True))
        if run not in rows or (is_stale and self._chassis.policies.names):
            raise Unavailable(f"`{run.full_name}` has changed meanwhile. Try again.")
        for row, each in zip(rows, amendments, strict=True):
            if row.active and (self._chassis.policies.names or row.sealed_submission):
                row.sealed_submission = self._chassis.vault.seal(each.submitted.SerializeToString())
            submission.note_policies(tx, row, each.changes)

    async def _amend(self, run: Run, source: Run, caller: Caller, edit: Edit) -> Amendment:
        """To a policy, a member is its sweep."""
        vault = self._chassis.vault
        edit.apply(submitted := copy_of(before := submission.submitted_spec(vault, source)))
        if not self._chassis.policies.names:
            return Amendment(run, submitted, submitted, edit.keys, [])
        vetted = await self._intake.vet(submitted, caller, run.project)
        try:
            baseline = (await self._intake.vet(before, caller, run.project)).effective
        except FailedPrecondition as error:
            if error.reason != REFUSED:
                raise
            baseline = specs.whole_spec(source.spec, source.sealed_secrets, vault)
        caused = {change.field for change in changes(baseline, vetted.effective)}
        if fixed := sorted(caused.difference(edit.live_keys)):
            raise FailedPrecondition(
                f"With that, a policy would also change `{fixed[0]}`, which a live run keeps. Submit it again.",
                reason=REFUSED,
            )
        keys = caused.union(edit.keys)
        return Amendment(
            run, submitted, vetted.effective, keys, [each for each in vetted.changes if each.field in keys]
        )
