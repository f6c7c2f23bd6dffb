"""A Docker Engine and a registry of the tests' own, in a network namespace with no route out."""

import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import docker
from uv import find_uv_bin

from tests.support.litter import throw_away
from tests.support.needs import program
from tests.support.waiting import until

REGISTRY = "127.0.0.1:5000"
USERNAME, PASSWORD = "ada", "s3cret-pull"
PASSWD = "root:x:0:0::/root:/bin/sh\nada:x:1234:5678::/home/ada:/bin/sh\n"
GROUP = "root:x:0:\nlab:x:5678:\nother:x:99:\n"


class Images:
    """Makes images in the engine of `self.client`."""

    def make_image(self, name, *changes, files=None, host_paths=()):
        """Busybox, with these Dockerfile instructions, files and copies of this machine's paths."""
        repository, tag = docker.utils.parse_repository_tag(name)
        self.client.import_image_from_data(root_file_system(files, host_paths), repository, tag, list(changes))
        return name

    def make_image_with_python(self, name):
        """Stands in for the default image: bash, uv and a Python."""
        return self.make_image(name, **python_contents())


class DockerEngine(Images):
    def __init__(self):
        self._folder = folder = Path(tempfile.mkdtemp(prefix="moorage-docker-"))
        self.host = f"unix://{folder}/docker.sock"
        self._log = (folder / "log").open("w")
        (folder / "daemon.json").write_text("{}")
        places = {"data-root": "data", "exec-root": "exec", "pidfile": "pid", "config-file": "daemon.json"}
        engine = [program("dockerd"), "-H", self.host, "--iptables=false", "--bridge=none"]
        engine += [f"--{flag}={folder / name}" for flag, name in places.items()]
        self._engine = self._start(
            program("unshare"), "--net", "sh", "-c", '"$0" link set lo up && exec "$@"', program("ip"), *engine
        )
        self.client = until(self._connect, "Docker's start")
        self._registry = self._start_registry()

    def close(self):
        for container in self.client.containers(all=True):
            self.client.remove_container(container, force=True)
        for process in (self._registry, self._engine):
            process.terminate()
            process.wait()
        self._log.close()
        subprocess.run(["umount", self._folder / "exec" / "netns" / "default"], check=False, capture_output=True)
        throw_away(self._folder)

    def publish(self, name):
        """Moves an image from the engine to the registry."""
        events = self.client.push(
            name, stream=True, decode=True, auth_config={"username": USERNAME, "password": PASSWORD}
        )
        assert not [event for event in events if "error" in event]
        self.client.remove_image(name)

    def _start(self, *argv, **options):
        return subprocess.Popen(argv, stdout=self._log, stderr=self._log, **options)

    def _connect(self):
        assert self._engine.poll() is None, (self._folder / "log").read_text()
        with suppress(docker.errors.DockerException):
            return docker.APIClient(self.host, "auto")

    def _start_registry(self):
        folder = self._folder
        configure_registry(folder)
        namespace = f"--net=/proc/{self._engine.pid}/ns/net"
        registry = self._start(
            program("nsenter"), namespace, program("docker-registry"), "serve", folder / "registry.yml"
        )
        until(lambda: f"listening on {REGISTRY}" in (folder / "log").read_text(), "the registry's start")
        return registry


def root_file_system(files=None, host_paths=()):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        for path in {*map(os.path.normpath, (*with_libraries(program("busybox")), *host_paths))}:
            tar.add(path)
        applets = subprocess.check_output([program("busybox"), "--list"], text=True).split()
        for applet in set(applets) - {"busybox", "bash"}:
            _add(tar, f"bin/{applet}", type=tarfile.SYMTYPE, linkname=program("busybox"))
        _add(tar, "tmp", type=tarfile.DIRTYPE, mode=0o1777)
        _add(tar, "root", type=tarfile.DIRTYPE)
        _add(tar, "home/ada", type=tarfile.DIRTYPE, uid=1234)
        for path, content in {"etc/passwd": PASSWD, "etc/group": GROUP, **(files or {})}.items():
            if isinstance(content, Path):
                _add(tar, path, type=tarfile.SYMTYPE, linkname=str(content))
            else:
                _add(tar, path, content.encode() if isinstance(content, str) else content)
    return archive.getvalue()


def python_contents():
    python, library = Path(sys.executable).resolve(), Path(tarfile.__file__).parent
    unneeded = ("site-packages", "test", "__pycache__", "config-", "lib-dynload")
    modules = [path for path in library.iterdir() if not path.name.startswith(unneeded)]
    programs = [python, find_uv_bin(), shutil.which("bash"), *(library / "lib-dynload").glob("*.so")]
    links = {"bin/bash": Path(shutil.which("bash")), "usr/local/bin/uv": Path(find_uv_bin()), "bin/python3": python}
    return {"files": links, "host_paths": [*map(str, modules), *with_libraries(*programs)]}


def configure_registry(folder):
    subprocess.run([program("htpasswd"), "-Bbc", folder / "users", USERNAME, PASSWORD], check=True, capture_output=True)
    (folder / "registry.yml").write_text(
        f"version: 0.1\nhttp: {{addr: '{REGISTRY}'}}\nstorage: {{filesystem: {{rootdirectory: {folder}/images}}}}\n"
        f"auth: {{htpasswd: {{realm: test, path: {folder}/users}}}}\n"
    )


def with_libraries(*programs):
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False).stdout
    return {*map(str, programs), *re.findall(r"(/\S+) \(0x", listing)}


def _add(tar, name, content=b"", **facts):
    member = tarfile.TarInfo(name)
    for key, value in {"mode": 0o755, "size": len(content), **facts}.items():
        setattr(member, key, value)
    tar.addfile(member, io.BytesIO(content))
