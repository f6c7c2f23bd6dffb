"""A VM that really boots: a lab's machine with what a cloud and its image add."""

import abc
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tests.support.machines import PATH, Machine
from tests.support.simulated.serving import Server

_OWN = "/var/lib/cloud"
# shutdown, poweroff, halt and reboot are links to systemctl, so covering it covers them.
_SETUP = f"""
mount --rbind /usr /usr
mount -o remount,bind,ro /usr
mount --bind {_OWN}/sbin /usr/local/sbin
for name in systemctl shutdown poweroff halt reboot apt apt-get dpkg; do
    for file in /usr/bin/$name /usr/sbin/$name; do
        [ ! -e $file ] || mount --bind {_OWN}/stand-in $file
    done
done
mount --bind {_OWN}/dev /dev
mount -o remount,bind,dev /dev
mount -t tmpfs tmpfs /dev/shm
mount -t devpts -o newinstance,ptmxmode=666,gid=5,mode=620 devpts /dev/pts
id ubuntu || useradd --uid 4322 --create-home --shell /bin/bash --password '*' ubuntu
"""
_STAND_IN = """#!/bin/sh
case "${{0##*/}} $1" in
    shutdown*|poweroff*|halt*|"systemctl poweroff"|"systemctl halt")
        [ "$(id -u)" = 0 ] && exec curl --silent --noproxy '*' --request POST {url}/power-off
esac
echo "${{0##*/}} is refused on a test VM" >&2
exit 1
"""
_DEVICES = {"null": (1, 3), "zero": (1, 5), "full": (1, 7), "random": (1, 8), "urandom": (1, 9), "tty": (5, 0)}
_LINKS = {"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"}


class Guest(abc.ABC):
    """Its work is done in order, on a thread of its own."""

    runs_script_at_every_boot = False
    setup = ""
    """Further commands of each boot."""

    def __init__(self, cloud, user_data, on_shutdown):
        self._cloud, self._user_data, self._on_shutdown = cloud, user_data, on_shutdown
        self._number, self._has_docker = next(cloud.lab._addresses), cloud.has_docker
        self.address = f"10.77.0.{self._number}"
        self.machine = self.notice = self._metadata = self._script = None
        self._thread = ThreadPoolExecutor(1)

    @abc.abstractmethod
    def variables(self, metadata_url):
        """Those that lead its script to the metadata service."""

    @abc.abstractmethod
    def metadata(self, method, path, headers):
        """That service's status and text."""

    @property
    def devices(self):
        return self.machine.file(f"{_OWN}/dev")

    def do(self, work, done):
        def job():
            with self._cloud.noting_errors():
                if not self._cloud.closed:
                    work(self, done)

        if not self._cloud.closed:
            self._thread.submit(job)

    def boot(self, done):
        first, self.notice = self.machine is None, None
        if first:
            self._build()
        self.machine.boot()
        done()
        if first and self._cloud.before_user_data:
            self._cloud.before_user_data(self.machine)
        if first or self.runs_script_at_every_boot:
            self._run_user_data()

    def power_off(self, done):
        self._power_off()
        done()

    def scrap(self, done):
        self._scrap()
        done()

    def close(self):
        self._thread.shutdown()
        self._scrap()

    def await_script(self):
        """Waits for the script of the present boot, and returns its exit code."""
        self._thread.submit(int).result()
        return self._script.wait()

    def console(self):
        log = self.machine and self.machine.file("var/log/cloud-init-output.log")
        return log.read_text(errors="replace") if log and log.exists() else ""

    def _build(self):
        lab = self._cloud.lab
        self.machine = machine = Machine(lab, self._number, has_docker=self._has_docker, setup=_SETUP + self.setup)
        lab.machines.append(machine)
        self._metadata = Server(self._answer, machine.network)
        for folder in ("sbin", "dev/pts", "dev/shm", "dev/disk/by-id"):
            machine.file(f"{_OWN}/{folder}").mkdir(parents=True)
        for name, number in _DEVICES.items():
            os.mknod(self.devices / name, stat.S_IFCHR, os.makedev(*number))
            (self.devices / name).chmod(0o666)
        for name, target in _LINKS.items():
            (self.devices / name).symlink_to(target)
        stand_in = _STAND_IN.format(url=self._metadata.url)
        for name in ("stand-in", "sbin/shutdown", "sbin/poweroff"):
            self._write(f"{_OWN}/{name}", stand_in.encode(), 0o755)
        self._write(f"{_OWN}/user-data", self._user_data, 0o700)
        self._write("etc/sudoers.d/ubuntu", b"ubuntu ALL=(ALL) NOPASSWD:ALL\n", 0o440)
        sshd = machine.file("etc/ssh/sshd_config")
        sshd.write_text(sshd.read_text().replace("/etc/ssh/authorized_keys", ".ssh/authorized_keys"))

    def _write(self, path, content, mode):
        self.machine.file(path).write_bytes(content)
        self.machine.file(path).chmod(mode)

    def _run_user_data(self):
        if self._user_data.startswith(b"#!"):
            environment = {"PATH": f"/usr/local/sbin:{PATH}", **self.variables(self._metadata.url)}
            with self.machine.file("var/log/cloud-init-output.log").open("a") as log:
                self._script = self.machine.spawn(f"{_OWN}/user-data", environment, log)

    def _power_off(self):
        if self.machine is None:
            return
        self.machine.power_off()
        if self._script:
            self._script.wait()
        # Its Docker had no time to remove these.
        for container in self.machine.file("var/lib/docker/containers").glob("*"):
            for pattern in (f"*/docker/{container.name}", f"docker/{container.name}"):
                for cgroup in Path("/sys/fs/cgroup").glob(pattern):
                    with suppress(OSError):
                        cgroup.rmdir()

    def _scrap(self):
        self._power_off()
        if self._metadata:
            self._metadata.close()
        if self.machine:
            self.machine.close()

    def _answer(self, method, path, headers, body):
        if (method, path) == ("POST", "/power-off"):
            self._on_shutdown()
            return 200, ""
        return self.metadata(method, path, headers)
