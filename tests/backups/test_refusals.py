"""What a restore refuses, it refuses before it has changed anything."""

import gzip
import io
import json
import tarfile
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from moorage_server import stores
from moorage_server.backups import archive, target
from tests.backups.commands import copy_home, execute, files_in, moorage


def rewritten(file, *, manifest=None, more=None):
    """With a checksum that is right."""
    reader, output = archive.Reader(io.BytesIO(file)), io.BytesIO()
    writer = archive.Writer(output, reader.manifest.model_copy(update=manifest))
    for kind, path, content in reader:
        writer.add(f"{kind}/{path}".rstrip("/"), content.read())
    for name, data in (more or {}).items():
        writer.add(name, data)
    writer.finish()
    return output.getvalue()


def repacked(file, change):
    """With its old checksum. `change` returns the member, or None to drop it."""
    output = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(file)) as old, tarfile.open(fileobj=output, mode="w:gz") as new:
        for member in old:
            content = old.extractfile(member)
            if change(member):
                new.addfile(member, content)
    return output.getvalue()


def as_link(member):
    if member.name == "keys/service.key":
        member.type, member.linkname, member.size = tarfile.SYMTYPE, "../elsewhere", 0
    return member


def with_revisions(file, **revisions):
    return rewritten(file, manifest={"revisions": archive.Reader(io.BytesIO(file)).manifest.revisions | revisions})


def flipped(file, index):
    (changed := bytearray(file))[index] ^= 0x10
    return bytes(changed)


FOREIGN, DAMAGED, NEWER = "not a backup", "damaged or cut short", "A newer version"
FILES = {
    "empty": (lambda file: b"", FOREIGN),
    "text": (lambda file: b"type: task\n" * 100, FOREIGN),
    "another gzip": (lambda file: gzip.compress(b"x" * 5000), FOREIGN),
    "another tar": (lambda file: repacked(file, lambda member: member.name != "manifest.json"), FOREIGN),
    "another format": (lambda file: rewritten(file, manifest={"format": "other"}), FOREIGN),
    "cut in half": (lambda file: file[: len(file) // 2], "damaged"),
    "cut by a byte": (lambda file: file[:-1], DAMAGED),
    "a flipped bit": (lambda file: flipped(file, len(file) // 2), "damaged"),
    "a flipped bit at the end": (lambda file: flipped(file, -6), DAMAGED),
    "a lost blob": (lambda file: repacked(file, lambda member: "blobs/jobs" not in member.name), "checksum is wrong"),
    "no checksum": (lambda file: repacked(file, lambda member: member.name != "sha256"), DAMAGED),
    "a link": (lambda file: repacked(file, as_link), "no plain file"),
    "a newer format": (lambda file: rewritten(file, manifest={"version": 2}), NEWER),
    "a newer schema": (lambda file: with_revisions(file, jobs={"service_version": "9999"}), NEWER),
    "a newer service": (lambda file: with_revisions(file, weather={"service_version": "0001"}), NEWER),
    **{
        name: (lambda file, name=name: rewritten(file, more={name: b"x"}), "which no backup has")
        for name in ("keys/../escaped.key", "blobs/logs/../../escaped", "blobs//escaped", "../escaped", "blobs/logs")
    },
}


@pytest.mark.parametrize("kind", FILES)
def test_a_bad_file_is_refused_and_nothing_is_written(origin, tmp_path, kind):
    spoil, message = FILES[kind]
    refusal = moorage(tmp_path / "home", "restore", "-", "--force", stdin=spoil(origin.file.read_bytes()), code=1)
    assert message in refusal.stderr
    assert not list(tmp_path.iterdir())


def test_only_force_replaces_an_installation_and_even_one_whose_files_are_damaged(origin, tmp_path):
    copy_home(origin, tmp_path)
    (tmp_path / "keys/encryption.key").write_text("another")
    (tmp_path / "db/accounts.db").write_bytes(b"damaged" * 1000)
    before = files_in(tmp_path)
    refusal = moorage(tmp_path, "restore", origin.file, code=1).stderr
    assert all(part in refusal for part in ("has data", "has logs or uploads", "has other keys", "--force"))
    misfit = rewritten(origin.file.read_bytes(), more={"db/jobs/runs/9.jsonl": b'["colour"]\n["red"]\n'})
    assert "does not fit" in moorage(tmp_path, "restore", "-", "--force", stdin=misfit, code=1).stderr
    assert files_in(tmp_path) == before

    moorage(tmp_path, "restore", origin.file, "--force")

    (aside,) = map(files_in, tmp_path.glob("replaced-*"))
    assert aside == {name: data for name, data in before.items() if name.startswith(("db/", "keys/encryption"))}
    findings = json.loads(moorage(tmp_path, "doctor", "--json", code=None).stdout)["findings"]
    assert {each["level"] for each in findings if each["check"] in ("keys", "database")} == {"ok"}


def test_a_service_that_renews_its_lease_is_taken_for_running(origin, tmp_path, monkeypatch):
    def renew(*_):
        until = datetime.now(UTC) + timedelta(seconds=15)
        execute(tmp_path, "jobs", "UPDATE service_state SET lease_until = ?", f"{until:%Y-%m-%d %H:%M:%S.%f}")

    copy_home(origin, tmp_path)
    renew()
    monkeypatch.setattr(target, "time", SimpleNamespace(sleep=renew))
    assert "jobs service is running" in moorage(tmp_path, "restore", origin.file, "--force", code=1).stderr
    assert stores.leases(tmp_path / "db").keys() == {"jobs"}
