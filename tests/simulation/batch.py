"""Runs seeds in processes of their own, where nothing but the seed decides what happens."""

import atexit
import multiprocessing
import os
import shlex
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import NamedTuple
from unittest.mock import patch

LAST_STEPS = 40


class Trial(NamedTuple):
    seed: int
    theme: str | None = None
    faults: Mapping[str, float] | None = None
    sabotage: str | None = None

    @property
    def command(self):
        words = ["python", "-m", "tests.simulation", f"--seed={self.seed}", "-v"]
        words += [f"--{name}={value}" for name in ("theme", "sabotage") if (value := getattr(self, name))]
        return shlex.join([*words, *(f"--fault={name}={chance}" for name, chance in (self.faults or {}).items())])


class Result(NamedTuple):
    trial: Trial
    promise: str
    """The one that was broken."""
    failure: str
    trace: list[str]
    counts: Mapping[str, int]

    @property
    def verdict(self):
        what = f"breaks promise {self.promise}" if self.promise else "meets an error"
        return f"seed {self.trial.seed} {what}: {self.failure}\nreplay it: {self.trial.command}"

    @property
    def report(self):
        return "\n".join([*self.trace[-LAST_STEPS:], self.verdict])


@contextmanager
def workers(count):
    """Sets of strings are walked in an order that follows from the hash seed, so that is pinned."""
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))

    def run(trials):
        with patch.dict(os.environ, PYTHONHASHSEED="0"):
            return pool.map(_simulate, trials)

    try:
        yield run
    finally:
        pool.shutdown(cancel_futures=True)


def _simulate(trial):
    from tests.simulation.sabotage import SABOTAGES

    installation = _installation()
    with SABOTAGES[trial.sabotage]() if trial.sabotage else nullcontext():
        return Result(trial, *installation.simulate(trial.seed, trial.faults, trial.theme))


@cache
def _installation():
    """Only workers load the services."""
    from tests.simulation.installation import Installation

    atexit.register((installation := Installation()).close)
    return installation
