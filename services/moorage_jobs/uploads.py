"""An upload's life. Each of its blobs is named by a row from before it is written until after it is deleted."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from sqlalchemy import delete, exists, select, update
from sqlalchemy.orm import Session

from moorage.api.jobs.v1 import uploads_pb2 as pb
from moorage.errors import NotFound, Unavailable
from moorage_chassis.db.database import Transaction
from moorage_jobs.specs import uploads_of
from moorage_jobs.tables import Litter, Run, Upload, UploadUse, Version

LONGEST_TRANSFER = timedelta(days=1)
# Between the clocks of two replicas.
MARGIN = timedelta(hours=1)
# A promise reaches this far ahead, so that a row of applies needs one write.
PROMISE_AHEAD = timedelta(minutes=10)
AT_ONCE = 200

_IS_USED = exists().where(UploadUse.project == Upload.project, UploadUse.digest == Upload.digest)


def find(session: Session, project: str, digest: str) -> Upload:
    if (upload := session.get(Upload, (project, digest))) is None:
        raise NotFound("The project has no upload with that digest.", reason="UPLOAD_NOT_FOUND")
    return upload


def begin(tx: Transaction, digest: str) -> str:
    """Returns the key for its blob, which counts as litter until it is recorded."""
    key = f"uploads/{digest}-{tx.world.new_id()}"
    tx.session.add(Litter(key=key, due_at=tx.now + LONGEST_TRANSFER + MARGIN))
    return key


def record(tx: Transaction, project: str, upload: pb.Upload, key: str) -> None:
    litter = tx.session.get(Litter, key)
    if litter is None or litter.due_at - MARGIN < tx.now:
        raise Unavailable("The upload has taken more than a day. Send it again.")
    tx.session.delete(litter)
    if earlier := tx.session.get(Upload, (project, upload.digest)):  # a host may be fetching it
        tx.session.add(Litter(key=earlier.key, due_at=tx.now + LONGEST_TRANSFER))
    wanted_at = tx.now + PROMISE_AHEAD
    tx.session.merge(Upload(project=project, digest=upload.digest, size=upload.size, key=key, wanted_at=wanted_at))


def promise(tx: Transaction, project: str, digest: str) -> None:
    find(tx.session, project, digest).wanted_at = tx.now + PROMISE_AHEAD


def keep_for_new(tx: Transaction, run: Run) -> None:
    if not run.is_member:
        _use(tx, run, uploads_of(run.spec))


def keep_for_versions(tx: Transaction, service: Run) -> None:
    """It can be rolled back to any of them."""
    _release(tx, tx.session.scalars(select(UploadUse).where(UploadUse.run_id == service.id)).all())
    versions = tx.session.scalars(select(Version.spec).where(Version.run_id == service.id))
    _use(tx, service, {digest for spec in versions for digest in uploads_of(spec)})


def release_of_deleted_runs(tx: Transaction) -> bool:
    """Returns whether there may be more."""
    query = select(UploadUse).join(Run, Run.id == UploadUse.run_id).where(Run.deleted)
    _release(tx, uses := tx.session.scalars(query.limit(AT_ONCE)).all())
    return len(uses) == AT_ONCE


def expire(tx: Transaction, before: datetime) -> bool:
    """Returns whether there may be more."""
    expired = tx.session.scalars(select(Upload).where(Upload.wanted_at < before, ~_IS_USED).limit(AT_ONCE)).all()
    for upload in expired:
        tx.session.add(Litter(key=upload.key, due_at=tx.now))
        tx.session.delete(upload)
    return len(expired) == AT_ONCE


def due_litter(session: Session, now: datetime) -> Sequence[str]:
    return session.scalars(select(Litter.key).where(Litter.due_at <= now).limit(AT_ONCE)).all()


def forget_litter(tx: Transaction, keys: Collection[str]) -> None:
    tx.session.execute(delete(Litter).where(Litter.key.in_(keys)))


def _use(tx: Transaction, run: Run, digests: Collection[str]) -> None:
    tx.session.add_all(UploadUse(run_id=run.id, project=run.project, digest=digest) for digest in sorted(digests))


def _release(tx: Transaction, uses: Sequence[UploadUse]) -> None:
    for project, digest in sorted({(use.project, use.digest) for use in uses}):
        own = Upload.project == project, Upload.digest == digest, Upload.wanted_at < tx.now
        tx.session.execute(update(Upload).where(*own).values(wanted_at=tx.now))
    for use in uses:
        tx.session.delete(use)
