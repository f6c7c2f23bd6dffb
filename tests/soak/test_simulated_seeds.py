"""The long batch of the simulation."""

import os
import subprocess
import sys

import pytest

from tests.simulation.batch import Trial, workers
from tests.simulation.sabotage import EXPOSURES, first_catch

SEEDS = 1000


@pytest.mark.timeout(2 * 3600)
def test_a_thousand_seeds_keep_the_promises():
    with workers(os.cpu_count()) as run:
        reports = [result.report for result in run(map(Trial, range(SEEDS))) if result.failure]
    assert not reports, "\n\n".join(reports)


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("sabotage", ["epoch-check", "client-token", "draining", "log-offset"])
def test_a_broken_safeguard_breaks_a_promise(sabotage):
    with workers(1) as run:
        caught = first_catch(lambda trial: next(run([trial])), sabotage)
    assert caught.promise.startswith(EXPOSURES[sabotage].promises), caught.report


@pytest.mark.timeout(1200)
def test_the_faults_that_show_up_a_sabotage_break_nothing_without_it():
    trials = [Trial(seed, theme, faults) for theme, faults, _ in EXPOSURES.values() for seed in range(3)]
    with workers(os.cpu_count()) as run:
        reports = [result.report for result in run(trials) if result.failure]
    assert not reports, "\n\n".join(reports)


@pytest.mark.timeout(1200)
def test_the_printed_command_replays_a_seed_in_another_process():
    with workers(1) as run:
        results = list(run(map(Trial, range(8))))
    for result in results[4:]:
        command = [sys.executable, *result.trial.command.split()[1:]]
        env = {**os.environ, "PYTHONHASHSEED": str(result.trial.seed)}
        printed = subprocess.run(command, env=env, capture_output=True, text=True, check=False).stdout
        assert printed.startswith("\n".join(result.trace))
