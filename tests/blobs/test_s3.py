import base64
import hashlib

import pytest

from moorage.errors import Unavailable
from moorage_chassis.blobs import open_shelf
from tests.blobs.contract import ShelfContract, put
from tests.support.buckets import ACCESS_KEY, SECRET_KEY
from tests.support.simulated.serving import Server
from tests.support.waiting import free_port

pytestmark = pytest.mark.xdist_group("blobs")


class TestBucket(ShelfContract):
    @pytest.fixture
    def bucket(self, s3):
        return s3.new_bucket()

    @pytest.fixture
    def open_replica(self, s3, bucket):
        return lambda: open_shelf(f"s3://{bucket}/some/prefix/", s3.url)

    @pytest.fixture
    def count_drafts(self, s3, bucket):
        return lambda: len(s3.client.list_multipart_uploads(Bucket=bucket).get("Uploads", ()))

    def test_installations_share_a_bucket_under_their_prefixes(self, s3, bucket):
        first, second = (open_shelf(f"s3://{bucket}/{prefix}", s3.url) for prefix in ("lab", "lab2"))
        put(first, "logs/a/x", b"1")
        put(second, "logs/a/y", b"22")
        assert list(first.keys()) == [("logs/a/x", 1)]
        first.delete_under("logs/a")
        assert list(open_shelf(f"s3://{bucket}", s3.url).keys()) == [("lab2/logs/a/y", 2)]

    def test_a_missing_bucket_is_an_outage_and_not_a_lost_blob(self, s3):
        with pytest.raises(Unavailable, match="s3://missing: the bucket does not exist"):
            open_shelf("s3://missing", s3.url).read("logs/a")

    def test_credentials_that_come_late_are_found(self, shelf, monkeypatch):
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        with pytest.raises(Unavailable, match="has no AWS credentials"):
            put(shelf, "logs/a", b".")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
        put(shelf, "logs/a", b".")
        assert shelf.read("logs/a") == b"."


@pytest.fixture
def scripted():
    server = Server(None)
    yield server
    server.close()


def test_a_server_that_is_down_is_named_as_the_cause(monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    with pytest.raises(Unavailable, match="s3://lab: S3 cannot be reached"):
        put(open_shelf("s3://lab", f"http://127.0.0.1:{free_port()}"), "logs/a", b".")


def test_a_refusal_is_named_as_the_cause(scripted):
    scripted.answer = lambda *_: (403, "<Error><Code>AccessDenied</Code></Error>")
    with pytest.raises(Unavailable, match=r"not allowed to do that \(AccessDenied in GetObject\)"):
        open_shelf("s3://lab", scripted.url).open("logs/a")


def test_an_object_that_a_batch_failed_to_delete_is_not_taken_for_gone(scripted):
    scripted.answer = lambda *_: (200, "<DeleteResult><Error><Code>AccessDenied</Code></Error></DeleteResult>")
    with pytest.raises(Unavailable, match="AccessDenied in DeleteObjects"):
        open_shelf("s3://lab", scripted.url).delete(["logs/a"])


def test_requests_suit_older_compatible_servers(scripted):
    seen = []

    def answer(method, path, headers, body):
        assert headers["Content-MD5"] == base64.b64encode(hashlib.md5(body).digest()).decode()
        seen.append((path, "x-amz-trailer" in headers, body))
        return 200, "" if method == "PUT" else "<DeleteResult/>"

    scripted.answer = answer
    shelf = open_shelf("s3://lab/prefix", scripted.url)
    put(shelf, "logs/a", b"plain")
    shelf.delete(["logs/a"])
    assert (seen[0], seen[1][0]) == (("/lab/prefix/logs/a", False, b"plain"), "/lab?delete")
