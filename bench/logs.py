"""A job's output: how soon a follower sees a line, how much passes, and what a flood does to others."""

import subprocess
import time

from bench.figures import MB, Figure, Figures, at_least, at_most, percentile, spread
from bench.rig import Rig, peak_mib, peaks
from bench.starts import CLOCK, start_delay_ms
from moorage.api.jobs.v1.spec_pb2 import RunSpec

LINES = 200
FLOOD = "yes 'a line of some length, as in a training log'"
FLOOD_MB = 500


def lines(rig: Rig) -> Figures:
    with rig.installation() as moorage:
        printing = f"sleep 1; for _ in $(seq {LINES}); do {CLOCK}; sleep 0.0$((RANDOM % 10)); done"
        run = moorage.client.apply(RunSpec(commands=[printing]))
        pieces = moorage.client.logs(run.id, follow=True)
        delays = [(time.time() - float(line)) * 1000 for piece in pieces for line in piece.split()]
    assert len(delays) == LINES
    yield at_most("A line printed to a follower seeing it, p95", percentile(delays, 95), 100, "ms", spread(delays))


def flood(rig: Rig) -> Figures:
    with rig.installation() as moorage:
        idle = peaks(moorage)
        command = [moorage.program, "apply", "-y", "-f", moorage.task(f"{FLOOD} | head -c {FLOOD_MB * MB}")]
        began, received, client_peak = time.monotonic(), 0, 0.0
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        with subprocess.Popen(command, env=moorage.environment, stdout=pipe, stderr=nowhere) as apply:
            while piece := apply.stdout.read(MB):
                received += len(piece)
                client_peak = max(client_peak, peak_mib(apply.pid))
        assert received == FLOOD_MB * MB
        yield at_least("One job's output through `moorage apply`", FLOOD_MB / (time.monotonic() - began), 50, "MB/s")
        sizes = (f"{name} {idle[name]:.0f} to {peak:.0f}" for name, peak in peaks(moorage).items())
        yield Figure(f"Peak MiB, idle and with {FLOOD_MB} MB of output", f"{', '.join(sizes)}, CLI {client_peak:.0f}")

        def submit(script: str) -> None:
            moorage.client.apply(RunSpec(commands=[script]))

        submit(FLOOD)
        delays = [start_delay_ms(submit, moorage.work / f"clock-{turn}") for turn in range(20)]
        yield Figure("Submit to first instruction, during a flood", spread(delays))
