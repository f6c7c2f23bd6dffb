"""Everything on a host that attempts share."""

from __future__ import annotations

from pathlib import Path

import grpc

from moorage_agent.config import Config
from moorage_agent.downloads import Downloads
from moorage_agent.inventory import Inventory
from moorage_agent.job_secrets import Secrets
from moorage_agent.launcher import Launcher
from moorage_agent.leftovers import Leftovers
from moorage_agent.reporter import Reporter
from moorage_agent.runtimes.container import ContainerRuntime
from moorage_agent.runtimes.engine import Engine
from moorage_agent.runtimes.process import ProcessRuntime
from moorage_agent.sampling.sampler import Sampler
from moorage_agent.serving.ports import Ports
from moorage_agent.shipping import Shipper
from moorage_agent.volumes.folders import Folders


class Host:
    def __init__(self, config: Config, control: grpc.aio.Channel, bulk: grpc.aio.Channel) -> None:
        self.state = Path(config.state)
        self.attempts = self.state / "attempts"
        self.attempts.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.engine = Engine(config.docker)
        self.inventory = Inventory(self.state)
        self.leftovers = kept = Leftovers(self.state, self.engine)
        self.processes = ProcessRuntime(kept.jobs, self.state / "tools", kept.caches, config.account)
        self.containers = ContainerRuntime(self.engine, kept.images)
        self.folders = Folders(self.state, control)
        self.ports = Ports()
        self.launcher = Launcher(self.state)
        self.reporter = Reporter(control)
        self.sampler = Sampler(self.engine, self.inventory, bulk)
        self.secrets = Secrets(control)
        self.shipper = Shipper(bulk)
        self.downloads = Downloads(bulk, kept.uploads)
