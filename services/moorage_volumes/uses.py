"""Counts who uses each volume, and so decides where its disk belongs."""

from datetime import timedelta

from moorage.api.volumes.v1.internal_pb2 import ChangeUsesRequest
from moorage.api.volumes.v1.states_pb2 import Attachment, VolumeStatus
from moorage.wire.renting import NEVER, span_of
from moorage_chassis.db.database import Transaction
from moorage_volumes import store
from moorage_volumes.tables import Use, Volume

DEFAULT_STOP_DURATION = timedelta(minutes=5)


def change(tx: Transaction, request: ChangeUsesRequest) -> None:
    ids = {use.volume_id for use in (*request.ended, *request.begun)}
    volumes = {row.id: row for row in tx.session.scalars(store.ALL.where(Volume.id.in_(ids))).unique()}
    known = {(use.volume_id, use.attempt_id): use for volume in volumes.values() for use in volume.uses}
    for ended in request.ended:
        if use := known.get((ended.volume_id, ended.attempt_id)):
            use.released = True
            if ended.HasField("stop_duration"):
                use.stop_duration = ended.stop_duration
    for begun in request.begun:
        volume, use = volumes[begun.volume_id], known.get((begun.volume_id, begun.attempt_id))
        if use is None and volume.status in (VolumeStatus.submitted, VolumeStatus.active):
            volume.uses.append(use := Use(volume_id=volume.id, attempt_id=begun.attempt_id, sequence=tx.revision))
            use.run, use.stop_duration, use.released, use.problem = begun.run, begun.stop_duration, False, ""
        if use and not use.instance_id:  # an attempt has one host, and a late word from its wait must not undo that
            use.instance_id, use.instance = begun.instance_id, begun.instance
    for volume in volumes.values():
        settle(tx, volume)


def settle(tx: Transaction, volume: Volume) -> None:
    """A disk leaves its host only when no attempt there is left, and only then goes to the next."""
    placed = [use for use in volume.uses if use.instance_id and not (use.released or use.problem)]
    here = [use for use in volume.uses if use.instance_id == volume.instance_id and use.instance_id]
    if not volume.attachment and placed and volume.status == VolumeStatus.active:
        volume.instance_id, volume.instance = placed[0].instance_id, placed[0].instance
        volume.attachment = Attachment.attached if volume.is_folder else Attachment.attaching
    elif volume.attachment in (Attachment.attaching, Attachment.attached) and not (
        volume.is_folder or {*here} & {*placed}
    ):
        spans = (span_of(use.stop_duration) for use in here)
        patience = max(
            (DEFAULT_STOP_DURATION if span is None else span for span in spans), default=DEFAULT_STOP_DURATION
        )
        volume.attachment, volume.device = Attachment.detaching, ""
        volume.force_at = None if patience == NEVER else tx.now + patience
    for use in placed if volume.is_folder else ():
        if use.instance_id != volume.instance_id:
            use.problem = f"it is a folder on `{volume.instance}`"
    holding_host = here if volume.attachment == Attachment.detaching else []
    volume.uses = [use for use in volume.uses if not use.released or use in holding_host]
    volume.unused_since = None if volume.uses else volume.unused_since or tx.now
    limit = volume.spec.auto_cleanup_duration.ToTimedelta() if volume.status == VolumeStatus.active else None
    volume.cleanup_at = volume.unused_since + limit if volume.unused_since and limit else None
    store.publish(tx, volume)


def let_go(volume: Volume) -> None:
    volume.attachment, volume.force_at = Attachment.unspecified, None
    volume.instance_id = volume.instance = volume.device = ""


def refuse(tx: Transaction, volume: Volume, problem: str) -> None:
    """For those that wait for it on its host."""
    for use in volume.uses:
        if use.instance_id == volume.instance_id and not use.released:
            use.problem = problem
    settle(tx, volume)
