"""A quick batch of seeds, and the proof that the simulation fails when the product is broken."""

import pytest

from tests.simulation.batch import Trial, workers
from tests.simulation.stage import THEMES

pytestmark = pytest.mark.xdist_group("simulation")

# The faults are those that the broken part is there for. Nearly every seed shows it, so none is relied on.
SEEDS_TO_SEARCH = 10
BREAKAGES = [
    ("epoch-check", "rented", {"pause-after-cloud-call": 0.2, "cloud-refuses": 0.5}, ("2", "3", "5")),
    ("request-id", "own", {"drop-reply": 0.5}, ("1",)),
    ("client-token", "rented", {"cloud-acts-late": 0.7}, ("2", "3")),
    ("sweep", "own", {"stray-machine": 1}, ("2",)),
]


@pytest.fixture(scope="module")
def simulate():
    with workers(1) as run:
        yield lambda trial: next(run([trial]))


@pytest.mark.parametrize(("seed", "theme"), list(enumerate(THEMES)))
def test_the_promises_hold_under_faults(simulate, seed, theme):
    result = simulate(Trial(seed, theme))
    assert not result.failure, result.report
    assert result.counts["runs"]


@pytest.mark.parametrize(("sabotage", "theme", "faults", "promises"), BREAKAGES, ids=[each[0] for each in BREAKAGES])
def test_a_broken_safeguard_breaks_a_promise(simulate, sabotage, theme, faults, promises):
    results = (simulate(Trial(seed, theme, faults, sabotage)) for seed in range(SEEDS_TO_SEARCH))
    caught = next((result for result in results if result.promise), None)
    assert caught, f"no promise was broken without the {sabotage}"
    assert caught.promise.startswith(promises), caught.report
    assert f"--seed={caught.trial.seed} " in caught.report


def test_a_seed_replays_exactly_whatever_ran_before_it(simulate):
    trial = Trial(0, "own", {"drop-reply": 0.3, "crash-after-commit": 0.1}, "request-id")
    first, other = simulate(trial), simulate(trial._replace(seed=1))
    assert simulate(trial).trace == first.trace != other.trace
