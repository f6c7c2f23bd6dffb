"""The real parts that tests need, by marker."""

import os
import shutil
from pathlib import Path

_SEARCH = f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin:{Path(__file__).parents[2] / '.tools' / 'bin'}"
MEMORY_CGROUP_V1 = Path("/sys/fs/cgroup/memory")
CGROUP_V2_CONTROLLERS = Path("/sys/fs/cgroup/cgroup.subtree_control")


def program(name):
    postgres = ":".join(map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)))
    return shutil.which(name, path=f"{_SEARCH}:{postgres}")


def _programs(*names):
    return [name for name in names if not program(name)]


def _made(target, path):
    return [] if (Path(__file__).parents[2] / "build" / path).exists() else [f"`make {target}`"]


def _root():
    return ["root"] if os.geteuid() else []


def _memory_controller():
    v2 = os.access(CGROUP_V2_CONTROLLERS, os.W_OK) and "memory" in CGROUP_V2_CONTROLLERS.read_text().split()
    return [] if v2 or os.access(MEMORY_CGROUP_V1, os.W_OK) else ["a writable memory cgroup"]


MISSING = {
    "postgres": lambda: _programs("initdb", "pg_ctl"),
    "docker": lambda: (
        _root() + _programs("dockerd", "docker-registry", "busybox", "htpasswd", "unshare", "nsenter", "ip")
    ),
    "lab": lambda: (
        MISSING["docker"]()
        + _programs(
            "docker", "sshd", "ssh", "rsync", "nft", "cron", "sudo", "gcc", "mpicc", "mpirun", "openssl", "curl"
        )
        + _programs("losetup", "mkfs.ext4")
    ),
    "kubernetes": lambda: (
        MISSING["docker"]()
        + _programs("etcd", "kube-apiserver", "kubelet", "kubectl", "containerd", "ctr", "gcc", "openssl", "ssh")
        + ["CNI's plugins"] * (not Path("/usr/lib/cni/bridge").exists())
    ),
    "manifests": lambda: _programs("coredns", "kube-proxy", "iptables", "docker") + _made("wheels", "wheels"),
    "grpcurl": lambda: _programs("grpcurl"),
    "acme": lambda: _programs("pebble", "pebble-challtestsrv"),
    "curl": lambda: _programs("curl"),
    "prometheus": lambda: _programs("prometheus", "promtool"),
    "typescript": lambda: _programs("node") + _made("stubs-typescript", "stubs/typescript"),
    "go": lambda: _made("go-example", "go-example"),
    "example_wheels": lambda: _made("example-wheels", "example-wheels/complete"),
    "chromium": lambda: _programs("chromium", "gcc"),
    "git": lambda: _programs("git"),
    "cgroup": lambda: _root() + _memory_controller(),
}
