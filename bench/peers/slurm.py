"""Slurm on one node with 64 declared CPUs, tuned to start jobs at once."""

import os
import secrets
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.peers import daemon
from tests.support.needs import program
from tests.support.waiting import until

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "srun", "squeue", "sinfo")
CPUS = 64
_SETTINGS = """\
ClusterName=bench
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SchedulerType=sched/builtin
PriorityType=priority/basic
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmctldDebug=error
SlurmdDebug=error
NodeName={host} NodeAddr=127.0.0.1 CPUs={cpus}
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.environment = {"PATH": os.environ["PATH"], "SLURM_CONF": str(folder / "slurm.conf")}

    def run(self, script: str) -> None:
        self._command("srun", "/bin/bash", "-c", script)

    def submit(self, script: str) -> None:
        self._command("sbatch", "--output=/dev/null", "--wrap", script)

    def is_done(self) -> bool:
        return not self._command("squeue", "--noheader")

    def is_ready(self) -> bool:
        return self._command("sinfo", "--noheader", "--format=%t").strip() == "idle"

    def _command(self, name: str, *arguments: str) -> str:
        options = {"env": self.environment, "cwd": self._folder, "stdin": subprocess.DEVNULL}
        return subprocess.check_output([program(name), *arguments], text=True, **options)


@contextmanager
def running() -> Iterator[Slurm]:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder, host = Path(scratch), socket.gethostname().partition(".")[0]
        slurm = Slurm(folder)
        (folder / "slurm.conf").write_text(_SETTINGS.format(folder=folder, host=host, cpus=CPUS))
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))

        def start(name: str, *arguments: str) -> None:
            stack.enter_context(daemon(folder / f"{name}.log", name, *arguments, environment=slurm.environment))

        places = {"socket": "munge.sock", "key-file": "munge.key", "pid-file": "munge.pid", "seed-file": "munge.seed"}
        start("munged", "--foreground", "--force", *(f"--{flag}={folder / name}" for flag, name in places.items()))
        until((folder / "munge.sock").exists, "MUNGE's start")
        start("slurmctld", "-D")
        start("slurmd", "-D")
        until(slurm.is_ready, "Slurm's start")
        yield slurm
