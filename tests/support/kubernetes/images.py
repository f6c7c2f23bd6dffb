"""The images that the manifests name. None can be pulled, so their bases are made of this machine's files."""

import subprocess
import sysconfig
from contextlib import closing
from pathlib import Path

import certifi

from tests.support.docker_engine import DockerEngine, python_contents, with_libraries
from tests.support.needs import program

ROOT = Path(__file__).parents[3]
MOORAGE, POSTGRES = "test.invalid/moorage:1", "test.invalid/postgres:1"
# What manylinux wheels may count on.
SYSTEM_LIBRARIES = ("stdc++.so.6", "gcc_s.so.1", "dl.so.2", "pthread.so.0", "rt.so.1", "resolv.so.2", "util.so.1")


def build_moorage(archive):
    """Runs k8s/Dockerfile on the checkout, with the wheels of scripts/fetch_wheels.py."""
    python, wheels = python_contents(), ROOT / "build/wheels"
    libraries = Path("/lib", sysconfig.get_config_var("MULTIARCH"))
    python["host_paths"] += [libraries / f"lib{name}" for name in SYSTEM_LIBRARIES]
    python["host_paths"] += Path("/usr/share").glob("python-wheels")  # Debian keeps pip apart
    python["files"]["etc/ssl/certs/ca-certificates.crt"] = certifi.contents()
    with closing(DockerEngine()) as engine:
        base = engine.make_image("test.invalid/base:1", **python)
        builder = engine.make_image(
            "test.invalid/builder:1",
            f"ENV PIP_NO_INDEX=1 PIP_FIND_LINKS={wheels} UV_OFFLINE=1 UV_FIND_LINKS={wheels}",
            files=python["files"],
            host_paths=[*python["host_paths"], wheels],
        )
        build = ["build", "--file=k8s/Dockerfile", f"--tag={MOORAGE}", "--network=none"]
        for arguments in (
            [*build, f"--build-arg=BASE={base}", f"--build-arg=BUILDER={builder}", "."],
            ["save", f"--output={archive}", MOORAGE],
        ):
            command = [program("docker"), "--host", engine.host, *arguments]
            done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
            assert not done.returncode, done.stdout + done.stderr


def make_postgres(cluster):
    """The official image also has Debian's PostgreSQL, on its PATH, and the user 999."""
    home = Path(program("postgres")).resolve().parents[1]
    programs = [home / "bin" / name for name in ("postgres", "initdb", "pg_isready")]
    modules = [home / "lib" / name for name in ("plpgsql.so", "dict_snowball.so")]
    cluster.make_image(
        POSTGRES,
        {"Env": [f"PATH=/bin:{home}/bin"]},
        files={"etc/passwd": "postgres:x:999:999::/:/bin/sh\n"},
        host_paths=[*with_libraries(*programs, *modules), f"/usr/share/postgresql/{home.name}", "/usr/share/zoneinfo"],
    )
