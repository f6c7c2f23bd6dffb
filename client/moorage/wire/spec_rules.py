"""What makes a RunSpec valid. The server enforces it, and the file reader reports it with line numbers."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from moorage.api.common.v1.resources_pb2 import Resources
from moorage.api.common.v1.venue_pb2 import SpotPolicy, Venue
from moorage.api.jobs.v1.spec_pb2 import Port, RetryEvent, RunSpec, StartupOrder
from moorage.errors import Violation
from moorage.wire.backends import BACKENDS, backend_named
from moorage.wire.nodes import ADDRESS, node_count, rank_of
from moorage.wire.references import SECRETS
from moorage.wire.renting import tag_problem

NAME = re.compile(r"[a-z][a-z0-9-]{1,40}")
NAME_RULE = "must be 2 to 41 lower-case letters, digits and dashes, and start with a letter"
ENV_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
DIGEST = re.compile(r"[0-9a-f]{64}")
PYTHONS = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15")
STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGKILL")
ARCHES = ("x86", "arm")
GPU_VENDORS = ("nvidia", "amd", "google", "intel", "tenstorrent")
IDES = ("vscode", "cursor", "windsurf", "zed")
MAX_PRIORITY = 100
MAX_STOP_GRACE = 3600
MAX_SPEC_SIZE = 1 << 20
MAX_FILES = 1000
MAX_NODES = 1000
MAX_GROUPS = 100
MAX_MOUNTS = 100
MAX_VOLUMES = 10
MAX_ALTERNATIVES = 20
MAX_CHOICES = 1000
MAX_PATH = 1024
MAX_SECRET_USES = 100
# Linux takes no argument or variable above 128 KiB, and the commands become one argument.
MAX_ARGUMENT = 100 << 10
COMMAND_OVERHEAD = 64

_IMAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:@/-]{0,500}")
ACCOUNT = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*(:[A-Za-z0-9_][A-Za-z0-9_.-]*)?")

Problems = Iterator[tuple[str, str]]


def violations_of(spec: RunSpec) -> list[Violation]:
    if spec.ByteSize() > MAX_SPEC_SIZE:
        return [Violation("", "is over the limit of 1 MiB. Send large values with `files`")]
    checks = (
        _commands,
        _image,
        _environment,
        _timing,
        _deliveries,
        _selectors,
        _nodes,
        _mounts,
        _volumes,
        _dev_environment,
    )
    problems = [problem for check in checks for problem in check(spec)] + list(_ports(spec.ports))
    return [Violation(*problem) for problem in (*problems, *_resources(spec.resources), *_venue(spec.venue))]


def violations_of_search(resources: Resources, venue: Venue) -> list[Violation]:
    return [Violation(*problem) for problem in (*_resources(resources), *_venue(venue))]


def _commands(spec: RunSpec) -> Problems:
    if spec.name and not NAME.fullmatch(spec.name):
        yield "name", NAME_RULE
    if not (spec.commands or spec.image or spec.groups or spec.HasField("dev_environment")):
        yield "commands", "is required, unless `image` is set"
    yield from _script(spec, spec.commands)
    if spec.shell not in ("", "sh", "bash") and not spec.shell.startswith("/"):
        yield "shell", "must be `sh`, `bash` or an absolute path"
    if spec.shell and (spec.entrypoint or not (spec.commands or spec.groups or spec.HasField("dev_environment"))):
        yield "shell", "has no effect with `entrypoint` or without `commands`. Remove it"
    try:
        if spec.entrypoint and not shlex.split(spec.entrypoint):
            yield "entrypoint", "is blank"
    except ValueError:
        yield "entrypoint", "has a quote or an escape that is not closed"


def _script(spec: RunSpec, commands: Sequence[str]) -> Problems:
    if sum(len(shlex.quote(command).encode()) + COMMAND_OVERHEAD for command in commands) > MAX_ARGUMENT:
        yield (
            "commands",
            "add up to more than 100 KiB once quoted for the shell. Put them in a script, and send it with `files`",
        )
    for index, command in enumerate(commands):
        for match in ADDRESS.finditer(command):
            if rank_of(spec, int(match[1]), int(match[2])) is None:
                yield f"commands[{index}]", f"has `{match[0]}`, and the run has no such node. Both count from 0"


def _nodes(spec: RunSpec) -> Problems:
    if len(spec.groups) > MAX_GROUPS:
        yield "groups", f"may have at most {MAX_GROUPS} entries"
        return
    if min((spec.nodes, *(group.nodes for group in spec.groups))) < 0 or node_count(spec) > MAX_NODES:
        yield "groups" if spec.groups else "nodes", f"must come to between 1 and {MAX_NODES:,} nodes"
    if spec.startup_order not in StartupOrder.values():
        yield "startup_order", "is not a known order"
    for key in ("nodes", "commands", "ports", "entrypoint") if spec.groups else ():
        if getattr(spec, key):
            yield key, "cannot be set together with `groups`"
    for index, group in enumerate(spec.groups):
        if not (group.commands or spec.image):
            yield f"groups[{index}].commands", "is required, unless `image` is set"
        for field, text in (*_script(spec, group.commands), *_ports(group.ports), *_resources(group.resources)):
            yield f"groups[{index}].{field}", text


def _mounts(spec: RunSpec) -> Problems:
    if len(spec.mounts) > MAX_MOUNTS:
        yield "mounts", f"may have at most {MAX_MOUNTS} entries"
        return
    for index, mount in enumerate(spec.mounts):
        for key in ("instance_path", "path"):
            yield from _mount_path(f"mounts[{index}].{key}", getattr(mount, key))
        if mount.path == "/" or mount.path in [earlier.path for earlier in spec.mounts[:index]]:
            yield f"mounts[{index}].path", "cannot be `/`, or the path of another mount"


def _volumes(spec: RunSpec) -> Problems:
    if len(spec.volumes) > MAX_VOLUMES:
        yield "volumes", f"may name at most {MAX_VOLUMES} volumes"
        return
    for index, mount in enumerate(spec.volumes):
        field, earlier = f"volumes[{index}]", spec.volumes[:index]
        yield from _mount_path(f"{field}.path", mount.path)
        if mount.path in ["/", *(other.path for other in earlier), *(other.path for other in spec.mounts)]:
            yield f"{field}.path", "cannot be `/`, or the path of another mount"
        if not 0 < len(mount.names) <= MAX_ALTERNATIVES:
            yield f"{field}.names", f"must have 1 to {MAX_ALTERNATIVES} names"
        elif set(mount.names) & {name for other in earlier for name in other.names}:
            yield f"{field}.names", "names a volume that another mount has"


def _mount_path(field: str, path: str) -> Problems:
    if not path.startswith("/") or ":" in path or ".." in path.split("/") or len(path) > MAX_PATH:
        yield field, "must be an absolute path without `..` and `:`"


def _dev_environment(spec: RunSpec) -> Problems:
    if not spec.HasField("dev_environment"):
        return
    keys = spec.dev_environment
    if keys.ide not in ("", *IDES):
        yield "dev_environment.ide", f"must be one of {', '.join(IDES)}"
    if keys.HasField("inactivity_duration") and keys.inactivity_duration.ToNanoseconds() <= 0:
        yield "dev_environment.inactivity_duration", "must be above zero. Use `off` for no limit"
    if spec.entrypoint or spec.groups or spec.nodes > 1:
        yield "dev_environment", "has one node, and no `entrypoint`"


def _image(spec: RunSpec) -> Problems:
    if spec.image and (not _IMAGE.fullmatch(spec.image) or ".." in spec.image):
        yield "image", "is not an image reference, such as `ubuntu:24.04`"
    if spec.python and spec.python not in PYTHONS:
        yield "python", f"must be one of {', '.join(PYTHONS)}"
    for key in ("python", "nvcc"):
        if spec.image and getattr(spec, key):
            yield key, "cannot be set together with `image`, which brings its own software"
    for key in ("image", "python", "nvcc", "entrypoint", "user") if spec.docker else ():
        if getattr(spec, key) and getattr(spec, key) != "root":
            yield key, "cannot be set together with `docker`, which brings its own image and runs as root"
    if spec.user and not ACCOUNT.fullmatch(spec.user):
        yield "user", "must be USER or USER:GROUP, by name or id"
    if spec.HasField("registry_auth") and not spec.image:
        yield "registry_auth", "needs `image`"


def variable_problems(env: Mapping[str, str], secret_env: Mapping[str, str]) -> Problems:
    for name, value in (*env.items(), *secret_env.items()):
        if not name or "=" in name or not name.isprintable():
            yield "env", f"has the name {name[:60]!r}, which no variable can have"
        elif len(name) + len(value.encode()) > MAX_ARGUMENT:
            yield f"env.{name[:60]}", "is over 100 KiB. Send it with `files`"
    for name in env.keys() & secret_env.keys():
        yield f"env.{name[:60]}", "is in `secret_env` too"


def secrets_named_in(spec: RunSpec) -> list[str]:
    """Each as often as it is named."""
    texts = (*spec.env.values(), spec.registry_auth.username, spec.registry_auth.password)
    return [name for text in texts for name in SECRETS.names_in(text)]


def _environment(spec: RunSpec) -> Problems:
    yield from variable_problems(spec.env, spec.secret_env)
    if len(secrets_named_in(spec)) > MAX_SECRET_USES:
        yield "env", f"may use secrets at most {MAX_SECRET_USES} times"


def _timing(spec: RunSpec) -> Problems:
    if not 0 <= spec.priority <= MAX_PRIORITY:
        yield "priority", f"must be from 0 to {MAX_PRIORITY}"
    if spec.HasField("max_duration") and spec.max_duration.ToNanoseconds() <= 0:
        yield "max_duration", "must be above zero. Use `off` for no limit"
    if spec.stop_signal and spec.stop_signal not in STOP_SIGNALS:
        yield "stop_signal", f"must be one of {', '.join(STOP_SIGNALS)}"
    if spec.stop_grace.ToNanoseconds() > MAX_STOP_GRACE * 10**9:
        yield "stop_grace", "must be at most 1h"
    if not 0 <= spec.utilization_policy.min_gpu_utilization <= 100:
        yield "utilization_policy.min_gpu_utilization", "must be from 0 to 100"
    if not set(spec.retry.on_events) <= set(RetryEvent.values()) - {RetryEvent.RETRY_EVENT_UNSPECIFIED}:
        yield "retry.on_events", "has an unknown event"


def _deliveries(spec: RunSpec) -> Problems:
    if len(spec.files) > MAX_FILES:
        yield "files", f"may have at most {MAX_FILES:,} entries. Name their folder instead"
    if len(spec.repos) > 1:
        yield "repos", "may have one entry at most"
    yield from _path("working_dir", spec.working_dir)
    for index, file in enumerate(spec.files):
        yield from _path(f"files[{index}].path", file.path)
        if not file.path:
            yield f"files[{index}].path", "is required"
    for index, repo in enumerate(spec.repos):
        yield from _path(f"repos[{index}].path", repo.path)
        if repo.url and repo.local_path:
            yield f"repos[{index}]", "takes `url` or `local_path`, not both"
        if (repo.branch or repo.hash) and not repo.url:
            yield f"repos[{index}]", "takes `branch` and `hash` only with `url`: a local folder is sent as it is"


def _path(field: str, path: str) -> Problems:
    if len(path.encode()) > MAX_PATH:
        yield field, f"is longer than {MAX_PATH} bytes"
    if path.startswith("~") and path.partition("/")[0] != "~":
        yield field, "cannot name another user's home. Use `~/` or an absolute path"


def _ports(ports: Sequence[Port]) -> Problems:
    for index, port in enumerate(ports):
        if not (0 < port.container_port < 1 << 16 and 0 <= port.local_port < 1 << 16):
            yield f"ports[{index}]", "must be from 1 to 65535"


def _selectors(spec: RunSpec) -> Problems:
    if problem := tag_problem(spec.tags):
        yield "tags", problem
    for index, selector in enumerate(spec.instances):
        if not (selector.name or selector.hostname):
            yield f"instances[{index}]", "needs `name` or `hostname`"


def _venue(venue: Venue) -> Problems:
    for index, backend in enumerate(venue.backends):
        if backend_named(backend) not in BACKENDS:
            yield f"venue.backends[{index}]", f"must be one of {', '.join(BACKENDS)}"
    if venue.spot_policy not in SpotPolicy.values():
        yield "venue.spot_policy", "is not a known policy"
    if venue.HasField("max_price") and not 0 < venue.max_price < math.inf:
        yield "venue.max_price", "must be above zero"
    for key in ("regions", "availability_zones", "instance_types"):
        if len(getattr(venue, key)) > MAX_CHOICES:
            yield f"venue.{key}", f"may have at most {MAX_CHOICES:,} entries"


def _resources(resources: Resources) -> Problems:
    cpu, gpu = resources.cpu, resources.gpu
    ranges: dict[str, Any] = {
        "cpu.count": cpu.count,
        "memory": resources.memory,
        "disk": resources.disk,
        "gpu.count": gpu.count,
        "gpu.memory": gpu.memory,
        "gpu.total_memory": gpu.total_memory,
    }
    for key, bounds in ranges.items():
        most = bounds.max if bounds.HasField("max") else bounds.min
        if not (math.isfinite(most) and 0 <= bounds.min <= most):
            yield f"resources.{key}", "must not be negative, and its minimum must not be above its maximum"
        elif key in ("cpu.count", "memory") and bounds.HasField("max") and not most:
            yield f"resources.{key}", "must be above zero"
    if not 0 <= resources.shm_size < 1 << 20:
        yield "resources.shm_size", "must be from 0 to 1024 TB"
    if cpu.arch not in ("", *ARCHES):
        yield "resources.cpu.arch", f"must be one of {', '.join(ARCHES)}"
    if gpu.vendor not in ("", *GPU_VENDORS):
        yield "resources.gpu.vendor", f"must be one of {', '.join(GPU_VENDORS)}"
