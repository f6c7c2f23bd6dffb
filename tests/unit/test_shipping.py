import asyncio
import os
from types import SimpleNamespace

import pytest

from moorage_agent import shipping
from moorage_agent.supervision import spool
from moorage_agent.supervision.folder import AttemptFolder
from tests.support.keeping import Direct

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


async def test_a_quiet_job_that_ends_after_a_restore_sends_what_the_server_has_forgotten(tmp_path, monkeypatch):
    async def append_log(request, caller):
        if request.chunk.offset == len(stored):
            stored.extend(request.chunk.data)
        heard.set()
        return SimpleNamespace(size=len(stored))

    monkeypatch.setattr(shipping, "TRUSTED_FOR", -1)
    folder, stored, heard = AttemptFolder(tmp_path), bytearray(), asyncio.Event()
    os.mkfifo(folder.output_bell)
    supervisor = os.open(folder.output_bell, os.O_RDWR)
    spool.SpoolWriter(folder, 100).write(b"before after")
    shipped = asyncio.create_task(shipping.Shipper(Direct(SimpleNamespace(append_log=append_log))).ship("a", folder))
    await heard.wait()
    del stored[len(b"before") :]
    os.close(supervisor)
    await shipped
    assert stored == b"before after"
