"""The calls that a user makes to a busy installation, timed."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from bench.cluster import JOB
from bench.figures import timed_ms
from moorage import Client

PAGE = 100
CALLS = ("submit", "get", "a page of ps")


def user_process() -> ProcessPoolExecutor:
    """In the benchmark's own process, a call would wait for the hosts' event loop."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def time_calls(client: Client) -> dict[str, float]:
    """In milliseconds."""
    runs = []
    times = (
        timed_ms(lambda: runs.append(client.apply(JOB))),
        timed_ms(lambda: client.get(runs[0].name)),
        timed_ms(lambda: next(client.runs(active_only=True, page_size=PAGE))),
    )
    return dict(zip(CALLS, times, strict=True))
