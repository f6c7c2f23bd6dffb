"""The samples of 10,000 jobs: what they cost the server, how long a scrape takes, and how much is stored."""

import asyncio
import statistics
import subprocess
import tempfile
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psutil

from bench.crowd import Host, frame_of
from bench.services import verdict_on
from bench.tasks import MB, Figures, installation
from moorage.api.instances.v1.spec_pb2 import FleetSpec
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.metrics.v1.agent_pb2 import PushSamplesRequest
from moorage.wire.channels import dial
from moorage_chassis.db.database import Database
from moorage_chassis.db.dialects import open_dialect
from moorage_chassis.db.migrate import migrate
from moorage_chassis.world import World
from moorage_metrics import store
from moorage_metrics.policy import Policy
from moorage_metrics.retention import Retention
from moorage_metrics.tables import SCHEMA
from tests.support.installation import Installation

HOSTS = 1000
HOSTS_IN_FLEET = 20
JOBS_ON_HOST = 10
INTERVAL = 10
# Short enough that summing up and dropping are among what is measured.
RETENTION = {"keep_samples": "1m", "keep_summaries": "90s"}
WARM_UP = 100
MEASURED = 60
SCRAPES = 5
DAYS = 10
PROCESSES = ("metrics", "ledger", "envoy", "jobs")


def samples() -> Figures:
    settings = {"split": "true", "local": "false", "heartbeat_interval": "1h", "silence_limit": "1d", **RETENTION}
    with installation(**settings) as moorage:
        yield from asyncio.run(_under_load(moorage))


async def _under_load(moorage: Installation) -> list[tuple[str, str]]:
    async with dial(moorage.address) as channel:
        hosts = [Host(channel, JOBS_ON_HOST) for _ in range(HOSTS)]
        await _fill(moorage, hosts)
        pushing = asyncio.gather(*(host.push_samples(INTERVAL) for host in hosts))
        await asyncio.sleep(WARM_UP)
        cpu, pushes, size = _cpu_seconds(moorage), sum(host.pushes for host in hosts), _stored(moorage.home / "db")
        await asyncio.sleep(MEASURED)
        cores = {name: (seconds - cpu[name]) / MEASURED for name, seconds in _cpu_seconds(moorage).items()}
        rate = (sum(host.pushes for host in hosts) - pushes) * JOBS_ON_HOST / MEASURED
        sizes = size, _stored(moorage.home / "db")
        scrapes = [await asyncio.to_thread(_scrape, moorage) for _ in range(SCRAPES)]
        assert not pushing.done(), pushing.exception()
        pushing.cancel()
        await asyncio.gather(pushing, return_exceptions=True)
    jobs, total, seconds = HOSTS * JOBS_ON_HOST, sum(cores.values()), [each for each, _ in scrapes]
    worst = max(seconds)
    parts = ", ".join(f"{name} {share:.2f}" for name, share in cores.items())
    return [
        (
            f"{jobs:,} jobs, {rate:,.0f} samples a second",
            f"{total:.2f} cores (target 0.5: {verdict_on(total < 0.5)}): {parts}",
        ),
        (
            f"A scrape of them, {scrapes[-1][1] / MB:.0f} MB",
            f"median {statistics.median(seconds):.2f} s, worst {worst:.2f} s (target 2 s: {verdict_on(worst < 2)})",
        ),
        (
            f"Their database, kept for 90 s, after {WARM_UP} and {WARM_UP + MEASURED} s",
            " and ".join(f"{each / MB:.1f} MB" for each in sizes),
        ),
    ]


async def _fill(moorage: Installation, hosts: list[Host]) -> None:
    """The jobs come first, since a submit is slow among a thousand hosts."""
    client, spec = (
        moorage.client,
        RunSpec(commands=["train"], resources={"gpu": {"count": {"min": 1, "max": 1}}}, retry={}),
    )
    spec.utilization_policy.min_gpu_utilization, spec.utilization_policy.time_window.seconds = 1, 60
    await asyncio.to_thread(lambda: [client.apply(spec) for _ in range(HOSTS * JOBS_ON_HOST)])
    for number, host in enumerate(hosts):
        if not number % HOSTS_IN_FLEET:
            fleet = client.fleets.apply(FleetSpec())
        await host.join(client.fleets.invite(fleet.name).token, f"host-{number}")
    for host in hosts:
        await host.take_jobs()


def _cpu_seconds(moorage: Installation) -> dict[str, float]:
    return {name: sum(psutil.Process(moorage.pid(name)).cpu_times()[:2]) for name in PROCESSES}


def _stored(folder: Path) -> int:
    return (folder / "metrics.db").stat().st_size


def _scrape(moorage: Installation) -> tuple[float, int]:
    file, header = moorage.work / "scrape", f"authorization: Bearer {moorage.token}"
    curl = (
        "curl",
        "-sf",
        "--noproxy",
        "*",
        "-H",
        header,
        "-o",
        file,
        "-w",
        "%{time_total}",
        f"{moorage.address}/metrics",
    )
    seconds = float(subprocess.check_output(curl))
    assert file.read_bytes().count(b"\ndstack_job_gpu_usage_ratio{") == HOSTS * JOBS_ON_HOST
    return seconds, file.stat().st_size


def storage() -> Figures:
    """With the default settings, on a clock that runs ahead."""
    with tempfile.TemporaryDirectory() as folder:
        sizes = asyncio.run(_days_of_one_host(Path(folder)))
    shown = ", ".join(f"day {day} {sizes[day - 1] / MB:.2f}" for day in (1, 4, 7, 8, DAYS))
    yield (
        f"MB stored for {JOBS_ON_HOST} jobs that never end",
        f"{shown} (it stops growing: {verdict_on(sizes[-1] <= sizes[7] * 1.02)})",
    )


async def _days_of_one_host(folder: Path) -> list[int]:
    policy, seconds, began = (
        Policy(timedelta(seconds=INTERVAL), timedelta(hours=1), timedelta(days=7)),
        0,
        datetime.now(UTC),
    )
    world = World(now=lambda: began + timedelta(seconds=seconds))
    host, *attempt_ids = (str(uuid.uuid4()) for _ in range(1 + JOBS_ON_HOST))
    with closing(Database(open_dialect(folder, "metrics", world), world)) as db:
        migrate(db.dialect, SCHEMA, world)
        retention, sizes, step = (
            Retention(SimpleNamespace(db=db, world=world), policy, db),
            [],
            policy.summary_step.seconds,
        )
        for seconds in range(step, DAYS * 86400 + 1, step):
            frames = [frame_of(attempt_ids, at, at) for at in range(seconds, seconds - step, -INTERVAL)][::-1]
            push = store.Push(host, world.now(), PushSamplesRequest(clock=seconds, frames=frames))
            await db.write(partial(store.add, pushes=[push], policy=policy))
            await retention.run_pass()
            if seconds % 86400 == 0:
                sizes.append(_stored(folder))
    return sizes
