"""A server and its user on one machine, and further machines around them."""

import functools
import itertools
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import yaml

from moorage import Client
from moorage.api.instances.v1.states_pb2 import Contact
from moorage.home import write_private
from moorage.sdk.profile import Profile
from tests.support.installation import Installation
from tests.support.litter import throw_away
from tests.support.machines import SERVER, Machine, Network
from tests.support.needs import program
from tests.support.waiting import until

KEY_TYPES = ("ed25519", "rsa", "ecdsa")
# Packing the agent takes seconds, so labs share what one has packed.
BUNDLES = Path(__file__).parents[2] / "build/bundles"


@functools.cache
def _key_files():
    """Labs share their user's keys, since making one of RSA takes a second."""
    with tempfile.TemporaryDirectory() as folder:
        for kind in KEY_TYPES:
            subprocess.run([program("ssh-keygen"), "-q", "-t", kind, "-N", "", "-f", kind], cwd=folder, check=True)
        return {file.name: file.read_text() for file in Path(folder).iterdir()}


class Lab(Installation):
    def __init__(self, *flags, **settings):
        self.folder = Path(tempfile.mkdtemp(prefix="moorage-lab-"))  # short, since it holds sockets
        super().__init__(
            self.folder, *flags, **{"host": "0.0.0.0", "address": SERVER, "heartbeat_interval": 1, **settings}
        )
        BUNDLES.mkdir(parents=True, exist_ok=True)
        (self.home / "scratch").mkdir()
        (self.home / "scratch/bundles").symlink_to(BUNDLES)
        self.shared = self.folder / "shared"
        self.shared.mkdir()
        self.shared.chmod(0o777)
        self.network = Network()
        # Without an address of its own a bridge takes a port's, which changes when that machine goes.
        self.network.sh("ip link add switch address 02:00:00:00:00:01 type bridge")
        self.network.sh(f"ip address add {SERVER}/24 dev switch && ip link set switch up")
        self.prefix = self.network.enter
        self.machines = []
        self._addresses = itertools.count(11)
        for name, text in _key_files().items():
            write_private(self.folder / name, text)
        self.public_keys = "".join(Path(f"{self.key(kind)}.pub").read_text() for kind in KEY_TYPES)

    @property
    def client(self):
        """The tests are outside the lab's network, so they come in as a reverse forward does."""
        if self._client is None:
            way_in = {"server": f"unix:{self.home}/run/hosts.sock", "tls": True, "own_ca": True}
            self._client = Client(
                replace(Profile.read(self.home), ca=(self.home / "keys/ca.crt").read_text(), **way_in)
            )
        return self._client

    def close(self):
        super().close()
        for machine in self.machines:
            machine.close()
        self.network.close()
        throw_away(self.folder)

    def key(self, kind="ed25519"):
        return str(self.folder / kind)

    def machine(self, **options):
        self.machines.append(Machine(self, next(self._addresses), **options))
        return self.machines[-1].boot()

    def fleet(self, *hosts, code=0, login=None, **keys):
        """Applies a fleet of machines, or of entries for `hosts`."""
        entries = [host.address if isinstance(host, Machine) else host for host in hosts]
        keys = {"type": "fleet", "name": "lab", "runtime": "process", **keys}
        if entries:
            keys["ssh_config"] = {"user": "root", "identity_file": self.key(), **(login or {}), "hosts": entries}
        return self.cli("apply", "-y", "-f", self.write("fleet.yml", yaml.safe_dump(keys)), code=code)

    def host(self, name="lab-0"):
        return self.client.fleets.host(name)

    def await_contact(self, name, contact):
        until(lambda: Contact.Enum.Name(self.host(name).contact) == contact, f"{name} being {contact}")

    def gate(self):
        """A file that every machine sees, and a command that waits for it."""
        name = f"gate-{next(self._numbers)}"
        return self.shared / name, f"while [ ! -e /mnt/{name} ]; do sleep 0.05; done"

    def fake_nvml(self):
        """Returns the fleet's `env` that makes its agents load it."""
        source, library = Path(__file__).with_name("fake_nvml.c"), self.shared / "libnvidia-ml.so.1"
        subprocess.run([program("gcc"), "-shared", "-fPIC", "-o", library, source], check=True)
        return {"LD_LIBRARY_PATH": "/mnt"}
