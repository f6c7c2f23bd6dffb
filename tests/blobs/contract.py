"""What every shelf must do. A subclass gives `open_replica`, whose every call opens the same empty place again."""

import io
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from moorage.errors import InvalidArgument, Unavailable
from moorage_chassis.blobs import BlobMissing, BlobStore, open_shelf
from moorage_chassis.blobs.s3 import PART_SIZE
from moorage_chassis.world import World
from tests.support.buckets import ACCESS_KEY, SECRET_KEY

LARGE = random.Random(1).randbytes(PART_SIZE + 12_345)


def put(shelf, key, data):
    shelf.write(key, io.BytesIO(data))


async def pieces_of(data, then=None):
    for start in range(0, len(data), 999_999):
        yield data[start : start + 999_999]
    if then:
        raise then


class ShelfContract:
    @pytest.fixture
    def shelf(self, open_replica):
        return open_replica()

    @pytest.fixture
    def store(self, shelf):
        opened = BlobStore(shelf, "jobs", World())
        yield opened
        opened.close()

    def test_what_one_replica_writes_another_lists_and_reads(self, shelf, open_replica):
        blobs = {"logs/a/1/0-3": b"\xff\0\n", "logs/ab/1/0-1": b"x", "jobs/uploads/empty": b""}
        assert not list(shelf.keys())
        for key, data in blobs.items():
            put(shelf, key, data)
        other = open_replica()
        assert dict(other.keys()) == {key: len(data) for key, data in blobs.items()}
        assert sorted(other.keys("logs/a")) == [("logs/a/1/0-3", 3), ("logs/ab/1/0-1", 1)]
        assert list(other.keys("logs/a/")) == [("logs/a/1/0-3", 3)]
        assert not list(other.keys("metrics/"))
        for key, data in blobs.items():
            with other.open(key) as file:
                assert file.read() == data == other.read(key) == other.read(key, 0, 100)

    def test_any_range_can_be_read(self, shelf):
        put(shelf, "logs/digits", b"0123456789")
        ranges = [(0, 1), (3, -1), (3, 4), (3, 0), (8, 5), (10, 5), (10, -1), (2**63 - 1, 5)]
        assert [shelf.read("logs/digits", *each) for each in ranges] == [b"0", b"3456789", b"3456", b"", b"89"] + [
            b""
        ] * 3

    def test_deleting_takes_only_what_is_named_and_can_be_repeated(self, shelf):
        for key in ("logs/a/1/x", "logs/a/2/x", "logs/ab/x", "logs/c"):
            put(shelf, key, b".")
        for _ in range(2):
            shelf.delete_under("logs/a")
            shelf.delete(["logs/c", "logs/never"])
            shelf.delete([])
        assert list(shelf.keys()) == [("logs/ab/x", 1)]
        for read in (shelf.open, shelf.read):
            with pytest.raises(BlobMissing):
                read("logs/c")

    def test_no_key_leads_off_the_shelf(self, shelf):
        for key in ("../x", "logs/../../x", "/x", "logs//x", "", "logs/drafts/x", "logs/\0"):
            for use in (shelf.open, shelf.draft, shelf.delete_under, lambda key: shelf.delete([key])):
                with pytest.raises(InvalidArgument):
                    use(key)

    def test_replicas_that_write_one_key_at_once_leave_it_whole(self, shelf, open_replica):
        def write_and_read(replica):
            put(replica, "logs/new/folder/same", LARGE[:100_000])
            return replica.read("logs/new/folder/same")

        with ThreadPoolExecutor(6) as threads:
            assert set(threads.map(write_and_read, [shelf, open_replica()] * 3)) == {LARGE[:100_000]}
        assert list(shelf.keys()) == [("logs/new/folder/same", 100_000)]

    async def test_a_large_stream_arrives_whole_and_resumes_anywhere(self, shelf, store):
        await store.put_stream("uploads/large", pieces_of(LARGE))
        assert b"".join([piece async for piece in store.stream("uploads/large", 12_345)]) == LARGE[12_345:]
        with shelf.open("jobs/uploads/large") as file:
            assert [file.read(5), file.read(1 << 21), file.read()] == [
                LARGE[:5],
                LARGE[5 : 5 + (1 << 21)],
                LARGE[5 + (1 << 21) :],
            ]

    async def test_a_stream_that_fails_leaves_nothing(self, shelf, store, count_drafts):
        with pytest.raises(InvalidArgument):
            await store.put_stream("uploads/large", pieces_of(LARGE, then=InvalidArgument("wrong digest")))
        assert (list(shelf.keys()), count_drafts()) == ([], 0)

    def test_the_draft_of_a_writer_that_died_is_never_listed_and_goes_once_it_is_old(self, shelf, count_drafts):
        draft = shelf.draft("jobs/uploads/large")
        draft.add(LARGE)
        shelf.drop_drafts("jobs", before=datetime(2001, 1, 1, tzinfo=UTC))
        shelf.drop_drafts("logs", before=datetime.now(UTC) + timedelta(days=1))
        assert (list(shelf.keys()), count_drafts()) == ([], 1)
        shelf.drop_drafts("jobs", before=datetime.now(UTC) + timedelta(days=1))
        assert count_drafts() == 0
        with pytest.raises(Unavailable):
            draft.publish()
        draft.close()
        assert not list(shelf.keys())


class BucketContract(ShelfContract):
    """For the server of the fixture `s3`."""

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
