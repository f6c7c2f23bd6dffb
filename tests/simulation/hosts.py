"""A machine with an agent, own or rented."""

from moorage.api.instances.v1.agent_pb2 import JoinFleetRequest
from moorage.api.instances.v1.fleets_pb2 import Gpu, Hardware
from tests.simulation.agent import Agent
from tests.simulation.network import Place


class Host(Place):
    def __init__(self, stage, network, promises, name, secret, gpus):
        super().__init__(name)
        self.stage, self.network, self.promises = stage, network, promises
        self.joining = JoinFleetRequest(secret=secret, hostname=name, request_id=stage.new_id())
        self.hardware = Hardware(
            arch="x86", cpus=4, memory=16, disk=200, addresses=[f"198.51.100.{promises.add(self)}"]
        )
        self.hardware.gpus.extend(Gpu(id=f"{name}-{n}", vendor="nvidia", name="L4", memory=24) for n in range(gpus))
        self.instance_id = self.token = ""
        self.jobs = {}
        """Each stays until its attempt is delivered and withdrawn, and marks it as started."""
        self.has_disk = lambda volume_id: False
        self.agent = None
        self.heard_at = 0.0
        self.is_destroyed = self.was_silent = False
        self.was_failed = False
        """A fault has ended its jobs."""

    @property
    def running(self):
        return [job for job in self.jobs.values() if job.outcome is None]

    @property
    def is_up(self):
        return bool(self.agent and self.agent.alive)

    def power_on(self):
        if not (self.is_destroyed or self.is_up):
            self.agent = Agent(self)

    def stop_agent(self):
        if self.agent:
            self.agent.kill()

    def power_off(self):
        self.stop_agent()
        for job in self.running:
            job.end("executor_error")

    def destroy(self):
        self.is_destroyed = True
        self.power_off()
