"""Machines made of namespaces, on a network of their own that has no route out."""

import shutil
import subprocess
from contextlib import suppress

import docker
import psutil

from tests.support.docker_engine import Images
from tests.support.needs import program
from tests.support.waiting import until

SERVER = "10.77.0.1"
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
# Each has its own copy of whatever an installer may write to. /mnt is shared, as a network file system would be.
_BOOT = """
set -e
hostname {name}
mount -t tmpfs tmpfs /dev/shm
mount --bind {shared} /mnt
for part in etc home run var tmp; do mount --bind {folder}/$part /$part; done
id ada || useradd --uid 4321 --create-home --shell /bin/bash --groups docker --password '*' ada
{setup}
[ -e /etc/ssh/ssh_host_ed25519_key ] || ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key
mkdir /run/sshd
/usr/sbin/sshd
cron
touch /run/booted
sleep infinity &
wait
"""
_SSHD = """
HostKey /etc/ssh/ssh_host_ed25519_key
AuthorizedKeysFile /etc/ssh/authorized_keys
PasswordAuthentication no
UsePAM no
"""
_DOCKER = "dockerd --iptables=false --bridge=none >/var/log/docker.log 2>&1 &"


class Network:
    """A namespace, which lasts as long as the process that holds it."""

    def __init__(self):
        holder = [program("unshare"), "--net", "sh", "-c", "ip link set lo up && echo && exec cat"]
        self._holder = subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={"PATH": PATH})
        self._holder.stdout.readline()
        self.pid = self._holder.pid
        self.enter = [program("nsenter"), f"--net=/proc/{self.pid}/ns/net"]

    def sh(self, script):
        return _sh(self.enter, script)

    def close(self):
        if self._holder.returncode is None:
            self._holder.communicate()


class Machine(Images):
    def __init__(self, lab, number, *, has_docker=False, setup=""):
        self.name, self.address = f"machine{number}", f"10.77.0.{number}"
        self.folder = lab.folder / self.name
        self.setup = f"{setup}\n{_DOCKER * has_docker}"
        self._has_docker = has_docker
        self._shared = lab.shared
        self._init = None
        self.network = Network()
        lab.network.sh(f"ip link add name m{number} type veth peer name eth0 netns {self.network.pid}")
        lab.network.sh(f"ip link set m{number} master switch up")
        self.network.sh(f"ip address add {self.address}/24 dev eth0 && ip link set eth0 up")
        self._make_disk(lab.public_keys)

    def boot(self):
        shutil.rmtree(self.folder / "run", ignore_errors=True)
        (self.folder / "run").mkdir()
        script = _BOOT.format(name=self.name, folder=self.folder, shared=self._shared, setup=self.setup)
        namespaces = ["--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with (self.folder / "console").open("w") as console:
            self._unshare = subprocess.Popen(
                [*self.network.enter, program("unshare"), *namespaces, "sh", "-c", script],
                env={"PATH": PATH},
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
            )
        until(lambda: (self.folder / "run" / "booted").exists() or self._unshare.poll(), f"the boot of {self.name}")
        assert self._unshare.poll() is None, (self.folder / "console").read_text()
        (self._init,) = psutil.Process(self._unshare.pid).children()
        if self._has_docker:
            self.client = until(self._connect, "Docker's start")
        return self

    def power_off(self):
        if self._init:
            self._init.kill()
            self._unshare.wait()
            self._init = None

    def close(self):
        if self._has_docker and self._init:  # or their cgroups would stay behind
            for container in self.client.containers():
                with suppress(docker.errors.APIError):
                    self.client.remove_container(container, force=True)
        self.power_off()
        self.network.close()

    def sh(self, script):
        return _sh([program("nsenter"), f"--target={self._init.pid}", "--all"], script)

    def spawn(self, executable, environment, log):
        """The process ends with the machine, if not before."""
        command = [program("nsenter"), f"--target={self._init.pid}", "--all", executable]
        return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def file(self, path):
        return self.folder / path.lstrip("/")

    def drop(self, table, *, incoming="", outgoing=""):
        """Packets that match vanish without a word."""
        chains = (
            f"chain {hook} {{ type filter hook {hook} priority 0; {rule} drop; }};"
            for hook, rule in (("input", incoming), ("output", outgoing))
            if rule
        )
        self.network.sh(f"nft 'table inet {table} {{ {' '.join(chains)} }}'")

    def cut(self):
        self.drop("cut", incoming="iifname eth0", outgoing="oifname eth0")

    def mend(self):
        self.network.sh("nft 'add table inet cut; delete table inet cut'")

    def _make_disk(self, public_keys):
        for part in ("home/root", "tmp", "var/lib", "var/log", "var/spool/cron/crontabs"):
            self.file(part).mkdir(parents=True)
        self.file("tmp").chmod(0o1777)
        self.file("var/run").symlink_to("/run")
        self.file("var/spool/cron/crontabs").chmod(0o1730)
        shutil.chown(self.file("var/spool/cron/crontabs"), group="crontab")
        subprocess.run(["cp", "-a", "/etc", self.folder], check=True)
        for name in ("crontab", "cron.d/*", "ssh/ssh_host_*", "docker/daemon.json"):
            for file in self.file("etc").glob(name):
                file.unlink()
        accounts = self.file("etc/passwd")
        accounts.write_text(accounts.read_text().replace(":/root:", ":/home/root:"))
        self.file("etc/hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {self.name}\n")
        self.file("etc/ssh/sshd_config").write_text(_SSHD)
        self.file("etc/ssh/authorized_keys").write_text(public_keys)

    def _connect(self):
        with suppress(docker.errors.DockerException):
            return docker.APIClient(f"unix://{self.folder}/run/docker.sock", "auto")


def _sh(enter, script):
    done = subprocess.run([*enter, "sh", "-c", script], env={"PATH": PATH}, capture_output=True, text=True, check=False)
    assert not done.returncode, done.stderr
    return done.stdout
