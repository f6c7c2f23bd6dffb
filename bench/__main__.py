"""`make bench`, or `make bench ONLY=start`."""

import os
import platform
import sys

os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

from bench import metrics, offers, services, tasks

BENCHMARKS = {
    "start": tasks.start,
    "flood": tasks.flood,
    "offers": offers.offers,
    "traffic": services.traffic,
    "changes": services.changes,
    "samples": metrics.samples,
    "storage": metrics.storage,
}


def main(names: list[str]) -> None:
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"There is no benchmark {', '.join(unknown)}. There are {', '.join(BENCHMARKS)}.")
    print(f"{len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}")
    for name in names or BENCHMARKS:
        for measure, figure in BENCHMARKS[name]():
            print(f"{measure:<62} {figure}", flush=True)


main(sys.argv[1:])
