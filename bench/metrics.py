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

from bench.cluster import JOB, cluster_on
from bench.crowd import GPUS, SAMPLE_INTERVAL, frame_of
from bench.figures import MB, Figure, Figures, at_most
from bench.rig import Rig
from moorage.api.metrics.v1.agent_pb2 import PushSamplesRequest
from moorage.wire.messages import copy_of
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
# Short enough that summing up and dropping are among what is measured.
RETENTION = {"keep_samples": "1m", "keep_summaries": "90s"}
WARM_UP = 100
MEASURED = 60
SCRAPES = 5
DAYS = 10
PROCESSES = ("metrics", "ledger", "envoy", "jobs")


def samples(rig: Rig) -> Figures:
    with rig.installation(split=True, local=False, heartbeat_interval="1h", silence_limit="1d", **RETENTION) as moorage:
        yield from asyncio.run(_under_load(moorage))


async def _under_load(moorage: Installation) -> list[Figure]:
    job = copy_of(JOB)
    job.utilization_policy.min_gpu_utilization, job.utilization_policy.time_window.seconds = 1, 60
    async with cluster_on(moorage, job) as cluster:
        await cluster.grow(HOSTS, 0)
        await asyncio.sleep(WARM_UP)
        hosts = cluster.hosts
        cpu, pushes, size = _cpu_seconds(moorage), sum(host.pushes for host in hosts), _stored(moorage.home / "db")
        await asyncio.sleep(MEASURED)
        cores = {name: (seconds - cpu[name]) / MEASURED for name, seconds in _cpu_seconds(moorage).items()}
        rate = (sum(host.pushes for host in hosts) - pushes) * GPUS / MEASURED
        sizes = size, _stored(moorage.home / "db")
        scrapes = [await asyncio.to_thread(_scrape, moorage) for _ in range(SCRAPES)]
    seconds = [each for each, _ in scrapes]
    parts = ", ".join([f"{rate:,.0f} a second", *(f"{name} {share:.2f}" for name, share in cores.items())])
    scraped = f"{scrapes[-1][1] / MB:.0f} MB, median {statistics.median(seconds):.2f}"
    return [
        at_most(f"Sampling {HOSTS * GPUS:,} jobs", sum(cores.values()), 0.5, "cores", parts),
        at_most("A scrape of them, worst", max(seconds), 2, "s", scraped),
        Figure(
            f"Their database, kept for 90 s, after {WARM_UP} and {WARM_UP + MEASURED} s",
            " and ".join(f"{each / MB:.1f} MB" for each in sizes),
        ),
    ]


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
    assert file.read_bytes().count(b"\ndstack_job_gpu_usage_ratio{") == HOSTS * GPUS
    return seconds, file.stat().st_size


def storage(_: Rig) -> Figures:
    """With the default settings, on a clock that runs ahead."""
    with tempfile.TemporaryDirectory() as folder:
        sizes = asyncio.run(_days_of_one_host(Path(folder)))
    shown = ", ".join(f"day {day} {sizes[day - 1] / MB:.2f}" for day in (1, 4, 7, 8, DAYS))
    yield Figure(f"MB stored for {GPUS} jobs that never end", shown)


async def _days_of_one_host(folder: Path) -> list[int]:
    policy, seconds, began = (
        Policy(timedelta(seconds=SAMPLE_INTERVAL), timedelta(hours=1), timedelta(days=7)),
        0,
        datetime.now(UTC),
    )
    world = World(now=lambda: began + timedelta(seconds=seconds))
    host, *attempt_ids = (str(uuid.uuid4()) for _ in range(1 + GPUS))
    with closing(Database(open_dialect(folder, "metrics", world), world)) as db:
        migrate(db.dialect, SCHEMA, world)
        retention, sizes, step = (
            Retention(SimpleNamespace(db=db, world=world), policy, db),
            [],
            policy.summary_step.seconds,
        )
        for seconds in range(step, DAYS * 86400 + 1, step):
            frames = [frame_of(attempt_ids, at, at) for at in range(seconds, seconds - step, -SAMPLE_INTERVAL)][::-1]
            push = store.Push(host, world.now(), PushSamplesRequest(clock=seconds, frames=frames))
            await db.write(partial(store.add, pushes=[push], policy=policy))
            await retention.run_pass()
            if seconds % 86400 == 0:
                sizes.append(_stored(folder))
    return sizes
