"""The installation that each seed starts from, and the running of one seed on it."""

import asyncio
import gc
import logging
import os
import shutil
import socket
import tempfile
import traceback
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from moorage.api.offers.v1.backends_pb2 import BackendSpec, SetBackendRequest
from moorage.api.offers.v1.backends_pb2_grpc import BackendServiceStub
from moorage.config.server import Settings
from moorage.wire.channels import with_token
from moorage_clouds import providers
from moorage_offers.fetch import from_folder
from moorage_server.layout import Layout
from tests.simulation.cloud import Cloud, Provider
from tests.simulation.cloud_calls import LAG, REGION
from tests.simulation.databases import Tables
from tests.simulation.loop import PROCESS
from tests.simulation.network import ADMIN, Network
from tests.simulation.replicas import REPLICAS, Servers
from tests.simulation.stage import Stage
from tests.simulation.story import Story
from tests.simulation.users import Users
from tests.support import prices

CATALOG = f"""{prices.COLUMNS}
g6.xlarge,{REGION},0.8,4,16,1,L4,24,False,,nvidia,,x86
g6.xlarge,{REGION},0.3,4,16,1,L4,24,True,,nvidia,,x86
gr6.xlarge,{REGION},0.9,4,16,1,L4,24,False,,nvidia,,x86
"""
# Short, so that a seed passes each of these limits within a few virtual minutes.
LIMITS = {
    "heartbeat_interval": 8,
    "silence_limit": 40,
    "provisioning_timeout": 90,
    "cloud_lag": LAG,
    "sweep_interval": 60,
}
MEMORY = "/dev/shm"


class Installation:
    """Migrated tables, a backend and its prices."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory(
            prefix="moorage-simulation-", dir=MEMORY if os.path.isdir(MEMORY) else None
        )
        self.layout = Layout(Path(self._folder.name))
        self.layout.create()
        catalog = prices.write_folder(self.layout.home / "prices", aws=CATALOG)
        self.settings = Settings(catalog=str(catalog), **LIMITS)
        self.tables = {service: Tables() for service in REPLICAS}
        self.provider = Provider()
        self.blobs = self.layout.blobs
        self.is_founded = False
        stage = Stage("founding")
        if failure := self._run(stage, *self._founding(stage))[1]:
            raise RuntimeError(failure)
        for tables in self.tables.values():
            tables.save()
        self.is_founded = True
        gc.freeze()

    def simulate(self, seed, faults=None, theme=None):
        for tables in self.tables.values():
            tables.restore()
        self.blobs = Path(tempfile.mkdtemp(dir=self.layout.blobs))
        stage = Stage(seed, faults)
        story = Story(stage, self, theme)
        promise, failure, trace = self._run(stage, story.users, story.tell())
        shutil.rmtree(self.blobs)
        stage.counts["virtual seconds"] = round(stage.time())
        return promise, failure, trace, stage.counts

    def close(self):
        self._folder.cleanup()

    def _founding(self, stage):
        async def found():
            Servers(stage, network, self).start()
            spec = BackendSpec(type="aws", regions=[REGION], credentials={"access_key": {"id": "a", "secret": "b"}})
            backends = BackendServiceStub(with_token(network.dial("offers"), ADMIN))
            await users.ask(backends.SetBackend, SetBackendRequest(spec=spec))
            await asyncio.sleep(5)

        network = Network(stage)
        users, self.provider.cloud = Users(stage, network, None), Cloud(stage, network, None)
        return users, found()

    def _run(self, stage, process, story):
        async def main():
            telling = process.spawn(story)
            await asyncio.wait([telling, stage.broken], return_when=asyncio.FIRST_COMPLETED)
            if telling.done() and (error := telling.exception()):
                stage.error("story", "".join(traceback.format_exception(error)))
            promise, failure = stage.broken.result() if stage.broken.done() else ("", "".join(stage.errors[:1]))
            outcome, stage.is_stormy = (promise, failure, list(stage.trace)), False
            await stage.loop.end_all()
            return outcome

        with self._sealed_off(stage):
            return stage.loop.run_until_complete(main())

    @contextmanager
    def _sealed_off(self, stage):
        """Replaces what would start a process or open a socket, and hears what the product logs."""

        async def fetch(source):
            return from_folder(source.backend, source.version, Path(source.folder))

        def complain(loop, context):
            stage.error("loop", "".join([context["message"], *traceback.format_exception(context.get("exception"))]))

        stage.loop.set_exception_handler(complain)
        with ExitStack() as stack:
            stack.enter_context(patch.object(socket.socket, "connect", side_effect=AssertionError("no sockets")))
            stack.enter_context(patch.dict(providers.installed(), aws=self.provider))
            stack.enter_context(patch("moorage_offers.refresh._fetch", fetch))
            stack.enter_context(patch("moorage_instances.ssh.links.Links.run", lambda links: asyncio.sleep(0)))
            stack.enter_context(patch.object(logging.root, "handlers", [_Listener(stage)]))
            # When garbage is collected would decide when abandoned streams are closed.
            gc.disable()
            stack.callback(gc.enable)
            stack.callback(gc.collect)
            stack.callback(stage.loop.close)
            yield


class _Listener(logging.Handler):
    def __init__(self, stage):
        super().__init__()
        self._stage = stage

    def emit(self, record):
        who = getattr(PROCESS.get(), "name", "")
        if record.exc_info:
            self._stage.error(
                who, record.getMessage() + "\n" + "".join(traceback.format_exception(record.exc_info[1], limit=-4))
            )
        else:
            self._stage.note(who, record.getMessage())
