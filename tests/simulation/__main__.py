"""Runs seeds of the simulation, and says how to replay each that fails."""

import argparse
import multiprocessing
import os
import shlex
import sys
import time
from collections import Counter
from contextlib import closing, nullcontext

# Sets of strings are walked in an order that follows from this.
if os.environ.get("PYTHONHASHSEED") != "0":
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], {**os.environ, "PYTHONHASHSEED": "0"})

from tests.simulation.installation import Installation
from tests.simulation.sabotage import SABOTAGES
from tests.simulation.stage import FAULTS
from tests.simulation.workload import THEMES

LAST_STEPS = 40
_installation = None


def main():
    global _installation
    options = _parser().parse_args()
    started, counts, failed = time.monotonic(), Counter(), []
    with closing(Installation()) as _installation:
        for result in _results(options):
            counts += result.counts
            if options.verbose or result.failure:
                print(*result.trace[0 if options.verbose else -LAST_STEPS :], sep="\n")
            if options.verbose:
                print(f"seed {result.seed} has the trace {result.digest}")
            if result.failure:
                failed.append(result.seed)
                what = f"breaks promise {result.promise}" if result.promise else "meets an error"
                print(
                    f"seed {result.seed} {what}: {result.failure}\nreplay it: {_command(result.seed, options)}\n",
                    flush=True,
                )
    print(_summary(counts, len(options.seeds), failed, time.monotonic() - started))
    return int(bool(failed))


def _results(options):
    work = [(seed, options) for seed in options.seeds]
    if options.jobs == 1:
        yield from map(_simulate, work)
        return
    with multiprocessing.get_context("fork").Pool(options.jobs) as pool:
        yield from pool.imap(_simulate, work)


def _simulate(work):
    seed, options = work
    with SABOTAGES[options.sabotage]() if options.sabotage else nullcontext():
        return _installation.simulate(seed, dict(options.fault) or None, options.theme)


def _command(seed, options):
    words = ["python", "-m", "tests.simulation", f"--seed={seed}", "-v"]
    words += [f"--{name}={value}" for name in ("theme", "sabotage") if (value := getattr(options, name))]
    return shlex.join([*words, *(f"--fault={name}={chance}" for name, chance in options.fault)])


def _summary(counts, seeds, failed, seconds):
    faults = {name: counts.pop(name, 0) for name in FAULTS}
    crashes = sum(count for name, count in faults.items() if name.startswith("crash"))
    return "\n".join(
        [
            f"{seeds} seeds in {seconds:.0f} s, {len(failed)} failed" + f": {failed}" * bool(failed),
            ", ".join(f"{count} {name}" for name, count in sorted(counts.items())),
            f"{sum(faults.values())} faults, of which {crashes} crashes:",
            *(f"{count:8} {name}" for name, count in faults.items()),
        ]
    )


def _seeds(text):
    first, _, end = text.partition(":")
    return range(int(first), int(end or int(first) + 1))


def _fault(text):
    name, _, chance = text.partition("=")
    if name not in FAULTS:
        raise argparse.ArgumentTypeError(f"the faults are {', '.join(FAULTS)}")
    return name, float(chance or FAULTS[name])


def _parser():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    add = parser.add_argument
    add("--seeds", "--seed", type=_seeds, default=range(20), metavar="N[:END]", help="END is left out (default: 0:20)")
    add("--jobs", type=int, choices=range(1, 257), default=1, metavar="N", help="how many processes to use")
    add("-v", "--verbose", action="store_true", help="print every step")
    add("--theme", choices=THEMES, help="the kind of work, in place of the seed's")
    add("--fault", type=_fault, action="append", default=[], metavar="NAME[=CHANCE]", help="only these faults")
    add("--sabotage", choices=SABOTAGES, help="break the product on purpose")
    return parser


if __name__ == "__main__":
    sys.exit(main())
