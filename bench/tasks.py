"""Tasks on the local host, through the gateway, with authentication and durable commits, on SQLite."""

import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from moorage.api.jobs.v1.spec_pb2 import RunSpec
from tests.support.installation import Installation

Figures = Iterator[tuple[str, str]]

SAMPLES = 100
WARM_UP = 3
START_TARGET_MS = 100
MB = 1 << 20
FLOOD = "yes 'a line of some length, as in a training log'"


@contextmanager
def installation(**settings: str) -> Iterator[Installation]:
    # Not under /tmp, which may be memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        moorage = Installation(Path(folder), **settings)
        try:
            yield moorage.up()
        finally:
            moorage.close()


def start() -> Figures:
    with installation() as moorage:
        delays = [_start_delay_ms(moorage) for _ in range(WARM_UP + SAMPLES)][WARM_UP:]
    verdict = "met" if statistics.median(delays) < START_TARGET_MS else "MISSED"
    yield "Submit to first instruction, idle host", f"{_spread(delays)} (target {START_TARGET_MS} ms: {verdict})"


def flood() -> Figures:
    for size in (200, 800):
        with installation() as moorage:
            idle = peaks(moorage)
            file = moorage.task(f"{FLOOD} | head -c {size * MB}")
            command = [moorage.program, "apply", "-y", "-f", file]
            began, received, client_peak = time.monotonic(), 0, 0.0
            pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
            with subprocess.Popen(command, env=moorage.environment, stdout=pipe, stderr=nowhere) as apply:
                while piece := apply.stdout.read(MB):
                    received += len(piece)
                    client_peak = max(client_peak, _peak_mib(apply.pid))
            assert received == size * MB
            yield f"{size} MB of output through `moorage apply`", f"{size / (time.monotonic() - began):.0f} MB/s"
            sizes = (f"{name} {idle[name]:.0f} to {peak:.0f}" for name, peak in peaks(moorage).items())
            yield f"Peak MiB, idle to {size} MB of output", f"{', '.join(sizes)}, CLI {client_peak:.0f}"
    with installation() as moorage:
        moorage.submit(FLOOD)
        yield "Submit to first instruction, during a flood", _spread([_start_delay_ms(moorage) for _ in range(20)])


def _start_delay_ms(moorage: Installation) -> float:
    """From before the call to the time that the job's first command reads."""
    spec, client = RunSpec(commands=["echo $EPOCHREALTIME"]), moorage.client
    submitted = time.time()
    run = client.apply(spec)
    time.sleep(0.15)  # so that watching the run does not compete with starting it
    delay = float(b"".join(client.logs(run.id, follow=True))) - submitted
    time.sleep(0.05)
    return delay * 1000


def _spread(delays: list[float]) -> str:
    return f"median {statistics.median(delays):.0f} ms, p95 {statistics.quantiles(delays, n=20)[-1]:.0f} ms"


def peaks(moorage: Installation) -> dict[str, float]:
    return {name: _peak_mib(moorage.pid(name)) for name in ("server", "envoy", "agent")}


def _peak_mib(pid: int) -> float:
    match = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) / 1024 if match else 0
