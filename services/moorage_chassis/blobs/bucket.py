"""The way to a bucket, and plain words for what goes wrong on it."""

from __future__ import annotations

import base64
import hashlib
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import boto3
from botocore import exceptions
from botocore.config import Config
from botocore.exceptions import ClientError

from moorage.errors import MoorageError, Unavailable
from moorage_chassis.blobs.shelf import OUTAGE
from moorage_chassis.blobs.store import THREADS

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client

_CONFIG = Config(
    connect_timeout=5,
    read_timeout=20,
    retries={"mode": "standard", "total_max_attempts": 3},
    max_pool_connections=THREADS,
    # Many compatible servers lack the newer checksums, or store their framing as data. All know Content-MD5.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_REPLIES = {
    "NoSuchBucket": "the bucket does not exist",
    "AccessDenied": "its credentials are not allowed to do that",
    "InvalidAccessKeyId": "S3 does not know its access key",
    "SignatureDoesNotMatch": "its secret key is wrong",
    "ExpiredToken": "its credentials have expired",
    "RequestTimeTooSkewed": "its clock is wrong",
    "AuthorizationHeaderMalformed": "the bucket is in another region than `AWS_DEFAULT_REGION`",
    "SlowDown": "S3 is throttling it",
}
# An error's own text can quote a proxy's password, or a credential program's output.
_FAILURES = (
    ((exceptions.NoCredentialsError, exceptions.PartialCredentialsError), "its environment has no AWS credentials"),
    ((exceptions.CredentialRetrievalError, exceptions.ProfileNotFound), "its AWS credentials cannot be loaded"),
    (exceptions.SSLError, "TLS with S3 failed, as it does if `AWS_CA_BUNDLE` lacks that server's CA"),
    (exceptions.ConnectionError, "S3 cannot be reached"),
    ((exceptions.HTTPClientError, exceptions.IncompleteReadError), "S3 stopped answering"),
)
logging.getLogger("botocore").setLevel(logging.WARNING)  # below that it logs requests, with their credentials


class Bucket:
    def __init__(self, name: str, endpoint: str) -> None:
        self.name = name
        self._endpoint = endpoint
        self._lock = threading.Lock()  # a client is safe in threads, but making one is not
        self._client: S3Client | None = None

    @contextmanager
    def client(self) -> Iterator[S3Client]:
        """Whatever fails inside becomes Unavailable."""
        try:
            with self._lock:
                client = self._client = self._client or self._connect()
            yield client
        except MoorageError:
            raise
        except Exception as error:  # botocore also lets through errors of its parsers and its credential sources
            if isinstance(error, exceptions.NoCredentialsError):
                self._client = None  # it looked for them only when it was made
            message = f"The server cannot use its blob store, s3://{self.name}: {_cause(error)}."
            raise Unavailable(message, reason=OUTAGE) from None

    def _connect(self) -> S3Client:
        # Few servers but AWS have a DNS name for each bucket.
        config = _CONFIG.merge(Config(s3={"addressing_style": "path"})) if self._endpoint else _CONFIG
        client = boto3.Session().client("s3", endpoint_url=self._endpoint or None, config=config)
        client.meta.events.register("before-sign.s3.DeleteObjects", _add_md5)
        return client


def code_of(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code") or ""


def md5_of(data: bytes | bytearray) -> str:
    return base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()


def _add_md5(request: Any, **_: object) -> None:
    """Older servers refuse DeleteObjects without it, and boto3 no longer sends it."""
    request.headers["Content-MD5"] = md5_of(request.body)


def _cause(error: Exception) -> str:
    if isinstance(error, ClientError):
        return f"{_REPLIES.get(code_of(error), 'S3 reports an error')} ({code_of(error)} in {error.operation_name})"
    words = next((words for kinds, words in _FAILURES if isinstance(error, kinds)), "the call failed")
    return f"{words} ({type(error).__name__})"
