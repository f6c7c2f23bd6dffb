import base64
import hashlib

import pytest

from moorage.errors import Unavailable
from moorage_chassis.blobs import open_shelf
from tests.blobs.contract import BucketContract, put
from tests.support.simulated.serving import Server
from tests.support.waiting import free_port

pytestmark = pytest.mark.xdist_group("blobs")


class TestMoto(BucketContract):
    pass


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
