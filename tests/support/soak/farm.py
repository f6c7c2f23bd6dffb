"""An installation as in production: PostgreSQL, two Envoys, two replicas of each service, and four hosts."""

import ctypes
import os
import threading
from pathlib import Path

from moorage import Client
from moorage.api.instances.v1.spec_pb2 import FleetSpec
from moorage.api.instances.v1.states_pb2 import Contact
from moorage.sdk.profile import Profile
from moorage_server.authority import Authority
from moorage_server.installing import make_keys
from moorage_server.layout import SERVICES
from tests.support.lab import BUNDLES, Lab
from tests.support.soak.disks import Database, Disk
from tests.support.soak.replicas import Envoy, Replica
from tests.support.soak.timing import eventually

GATEWAY, ENVOYS = "gateway.lab", ("10.77.0.2", "10.77.0.3")
SERVICE_PORT = 7000
BLOCKS = 6
SERVING_HOSTS = ("lab-0", "lab-1")
GANG_HOSTS = ("lab-2", "lab-3")
"""A run on several nodes needs whole hosts. The last has a reverse forward, since it cannot reach the Envoys."""


class Farm(Lab):
    def __init__(self, disks):
        super().__init__(address=GATEWAY, mutual_tls=True, shutdown_delay=2, heartbeat_interval=3, sample_interval=5)
        self._enter_network()
        self.blobs, self.database = Disk(disks / "blobs", 64), Database(disks / "database")
        self.configure(database=self.database.url, blobs=str(self.blobs.path))
        (self.home / "logs").mkdir()
        make_keys(self.home / "keys")
        self.ca = Authority(self.home / "keys").certificate
        self.replicas = {
            service: [Replica(service, n, f"127.1.{n}.{place}", SERVICE_PORT, self) for n in (0, 1)]
            for place, service in enumerate(SERVICES, 1)
        }
        self.envoys = self.replicas["envoy"] = [Envoy("envoy", n, ip, self.port, self) for n, ip in enumerate(ENVOYS)]
        self.peer_flags = [f"--peer={name}={_addresses(pair)}" for name, pair in self.replicas.items()]
        self.all_replicas = [replica for pair in self.replicas.values() for replica in pair]
        self.tending = threading.Lock()
        """While it is held, no replica is started or probed."""
        self._token = ""
        self._closing = threading.Event()

    @property
    def token(self):
        return self._token

    @property
    def client(self):
        return self._client

    def replica_home(self, name):
        home = self.folder / name
        (home / "scratch").mkdir(parents=True)
        (home / "scratch/bundles").symlink_to(BUNDLES)
        for shared in ("keys", "config.yml"):
            (home / shared).symlink_to(self.home / shared)
        return home

    def up(self):
        threading.Thread(target=self._tend, daemon=True).start()
        names = "".join(f"echo {ip} {GATEWAY} >> /etc/hosts\n" for ip in ENVOYS)
        *_, routeless = [self.machine(setup=names) for _ in range(4)]
        routeless.drop("firewall", outgoing=f"ip daddr {{ {', '.join(ENVOYS)} }} tcp flags & (syn | ack) == syn")
        self.await_ready()
        self._token = self.cli("recover", "--accounts", self.replicas["accounts"][0].address).out.strip()
        profile = Profile(f"ipv4:{_addresses(self.envoys)}", self._token, tls=True, ca=self.ca, own_ca=True)
        self._client = Client(profile, notify=lambda _: None)
        login = {"user": "root", "private_key": Path(self.key()).read_text()}
        hosts = [{"login": {"hostname": machine.address, **login}} for machine in self.machines]
        rules = {"runtime": "RUNTIME_POLICY_PROCESS"}
        self._client.fleets.apply(FleetSpec(name="lab", hosts=hosts, blocks=BLOCKS, cluster=True, rules=rules))
        eventually(self.has_all_hosts, "the hosts' setup")
        return self

    def has_all_hosts(self):
        return [host.contact for host in self.client.instances()] == [Contact.reachable] * len(self.machines)

    def await_ready(self):
        eventually(lambda: all(replica.is_ready for replica in self.all_replicas), "every replica's readiness")

    def close(self):
        self._closing.set()
        with self.tending:
            for replica in self.all_replicas:
                replica.kill()
        super().close()
        self.database.crash()

    def _enter_network(self):
        """This process, and all that it starts."""
        with open(f"/proc/{self.network.pid}/ns/net") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
                raise OSError(os.strerror(ctypes.get_errno()))
        for ip in ENVOYS:
            self.network.sh(f"ip address add {ip}/24 dev switch")

    def _tend(self):
        while not self._closing.wait(0.5):
            for replica in self.all_replicas:
                with self.tending:
                    if not self._closing.is_set():
                        replica.tend()


def _addresses(replicas):
    return ",".join(replica.address for replica in replicas)
