"""Gets a job ready to run as a container."""

from __future__ import annotations

import asyncio
import posixpath
import tarfile
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

from moorage.api.jobs.v1.agent_pb2 import Launch
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.wire.job_paths import KIT, WORKFLOW, at_home, is_under, resolve, working_dir_of
from moorage_agent.runtimes import cluster, default_image
from moorage_agent.runtimes.accounts import host_account
from moorage_agent.runtimes.base import Preparation, to_the_end
from moorage_agent.runtimes.container_files import ContainerFiles, add_file, writing
from moorage_agent.runtimes.container_limits import host_config
from moorage_agent.runtimes.container_view import ROOT, Account, ContainerView
from moorage_agent.runtimes.conventions import argv_of, has_prelude, has_python, needs_a_place, starts_where_image_says
from moorage_agent.runtimes.engine import Engine
from moorage_agent.runtimes.images import ensure_image
from moorage_agent.runtimes.lending import lend_programs
from moorage_agent.runtimes.script import path_variables
from moorage_agent.supervision.container_job import DOCKER_ERRORS, explain
from moorage_agent.supervision.job import StartFailure
from moorage_agent.supervision.records import Order

DOCKERS_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def container_name(attempt_id: str) -> str:
    return f"moorage-{attempt_id}"


class ContainerRuntime:
    def __init__(self, engine: Engine, pulled: Path) -> None:
        self._pulled = pulled
        self._engine = engine
        self._accounts: dict[tuple[str, str], Account] = {}

    async def prepare(self, job: Preparation) -> Order:
        spec, abandoned = job.launch.spec, threading.Event()
        name = spec.image or job.launch.default_image
        loop = asyncio.get_running_loop()

        def say(message: str) -> None:
            loop.call_soon_threadsafe(job.say, message)

        try:
            image = await asyncio.to_thread(
                lambda: ensure_image(self._engine.client, name, spec.registry_auth, say, abandoned, self._pulled)
            )
            return await to_the_end(asyncio.to_thread(self._build, job, image))
        except DOCKER_ERRORS as error:
            raise StartFailure(f"Cannot make the container: {explain(error)}", "creating_container_error") from None
        finally:
            abandoned.set()

    def remove(self, attempt_id: str) -> None:
        self._engine.remove(container_name(attempt_id))

    def _build(self, job: Preparation, image: dict[str, Any]) -> Order:
        client, name, spec = self._engine.client, container_name(job.attempt_id), job.launch.spec
        job.folder.container_marker.touch()  # first, so that a crash cannot leave a container that nobody knows of
        mapped = host_account(job.launch.placement.account) if job.launch.placement.account else None
        login = mapped and (mapped.name or f"user{mapped.uid}")
        owner = Account(mapped.uid, mapped.gid, f"/home/{login}") if mapped else self._account(name, image, spec)
        working_dir = at_home(_working_dir(job.launch, image), owner.home)
        is_bare = _is_bare(job.launch)
        argv = argv_of(spec, first=[cluster.hostfile_command(job.launch, KIT)] * is_bare)
        scratch = [posixpath.dirname(f"{KIT}/{cluster.HOSTFILE}")] * is_bare
        client.create_container(
            image["Id"],
            name=name,
            entrypoint=argv[:1] or None,
            command=argv[1:] or None,
            user=f"{mapped.uid}:{mapped.gid}" if mapped else spec.user or None,
            working_dir=working_dir,
            environment=_environment(job, image, working_dir, owner),
            labels={"moorage.project": job.launch.project, "moorage.run": job.launch.run_name},
            host_config=host_config(client, job, mapped.groups if mapped else (), scratch),
            use_config_proxy=False,
        )
        with writing(client, name) as files:
            if login:
                files.add_account(login, owner)
            if not is_bare:
                _add_kit(files.bundle, job.launch, owner)
            _deliver(files, job, working_dir, owner)
        order = replace(job.order(), container=name, docker_host=self._engine.host, docker_version=client.api_version)
        prelude = default_image.ACTIVATE if has_python(spec) else ""
        guarded = [mount.path for mount in spec.mounts if mapped]
        return replace(order, cwd=working_dir, home=owner.home, session_prelude=prelude, guarded_mounts=guarded)

    def _account(self, name: str, image: dict[str, Any], spec: RunSpec) -> Account:
        """The job's user. Docker lets an image's files be read only through a container."""
        user = spec.user or _setting(image, "User")
        if user in ("", "root", "0"):
            return ROOT
        if (image["Id"], user) not in self._accounts:
            self._engine.client.create_container(image["Id"], name=name, entrypoint=["true"])
            try:
                self._accounts[image["Id"], user] = ContainerView(self._engine.client, name).account(user)
            finally:
                self._engine.remove(name)
        return self._accounts[image["Id"], user]


def _environment(job: Preparation, image: dict[str, Any], working_dir: str, owner: Account) -> dict[str, str]:
    spec = job.launch.spec
    repo = at_home(resolve(working_dir, spec.repos[0].path), owner.home) if spec.repos else WORKFLOW
    environment = {
        "PYTHONUNBUFFERED": "1",
        "TINI_KILL_PROCESS_GROUP": "1",  # Docker's init then passes the stop signal to the shell's children
        **path_variables(working_dir, repo, default_image.VENV if has_python(spec) else ""),
        **cluster.kit_variables(job.launch, KIT),
        **job.grant.defaults,
        **spec.env,
        "NVIDIA_VISIBLE_DEVICES": ",".join(job.grant.nvidia) or "void",
        **(job.grant.masks if spec.privileged or spec.docker else {}),  # it can open every device
    }
    if job.launch.ssh_seed:
        own = dict(line.partition("=")[::2] for line in (image.get("Config") or {}).get("Env") or ())
        environment["PATH"] = cluster.with_kit((own | environment).get("PATH", DOCKERS_PATH), job.launch, KIT)
    return environment


def _is_bare(launch: Launch) -> bool:
    """It needs only the hostfile, which its shell can write, and so is spared a copy."""
    spec = launch.spec
    paths = (spec.working_dir, *(each.path for own in (launch.deliveries, spec.mounts, spec.volumes) for each in own))
    uses_kit = launch.ssh_seed or has_python(spec) or any(is_under(path, KIT) for path in paths)
    return has_prelude(spec) and not uses_kit


def _add_kit(bundle: tarfile.TarFile, launch: Launch, owner: Account) -> None:
    for file in cluster.kit_files(launch, KIT):
        add_file(bundle, f"{KIT}/{file.path}", file.text, owner, file.mode)
    if launch.ssh_seed:
        lend_programs(bundle)
    if has_python(launch.spec):
        default_image.add_shims(bundle, launch.spec.python, owner)


def _deliver(files: ContainerFiles, job: Preparation, working_dir: str, owner: Account) -> None:
    spec = job.launch.spec
    if owner != ROOT and (spec.working_dir or working_dir == WORKFLOW):
        files.hand_over_if_empty(working_dir, owner)
    for delivery in job.launch.deliveries:
        destination = at_home(resolve(working_dir, delivery.path), owner.home)
        files.deliver(job.uploads[delivery.upload], destination, delivery.if_exists, owner)


def _working_dir(launch: Launch, image: dict[str, Any]) -> str:
    if not starts_where_image_says(launch.spec):
        return working_dir_of(launch.spec)
    own = _setting(image, "WorkingDir") or "/"
    return WORKFLOW if own == "/" and needs_a_place(launch) else own


def _setting(image: dict[str, Any], name: str) -> str:
    return str((image.get("Config") or {}).get(name) or "")
