"""Blobs as objects in a bucket of S3, or of a server that speaks its API."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from typing import IO, TYPE_CHECKING, Any

from botocore.exceptions import ClientError
from botocore.response import StreamingBody

from moorage.errors import Unavailable
from moorage_chassis.blobs.bucket import Bucket, code_of, md5_of
from moorage_chassis.blobs.shelf import BlobMissing, Draft, Entry, Shelf, checked, is_key

if TYPE_CHECKING:
    from types_boto3_s3.type_defs import CompletedPartTypeDef

# S3 takes up to 10,000 parts, all but the last of at least 5 MiB. Some servers want those all of one size.
PART_SIZE = 8 << 20
DELETES_AT_ONCE = 1000


class S3Shelf(Shelf):
    def __init__(self, bucket: str, prefix: str, endpoint: str) -> None:
        self._bucket = Bucket(bucket, endpoint)
        self._prefix = "".join(f"{part}/" for part in prefix.split("/") if part)
        self._first_seen: dict[str, datetime] = {}

    def entries(self, prefix: str = "") -> Iterator[Entry]:
        with self._bucket.client() as s3:
            listing = s3.get_paginator("list_objects_v2")
            for page in listing.paginate(Bucket=self._bucket.name, Prefix=self._prefix + prefix):
                for found in page.get("Contents", ()):
                    if is_key(key := found["Key"].removeprefix(self._prefix)):  # tools leave markers for folders
                        yield Entry(key, found["Size"])

    def open(self, key: str) -> IO[bytes]:
        return io.BufferedReader(_Download(self._bucket, self._body(key)))

    def read(self, key: str, offset: int = 0, size: int = -1) -> bytes:
        last = offset + max(size, 1) - 1 if size >= 0 else ""
        body = self._body(key, Range=f"bytes={offset}-{last}") if offset or size >= 0 else self._body(key)
        with self._bucket.client(), body:
            return body.read() if size else b""

    def draft(self, key: str) -> Draft:
        return _Upload(self._bucket, self._name(key))

    def delete(self, keys: Iterable[str]) -> None:
        names = map(self._name, keys)
        while batch := list(islice(names, DELETES_AT_ONCE)):
            with self._bucket.client() as s3:
                reply = s3.delete_objects(
                    Bucket=self._bucket.name, Delete={"Objects": [{"Key": name} for name in batch], "Quiet": True}
                )
                for error in reply.get("Errors", ()):  # the call as a whole succeeds all the same
                    if error.get("Code") != "NoSuchKey":
                        raise ClientError({"Error": {"Code": error.get("Code", "")}}, "DeleteObjects")

    def delete_under(self, folder: str) -> None:
        self.delete(entry.key for entry in self.entries(f"{checked(folder)}/"))

    def drop_drafts(self, service: str, before: datetime) -> None:
        with self._bucket.client() as s3:
            listing = s3.get_paginator("list_multipart_uploads")
            for page in listing.paginate(Bucket=self._bucket.name, Prefix=f"{self._name(service)}/"):
                for upload in page.get("Uploads", ()):
                    # SeaweedFS does not say when one began.
                    began = upload.get("Initiated") or self._first_seen.setdefault(
                        upload["UploadId"], datetime.now(UTC)
                    )
                    if began < before:
                        _abort(self._bucket, upload["Key"], upload["UploadId"])

    def _name(self, key: str) -> str:
        return self._prefix + checked(key)

    def _body(self, key: str, **options: Any) -> StreamingBody:
        name = self._name(key)
        with self._bucket.client() as s3:
            try:
                return s3.get_object(Bucket=self._bucket.name, Key=name, **options)["Body"]
            except ClientError as error:
                if code_of(error) == "InvalidRange":
                    return StreamingBody(io.BytesIO(), 0)
                if code_of(error) != "NoSuchKey":
                    raise
        raise BlobMissing(key)


class _Download(io.RawIOBase):
    def __init__(self, bucket: Bucket, body: StreamingBody) -> None:
        self._bucket = bucket
        self._body = body

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._bucket.client():
            data = self._body.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._body.close()
        super().close()


class _Upload:
    """Holds one part in memory. A blob that is smaller than that takes a single request."""

    def __init__(self, bucket: Bucket, name: str) -> None:
        self._bucket = bucket
        self._object: dict[str, Any] = {"Bucket": bucket.name, "Key": name}
        self._pending = bytearray()
        self._id = ""
        self._parts: list[CompletedPartTypeDef] = []

    def add(self, piece: bytes) -> None:
        self._pending += piece
        while len(self._pending) > PART_SIZE:
            part, self._pending = self._pending, self._pending[PART_SIZE:]
            del part[PART_SIZE:]
            self._send(part)

    def publish(self) -> None:
        if self._id:
            self._send(self._pending)
        with self._bucket.client() as s3:
            if self._id:
                s3.complete_multipart_upload(**self._object, UploadId=self._id, MultipartUpload={"Parts": self._parts})
            else:
                s3.put_object(**self._object, Body=bytes(self._pending), ContentMD5=md5_of(self._pending))
        self._id = ""

    def close(self) -> None:
        if self._id:
            with suppress(Unavailable):
                _abort(self._bucket, self._object["Key"], self._id)

    def _send(self, part: bytearray) -> None:
        with self._bucket.client() as s3:
            self._id = self._id or s3.create_multipart_upload(**self._object)["UploadId"]
            number = len(self._parts) + 1
            reply = s3.upload_part(
                **self._object, UploadId=self._id, PartNumber=number, Body=bytes(part), ContentMD5=md5_of(part)
            )
        self._parts.append({"PartNumber": number, "ETag": reply["ETag"]})


def _abort(bucket: Bucket, name: str, upload_id: str) -> None:
    with bucket.client() as s3, suppress(s3.exceptions.NoSuchUpload):
        s3.abort_multipart_upload(Bucket=bucket.name, Key=name, UploadId=upload_id)
