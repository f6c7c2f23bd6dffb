import hashlib
from collections.abc import AsyncIterator

from moorage.api.jobs.v1 import uploads_pb2 as pb
from moorage.errors import InvalidArgument, Violation
from moorage.units import format_bytes
from moorage.wire.spec_rules import DIGEST
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_jobs import uploads
from moorage_jobs.policy import Policy


class UploadApi:
    def __init__(self, chassis: Chassis, policy: Policy) -> None:
        self._db = chassis.db
        self._blobs = chassis.blobs
        self._now = chassis.world.now
        self._policy = policy

    async def get_upload(self, request: pb.GetUploadRequest, caller: Caller) -> pb.Upload:
        upload = await self._db.read(lambda session: uploads.find(session, request.project, request.digest))
        if upload.wanted_at < self._now():  # the caller will not send it now, so it must last until its run is applied
            await self._db.write(lambda tx: uploads.promise(tx, request.project, request.digest))
        return pb.Upload(digest=upload.digest, size=upload.size)

    async def create_upload(self, pieces: AsyncIterator[pb.CreateUploadRequest], caller: Caller) -> pb.Upload:
        first = await anext(pieces, None)
        if first is None or not DIGEST.fullmatch(first.upload.digest):
            raise InvalidArgument.of(Violation("upload.digest", "must be a SHA-256 in lower-case hexadecimal"))
        upload, limit = first.upload, self._policy.max_upload_size
        if upload.size > limit:
            message = f"is {format_bytes(upload.size)}, and the server's `max_upload_size` is {format_bytes(limit)}"
            raise InvalidArgument.of(Violation("upload.size", message))
        key = await self._db.write(lambda tx: uploads.begin(tx, upload.digest))
        await self._blobs.put_stream(key, _verified(first, pieces))
        await self._db.write(lambda tx: uploads.record(tx, first.project, upload, key))
        return upload


async def _verified(first: pb.CreateUploadRequest, rest: AsyncIterator[pb.CreateUploadRequest]) -> AsyncIterator[bytes]:
    digest, size = hashlib.sha256(), 0
    piece: pb.CreateUploadRequest | None = first
    while piece is not None and (size := size + len(piece.data)) <= first.upload.size:
        digest.update(piece.data)
        yield piece.data
        piece = await anext(rest, None)
    if (digest.hexdigest(), size) != (first.upload.digest, first.upload.size):
        raise InvalidArgument.of(Violation("upload", "does not match the bytes that were sent"))
