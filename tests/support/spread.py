"""An installation of replicas that find each other over TCP, each on a loopback address of its own."""

import json
import subprocess
import sys
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path

import grpc

from moorage.api.instances.v1.internal_pb2 import EnsureLocalInstanceRequest
from moorage.api.instances.v1.internal_pb2_grpc import InstancesInternalServiceStub
from moorage.config.server import Settings
from moorage.sdk.profile import Profile
from moorage.wire.channels import with_token
from moorage_chassis.rpc.peers import SERVICES_NAME
from moorage_server import wiring
from moorage_server.installing import make_keys
from moorage_server.layout import SERVICES, Layout
from tests.support.installation import Installation
from tests.support.logs import check_no_traceback
from tests.support.serving import ask
from tests.support.waiting import PATIENCE, free_ports, until


class Spread(Installation):
    """`hosts` are where the services are looked for."""

    def __init__(self, folder, hosts, **settings):
        super().__init__(folder, **settings)
        self.port = free_ports(4)
        self.configure(port=self.port)
        self.layout = Layout(self.home)
        self.layout.create()
        make_keys(self.layout.keys)
        self.identity = wiring.identity(self.layout, Settings(mutual_tls=settings.get("mutual_tls", False)))
        self.ports = {name: free_ports(4) for name in SERVICES}
        self.peers = {name: ",".join(f"{host}:{port}" for host in hosts) for name, port in self.ports.items()}
        self.processes = {}

    def start(self, name, *argv):
        with (self.home / "logs" / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(argv, env=self.environment, stdout=log, stderr=log)

    def start_services(self, host):
        listen = {name: f"{host}:{port}" for name, port in self.ports.items()}
        network = {"peers": self.peers, "listen": listen, "envoy": self.address}
        self.start(host, sys.executable, Path(__file__).with_name("bundled.py"), json.dumps(network))

    def start_envoy(self, name="envoy", listen=""):
        peers = [f"--peer={service}={address}" for service, address in self.peers.items()]
        self.start(name, self.program, "serve", "envoy", "--listen", listen or self.address, *peers)

    def open_up(self, host, *other_envoys):
        """Signs in, and starts an agent on this machine, which prefers the first Envoy."""
        self.await_answer(self.port, "/v1/health", b'"SERVING"')
        token = self.cli("recover", "--accounts", self.peers["accounts"]).out.strip()
        Profile(self.address, token).save(self.home)
        with self.dial(host, "instances") as channel:
            instances = InstancesInternalServiceStub(with_token(channel, wiring.key(self.layout, "service")))
            request = EnsureLocalInstanceRequest(project="main", blocks=4)
            local = instances.EnsureLocalInstance(request, wait_for_ready=True, timeout=PATIENCE)
        self.agent_token = local.agent_token
        envoys = "ipv4:" + ",".join([self.address, *other_envoys])
        config = {"gateway": envoys, "token": local.agent_token, "state": str(self.home / "hosts/own")}
        file = self.write("agent.json", json.dumps({**config, "docker_host": f"unix://{self.home}/no-docker.sock"}))
        self.start("agent", sys.executable, "-m", "moorage_agent", file)
        until(lambda: all(each.HasField("hardware") for each in self.client.instances()), "the agent's report")
        return self

    def dial(self, host, service):
        address = f"{host}:{self.ports[service]}"
        if not self.identity:
            return grpc.insecure_channel(address)
        return grpc.secure_channel(
            address, self.identity.as_caller(), [("grpc.ssl_target_name_override", SERVICES_NAME)]
        )

    def await_answer(self, port, path, text=b""):
        def answers():
            assert all(each.poll() is None for each in self.processes.values()), self.logs()
            with suppress(OSError, HTTPException):
                return (reply := ask(port, path)).status == 200 and text in reply.body

        until(answers, f"an answer at {path}")

    def logs(self):
        return "\n".join(file.read_text()[-1500:] for file in self.layout.logs.iterdir())

    def close(self):
        super().close()
        for process in self.processes.values():
            process.kill()
            process.wait()
        check_no_traceback(self.home)
