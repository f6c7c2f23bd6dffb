"""Runs seeds of the simulation, and says how to replay each that fails."""

import argparse
import sys
import time
from collections import Counter

from tests.simulation.batch import Trial, workers
from tests.simulation.sabotage import SABOTAGES
from tests.simulation.stage import FAULTS, THEMES


def main():
    options = _parser().parse_args()
    trials = [Trial(seed, options.theme, dict(options.fault) or None, options.sabotage) for seed in options.seeds]
    started, counts, failed = time.monotonic(), Counter(), []
    with workers(options.jobs) as run:
        for result in run(trials):
            counts.update(result.counts)
            if options.verbose:
                print(*result.trace, sep="\n", flush=True)
            if result.failure:
                failed.append(result.trial.seed)
                print(result.verdict if options.verbose else result.report, end="\n\n", flush=True)
    print(_summary(counts, len(trials), failed, time.monotonic() - started))
    return int(bool(failed))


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


def seeds(text):
    first, _, end = text.partition(":")
    if not (span := range(int(first), int(end or int(first) + 1))):
        raise argparse.ArgumentTypeError("END must be above N")
    return span


def fault(text):
    name, _, chance = text.partition("=")
    if name not in FAULTS:
        raise argparse.ArgumentTypeError(f"the faults are {', '.join(FAULTS)}")
    return name, float(chance or FAULTS[name])


def count(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def _parser():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    add = parser.add_argument
    add("--seeds", "--seed", type=seeds, default=range(20), metavar="N[:END]", help="END is left out (default: 0:20)")
    add("--jobs", type=count, default=1, metavar="N", help="how many processes to use")
    add("-v", "--verbose", action="store_true", help="print every step")
    add("--theme", choices=THEMES, help="the kind of work, in place of the seed's")
    add("--fault", type=fault, action="append", default=[], metavar="NAME[=CHANCE]", help="only these faults")
    add("--sabotage", choices=SABOTAGES, help="break the product on purpose")
    return parser


if __name__ == "__main__":
    sys.exit(main())
