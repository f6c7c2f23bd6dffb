"""Processes of `moorage serve`, which are started again when they end, as Kubernetes would."""

import http.client
import signal
import subprocess
from contextlib import closing, suppress

import grpc
import psutil
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from moorage.wire.channels import CHANNEL_OPTIONS
from moorage_chassis.rpc.addresses import PROBE_PORT
from moorage_server.network import READY_PORT


class Replica:
    def __init__(self, service, number, host, port, farm):
        self.service, self.host, self.port = service, host, port
        self.name, self.address = f"{service}-{number}", f"{host}:{port}"
        self.is_wanted = True
        self.is_ready = False
        self.has_served = False
        self.own_endings = []
        """Exit codes with which it ended unasked, once it had been ready."""
        self._farm = farm
        self._home = farm.replica_home(self.name)
        self._process = None

    def tend(self):
        if not self.is_wanted:
            return
        if self._process and self._process.poll() is None:
            self.is_ready = self.is_ready or (self._probe() and self.is_wanted)
            return
        if self.is_ready:
            self.own_endings.append(self._process.returncode)
        farm, self.is_ready, self.has_served = self._farm, False, False
        argv = [farm.program, "serve", self.service, "--listen", self.address, *farm.peer_flags]
        with (farm.home / "logs" / f"{self.name}.log").open("a") as log:
            environment = {**farm.environment, "MOORAGE_HOME": str(self._home)}
            self._process = subprocess.Popen(argv, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def kill(self):
        self.is_wanted = self.is_ready = False
        with suppress(psutil.NoSuchProcess):
            own = psutil.Process(self._process.pid)
            for process in (*own.children(recursive=True), own):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self._process.wait()

    def stop(self, patience):
        """Returns its exit code, or None if it had to be killed."""
        self.is_wanted = self.is_ready = False
        self._process.terminate()
        try:
            return self._process.wait(patience)
        except subprocess.TimeoutExpired:
            return self.kill()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def _probe(self):
        with grpc.insecure_channel(f"{self.host}:{self.port + PROBE_PORT}", CHANNEL_OPTIONS) as channel:
            try:
                return HealthStub(channel).Check(HealthCheckRequest(), timeout=2).status == HealthCheckResponse.SERVING
            except grpc.RpcError:
                return False


class Envoy(Replica):
    def _probe(self):
        with closing(http.client.HTTPConnection(self.host, self.port + READY_PORT, timeout=2)) as connection:
            try:
                connection.request("GET", "/ready")
                return connection.getresponse().status == http.HTTPStatus.OK
            except (OSError, http.client.HTTPException):
                return False
