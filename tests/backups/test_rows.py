"""Rows on their way out of one database and into another."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from sqlalchemy import delete, text

from moorage.api.logs.v1.logs_pb2 import LogChunk, TimeMark
from moorage_chassis.db import dumps
from moorage_chassis.db.dialects import open_dialect
from moorage_chassis.db.migrate import migrate
from moorage_chassis.db.restoring import Restoration, has_rows
from moorage_chassis.world import World
from moorage_logs import chunks, salvage
from moorage_logs.tables import SCHEMA, Log, Segment

HEAD = "import sqlalchemy as sa\nfrom alembic import op\nrevision, down_revision = {!r}, {!r}\ndef upgrade():\n"
FIRST = """
    op.create_table(
        "things",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        *(sa.Column(kind.__name__.lower(), kind()) for kind in (sa.String, sa.LargeBinary, sa.Double, sa.Boolean)),
        sa.Column("json", sa.JSON()),
        sa.Column("time", sa.DateTime(timezone=True)),
    )
"""
SECOND = """
    op.execute("ALTER TABLE things RENAME COLUMN string TO label")
    op.execute("UPDATE things SET label = label || '!'")
"""
NAMES = ["id", "string", "largebinary", "double", "boolean", "json", "time"]
ROWS = [
    [7, "é\n\u2028'", "AP8=", float("inf"), True, ["a"], "9000-01-01T00:00:00.000001+00:00"],
    [1 << 40, None, None, 0.1, False, None, None],
]


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def open_service(request, tmp_path):
    place, opened = tmp_path if request.param == "sqlite" else request.getfixturevalue("postgres").new_database(), []

    def open_one(name, schema):
        opened.append(open_dialect(place, name, World()))
        migrate(opened[-1], schema, World())
        return opened[-1]

    yield open_one
    for dialect in opened:
        dialect.reader.dispose()
        dialect.writer.dispose()


def test_rows_of_an_earlier_release_are_loaded_at_their_revision_and_then_migrated(open_service, tmp_path):
    (folder := tmp_path / "migrations").mkdir()
    (folder / "0001_first.py").write_text(HEAD.format("0001", None) + FIRST)
    (folder / "0002_second.py").write_text(HEAD.format("0002", "0001") + SECOND)
    schema = replace(SCHEMA, migrations=folder)
    dialect = open_service("any", schema)

    with dialect.writer.begin() as connection:
        assert not has_rows(connection, schema)
        restoration = Restoration(connection, schema, {"service_version": "0001"})
        restoration.add("things", "\n".join(map(json.dumps, [NAMES, *ROWS])).encode())
        restoration.migrate()
        restoration.renew("new", {}, datetime.now(UTC), World(), lambda tx: None)

    with dialect.writer.begin() as connection:
        (batch,) = dumps.batches(connection, dumps.tables_of(connection, schema)["things"])
        names, *rows = map(json.loads, batch.splitlines())
        assert (names[1], sorted(rows)) == ("label", [[7, ROWS[0][1] + "!", *ROWS[0][2:]], ROWS[1]])
        assert connection.scalar(text("SELECT count(*) FROM things WHERE json IS NULL")) == 1
        assert connection.scalar(text("INSERT INTO things (label) VALUES ('next') RETURNING id")) == (1 << 40) + 1


def test_a_snapshot_is_of_one_instant_and_recovers_the_segments_that_are_merged_after_it(open_service):
    dialects = {name: open_service(name, SCHEMA) for name in ("first", "logs")}
    parts = [
        LogChunk(offset=at, data=b"%d\n" % at, marks=[TimeMark(offset=at, time={"seconds": at})]) for at in (0, 2, 4)
    ]

    def index(*stored):
        rows = [{"start": each.offset, "stop": chunks.end_of(each)} for each in stored]
        with dialects["logs"].writer.begin() as connection:
            connection.execute(delete(Segment))
            common = Segment.__table__.insert().values(attempt_id="a", newlines=1, last_time_ns=0)
            connection.execute(common, [row | {"key": "{start}-{stop}".format(**row)} for row in rows])

    with dialects["logs"].writer.begin() as connection:
        sizes = dict.fromkeys(("quota", "size", "packed_size", "loose_segments"), 0)
        connection.execute(Log.__table__.insert().values(attempt_id="a", run_id="r", instance_id="i", **sizes))
    index(*parts[:2])
    with dumps.snapshot(dialects) as snapshot:
        index(whole := chunks.joined(parts))
        found = dict(
            salvage.merged_since(snapshot["logs"], dialects["logs"].reader, {"0-6": whole.SerializeToString()}.get)
        )

    assert found == {"0-2": parts[0].SerializeToString(), "2-4": parts[1].SerializeToString()}
