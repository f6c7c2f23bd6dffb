"""A backup holds a whole installation, on either database."""

import json
import stat
import tarfile

import pytest

from moorage import Client
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.api.ledger.v1.events_pb2 import EventFilter
from tests.backups.commands import files_in, moorage
from tests.support.installation import Installation
from tests.support.waiting import until


def entries_of(file):
    """Rows in no order, and without those that a restore renews."""
    renewed = ("manifest.json", "sha256", "config.yml", "/service_state/", "/bookmarks/", "db/instances/instances/")
    with tarfile.open(file) as tar:
        kept = (each for each in tar if not any(part in each.name for part in renewed))
        return {each.name: sorted(tar.extractfile(each).read().splitlines()) for each in kept}


@pytest.mark.postgres
@pytest.mark.soak
def test_every_row_and_blob_is_the_same_in_postgresql_and_back_in_sqlite(origin, postgres, tmp_path):
    there, back = tmp_path / "there.tgz", tmp_path / "back.tgz"
    moorage(tmp_path / "second", "restore", origin.file, "--database", postgres.new_database())
    moorage(tmp_path / "second", "backup", there)
    moorage(tmp_path / "third", "restore", there)
    moorage(tmp_path / "third", "backup", back)
    assert entries_of(origin.file) == entries_of(there) == entries_of(back)


@pytest.mark.postgres
def test_an_installation_moves_to_postgresql(origin, postgres, tmp_path):
    moved, database = Installation(tmp_path), postgres.new_database()
    moorage(moved.home, "restore", "-", "--database", database, stdin=origin.file.read_bytes())
    assert (moved.home / "config.from-backup.yml").read_bytes() == (origin.moorage.home / "config.yml").read_bytes()

    try:
        moved.up()
        assert not any((moved.home / "db").iterdir())
        with Client(moved.address, origin.moorage.token) as client:
            assert client.get(origin.run.id).jobs == origin.run.jobs
            assert b"".join(client.logs(origin.run.id)) == origin.output == b"uploaded\n\xffsesame\n"
            again = moved.wait(client.apply(origin.spec))  # with the upload and the secret that it has already
            assert (again.status, b"".join(client.logs(again.id))) == (RunStatus.done, origin.output)

            def ends():
                events = client.ledger.events(EventFilter(kinds=["run"]))
                return [event.target.id for event in events if event.status == "done"]

            until(lambda: again.id in ends(), "the event of its end")
            assert sorted(ends()) == sorted([origin.run.id, again.id])
        assert "The server is running" in moorage(moved.home, "restore", origin.file, "--force", code=1).stderr
    finally:
        moved.close()


def test_a_backup_replaces_only_a_backup_and_a_failed_one_leaves_no_file(origin, tmp_path):
    home, file = origin.moorage.home, tmp_path / "out" / "file"
    assert "There is no folder" in moorage(home, "backup", file, code=1).stderr
    file.parent.mkdir()
    assert "is no server's home" in moorage(tmp_path, "backup", file, code=1).stderr
    assert not files_in(file.parent)
    file.write_text("my thesis")
    assert "is not a backup" in moorage(home, "backup", file, code=1).stderr
    assert files_in(file.parent) == {"file": b"my thesis"}

    file.write_bytes(origin.file.read_bytes())
    moorage(home, "backup", file)

    assert file.read_bytes() != origin.file.read_bytes()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert "is whole" in moorage(tmp_path, "restore", file, "--check").stderr


def test_a_restore_renews_each_generation_and_keeps_the_ledgers_bookmarks(origin, tmp_path):
    def rows(file, table):
        with tarfile.open(file) as tar:
            for member in (each for each in tar if f"/{table}/" in each.name):
                names, *lines = map(json.loads, tar.extractfile(member))
                yield from ((member.name.split("/")[1], dict(zip(names, line, strict=True))) for line in lines)

    def bookmarks(file):
        owners = {state["generation"]: service for service, state in rows(file, "service_state")}
        cursors = {(service, row["watch"]): row["cursor"].split(":") for service, row in rows(file, "bookmarks")}
        return {key: (owners[generation], revision) for key, (generation, revision) in cursors.items()}

    moorage(tmp_path, "restore", origin.file)
    moorage(tmp_path, "backup", after := tmp_path / "after.tgz")

    old, new = (dict(rows(file, "service_state")) for file in (origin.file, after))
    assert len({state["generation"] for state in (*old.values(), *new.values())}) == 18
    assert any(state["lease_until"] for state in old.values())
    assert not any(state["lease_until"] or state["leader"] for state in new.values())
    assert bookmarks(after) == bookmarks(origin.file)
    assert bookmarks(after)["ledger", "events of jobs"][0] == "jobs"


@pytest.mark.soak
def test_a_restore_can_hold_what_waits(tmp_path):
    installation = Installation(tmp_path, local_blocks=1)
    try:
        runs = [installation.up().submit("sleep 600"), installation.submit("true")]
        until(lambda: installation.status(runs[0]) == "running", "the first run")
        installation.cli("backup", "backup.tgz")
        installation.cli("down")
        assert "1 waiting run. Each is held" in installation.cli("restore", "backup.tgz", "--force", "--hold").err
        installation.up()
        assert [installation.status(run) for run in runs] == ["running", "pending"]
        installation.client.stop(runs[0].id, abort=True)
        installation.cli("release", runs[1].name)
        assert installation.wait(runs[1]).status == RunStatus.done
    finally:
        installation.close()


def test_a_backup_that_finds_none_of_the_logs_is_refused(origin, tmp_path):
    elsewhere = tmp_path / "other.yml"
    elsewhere.write_text(f"blobs: {tmp_path}/empty")
    refusal = moorage(origin.moorage.home, "backup", tmp_path / "file", "--config", elsewhere, code=1).stderr
    assert "The database has logs or uploads, and" in refusal
    assert not (tmp_path / "file").exists()


@pytest.mark.postgres
def test_a_move_within_one_home_needs_no_force(origin, postgres, tmp_path):
    moorage(tmp_path, "restore", origin.file)
    moorage(tmp_path, "restore", origin.file, "--database", database := postgres.new_database())
    assert "has data" in moorage(tmp_path, "restore", origin.file, "--database", database, code=1).stderr
