"""A job that burns one core and holds 500 MB."""

from itertools import pairwise

import pytest

from tests.support.waiting import until

MEMORY = 500 << 20
# The tests share their cores, so the job goes on until it has had one for three seconds. Its fork shares its memory.
PROGRAM = f"""
import os, time
held = b'x' * {MEMORY}
if os.fork():
    time.sleep(2)
    began, before = time.time(), time.process_time()
    while time.process_time() < before + 3: pass
    print(began, 'burnt', flush=True)
time.sleep(1000)
"""


def assert_reads_as_it_burns(moorage, **keys):
    run = moorage.submit(f'python -c "{PROGRAM}"', **keys)
    moorage.await_output(run, "burnt")
    began, seen = float(moorage.output(run).split()[0]), len(moorage.client.metrics.get(run.id).points)

    def settled():
        points = moorage.client.metrics.get(run.id).points
        return (
            len(points) > seen + 2 and points[-1].memory_working_set_bytes == pytest.approx(MEMORY, rel=0.1) and points
        )

    points = until(settled, "a reading of 500 MB")
    timed = [(point.time.ToNanoseconds() / 1e9, point) for point in points]
    burning = timed[sum(time < began for time, _ in timed) - 1 :]
    assert points[-1].cpu_time_seconds - burning[0][1].cpu_time_seconds == pytest.approx(3, rel=0.1)
    # On a busy machine a point's time is only near that of its sample.
    by_percent = sum(
        point.cpu_usage_percent / 100 * (later - earlier) for (earlier, _), (later, point) in pairwise(burning)
    )
    assert by_percent == pytest.approx(3, rel=0.3)
    assert points[-1].cpu_usage_percent < 10
    assert points[-1].memory_usage_bytes >= points[-1].memory_working_set_bytes
    return run
