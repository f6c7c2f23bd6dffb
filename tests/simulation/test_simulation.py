"""A quick batch of seeds, and the proof that the simulation fails when the product is broken."""

from functools import cache

import pytest

from tests.simulation.batch import Trial, workers
from tests.simulation.sabotage import EXPOSURES, first_catch

pytestmark = pytest.mark.xdist_group("simulation")

# tests/soak has the other themes, and the sabotages that take several seeds to show.
THEMES = ("service", "volumes")
TRIALS = {theme: Trial(seed, theme) for seed, theme in enumerate(THEMES)}


@pytest.fixture(scope="module")
def simulate():
    with workers(1) as run:
        yield lambda trial: next(run([trial]))


@pytest.fixture(scope="module")
def first_result(simulate):
    return cache(lambda theme: simulate(TRIALS[theme]))


@pytest.mark.parametrize("theme", THEMES)
def test_the_promises_hold_under_faults(first_result, theme):
    result = first_result(theme)
    assert not result.failure, result.report
    assert result.counts["runs"]
    assert result.counts["checked commits"]


@pytest.mark.parametrize("sabotage", ["request-id", "sweep"])
def test_a_broken_safeguard_breaks_a_promise(simulate, sabotage):
    caught = first_catch(simulate, sabotage)
    assert caught.promise.startswith(EXPOSURES[sabotage].promises), caught.report
    assert f"--seed={caught.trial.seed} " in caught.report


def test_a_seed_replays_exactly_whatever_ran_before_it(simulate, first_result):
    first, other = first_result("service"), first_result("volumes")
    assert simulate(first.trial).trace == first.trace != other.trace
