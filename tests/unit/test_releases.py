"""An agent among replicas of two releases."""

import io
import os
import tarfile
import time
from types import SimpleNamespace

import pytest

from moorage_agent.installing import releases, script


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Has a replica of that release answer the download."""

    async def download(release):
        async def send(_request):
            member = tarfile.TarInfo("RELEASE")
            member.size = len(release)
            with tarfile.open(fileobj=(bundle := io.BytesIO()), mode="w:gz") as archive:
                archive.addfile(member, io.BytesIO(release.encode()))
            yield SimpleNamespace(data=bundle.getvalue())

        monkeypatch.setattr(releases, "InstanceAgentServiceStub", lambda _: SimpleNamespace(DownloadBundle=send))
        return await releases.upgrade(None, tmp_path)

    monkeypatch.setattr(script, "_try", lambda _: SimpleNamespace(returncode=0))
    monkeypatch.setattr(script, "check_room", lambda _: None)
    for name in ("sync", "umask"):
        monkeypatch.setattr(os, name, lambda *_: None)
    monkeypatch.setattr(releases, "running", lambda: "old")
    return download


async def test_the_running_release_from_an_old_replica_is_no_reason_to_restart(fetch, tmp_path):
    assert not await fetch("old")
    assert releases.is_worth_fetching("new", tmp_path)


async def test_an_agent_goes_back_only_after_a_while_and_forward_at_once(fetch, tmp_path, monkeypatch):
    def wanted():
        return [each for each in ("old", "new", "newer") if releases.is_worth_fetching(each, tmp_path)]

    assert await fetch("new")
    monkeypatch.setattr(releases, "running", lambda: "new")
    assert wanted() == ["newer"]
    os.utime(tmp_path / "left", (time.time() - releases.NO_RETURN_FOR - 1,) * 2)
    assert wanted() == ["old", "newer"]
