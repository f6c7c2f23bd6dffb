"""Gets a job ready to run as plain processes, in a folder that stands in for `/workflow` and `~`."""

from __future__ import annotations

import asyncio
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from moorage.wire.job_paths import HOME, WORKFLOW, in_job_folder, is_under, resolve, working_dir_of
from moorage_agent import removal
from moorage_agent.programs import SYSTEM_PATH
from moorage_agent.runtimes import archives, cluster
from moorage_agent.runtimes.accounts import HostAccount, host_account
from moorage_agent.runtimes.base import Preparation, to_the_end
from moorage_agent.runtimes.pythons import Interpreter, Pythons
from moorage_agent.runtimes.script import path_variables, shell_argv
from moorage_agent.supervision.job import StartFailure
from moorage_agent.supervision.records import Order


class ProcessRuntime:
    def __init__(self, jobs: Path, tools: Path, caches: Path, account: str) -> None:
        self._account = account or str(os.getuid())
        self._jobs = jobs
        self._caches = caches
        self._pythons = Pythons(tools)

    async def prepare(self, job: Preparation) -> Order:
        interpreter = await self._pythons.find(job.launch.spec.python, job.say)
        return await to_the_end(asyncio.to_thread(self._build, job, interpreter))

    def kill_strays(self, attempt_id: str) -> None:
        """Without their supervisor, a job's processes are known only by an inherited variable and their sessions."""
        sessions: set[int] = set()

        def is_stray(process: psutil.Process) -> bool:
            with suppress(psutil.Error, ProcessLookupError):
                if process.environ().get("MOORAGE_JOB_ID") == attempt_id:
                    sessions.add(os.getsid(process.pid))
                return os.getsid(process.pid) in sessions and process.status() != psutil.STATUS_ZOMBIE
            return False

        while strays := list(filter(is_stray, psutil.process_iter())):
            for process in strays:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(strays, timeout=0.2)

    def _build(self, job: Preparation, interpreter: Interpreter) -> Order:
        spec, root = job.launch.spec, self._jobs / job.attempt_id
        account = host_account(job.launch.placement.account or self._account)
        is_other = account.uid != os.getuid()
        if is_other and os.getuid():
            raise StartFailure("The fleet's `users` needs an agent that runs as root, or a container")
        removal.remove(root)  # an agent may have died while preparing it
        root.mkdir(mode=0o700)
        for name in (WORKFLOW, HOME):
            on_host(root, name).mkdir(parents=True)
        working_dir = working_dir_of(spec)
        for delivery in job.launch.deliveries:
            destination = resolve(working_dir, delivery.path)
            with archives.opened(job.uploads[delivery.upload], destination) as archive:
                archives.unpack(archive, on_host(root, destination), root)
        for source, volume in zip(job.volumes, spec.volumes, strict=True):
            _link(source, root, volume.path)
        self._pythons.make_environment(root / "venv", interpreter)
        cwd = on_host(root, working_dir)
        if in_job_folder(working_dir):
            cwd.mkdir(parents=True, exist_ok=True)
        elif not cwd.is_dir():
            raise StartFailure(
                f"The host has no folder `{working_dir}`. Give a `working_dir` under {WORKFLOW}, or name an `image`"
            )
        repo = on_host(root, resolve(working_dir, spec.repos[0].path) if spec.repos else WORKFLOW)
        kit, cache = root / "kit", self._caches / f"{job.launch.project}-{account.uid}"
        for file in cluster.kit_files(job.launch, str(kit)):
            (kit / file.path).parent.mkdir(parents=True, exist_ok=True)
            (kit / file.path).write_text(file.text)
            (kit / file.path).chmod(file.mode)
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        if is_other:
            os.chown(cache, account.uid, account.gid)
            _hand_over(root, account)
        environment = {
            **self._base_environment(root, cache, account),
            **path_variables(str(cwd), str(repo), str(root / "venv")),
            **cluster.kit_variables(job.launch, str(kit)),
            **job.grant.defaults,
            **spec.env,
            **job.grant.masks,
        }
        environment["PATH"] = cluster.with_kit(environment["PATH"], job.launch, str(kit))
        identity = [account.uid, account.gid, *account.groups, *job.grant.groups] if is_other else []
        order = replace(job.order(), argv=shell_argv(spec), env=environment, cwd=str(cwd))
        return replace(order, identity=identity, root=str(root), home=str(on_host(root, HOME)))

    def _base_environment(self, root: Path, cache: Path, account: HostAccount) -> dict[str, str]:
        """Nothing comes from the agent's own environment, which may hold credentials."""
        return {
            "PATH": f"{root / 'venv' / 'bin'}:{self._pythons.programs}:{SYSTEM_PATH}",
            "VIRTUAL_ENV": str(root / "venv"),
            "HOME": str(on_host(root, HOME)),
            "XDG_CACHE_HOME": str(cache),
            "LANG": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
            **dict.fromkeys(("USER", "LOGNAME") if account.name else (), account.name),
        }


def on_host(root: Path, path: str) -> Path:
    for prefix, name in ((WORKFLOW, "workflow"), (HOME, "home")):
        if is_under(path, prefix):
            return root / name / path[len(prefix) + 1 :]
    return Path(path)


def _link(source: Path, root: Path, path: str) -> None:
    """After the deliveries, so that none is unpacked through it."""
    link = on_host(root, path)
    try:
        if not link.parent.resolve().is_relative_to(root.resolve()):
            raise FileExistsError
        link.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            link.rmdir()
        link.symlink_to(source)
    except OSError:
        raise StartFailure(
            f"A volume cannot be at `{path}`, where the job has files. Name an `image`", "volume_error"
        ) from None


def _hand_over(root: Path, account: HostAccount) -> None:
    """The root goes last: until then no process of that account can put a link in the way."""
    for parent, folders, files in os.walk(root):
        for name in (*folders, *files):
            os.lchown(os.path.join(parent, name), account.uid, account.gid)
    os.lchown(root, account.uid, account.gid)
