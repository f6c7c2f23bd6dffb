"""The releases of the agent on a host. Each is a folder, and the link `current` names the one to run."""

from __future__ import annotations

import asyncio
import shutil
import tarfile
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import grpc

from moorage.api.instances.v1.agent_pb2 import DownloadBundleRequest
from moorage.api.instances.v1.agent_pb2_grpc import InstanceAgentServiceStub
from moorage_agent.installing import script

OWN = Path(__file__).resolve().parents[2]
# A younger one may still be being unpacked.
SETTLED_AFTER = 3600
# During a rolling upgrade the replicas name two releases in turn, and each restart breaks the host's tunnels.
NO_RETURN_FOR = 600


@cache
def running() -> str:
    return (OWN / "RELEASE").read_text()


def is_worth_fetching(release: str, folder: Path) -> bool:
    if release == running():
        return False
    with suppress(OSError):
        if (left := folder / "left").read_text() == release and 0 <= time.time() - left.stat().st_mtime < NO_RETURN_FOR:
            return False
    return True


async def upgrade(channel: grpc.aio.Channel, folder: Path) -> bool:
    """Returns False if an older replica has sent the release that is running."""
    await download(channel, folder)
    if (folder / "current/RELEASE").read_text() == running():
        return False
    with suppress(OSError):  # a full disk
        (folder / "left").write_text(running())
    return True


async def download(channel: grpc.aio.Channel, folder: Path) -> None:
    """Makes the server's release the current one."""
    script.check_room(folder)
    request = DownloadBundleRequest(**script.platform_facts())
    with tempfile.TemporaryFile() as bundle:
        async for piece in InstanceAgentServiceStub(channel).DownloadBundle(request):
            bundle.write(piece.data)
        bundle.seek(0)
        try:
            await asyncio.to_thread(script.unpack, bundle, folder)
        except tarfile.TarError as error:
            raise script.Problem(f"The agent's bundle is damaged: {error}") from None


def prune(folder: Path) -> None:
    for release in (folder / "releases").resolve().iterdir():
        if (
            release not in (OWN, (folder / "current").resolve())
            and release.stat().st_mtime < time.time() - SETTLED_AFTER
        ):
            shutil.rmtree(release)
