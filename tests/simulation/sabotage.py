"""Ways to break the product on purpose, which show that the simulation can fail."""

from datetime import timedelta
from typing import NamedTuple
from unittest.mock import patch

from tests.simulation.batch import Trial


def epoch_check():
    """A leader's writes are not fenced."""
    return patch("moorage_chassis.leader.Term.write", lambda term, work: term.db.write(work))


def request_id():
    """A repeated submit is taken for a new one."""
    return patch("moorage_jobs.api.runs.once", lambda tx, vault, caller_id, request, act: act())


def client_token():
    """A repeated request for a machine makes another, as it would if the provider were not sent its token."""
    return patch("tests.simulation.cloud.Machines.made_before", lambda machines, launch: None)


def sweep():
    """The sweep finds nothing."""

    async def find_nothing(sweep, place, **options):
        return []

    return patch("moorage_instances.renting.sweep.MachineSweep.sweep_region", find_nothing)


def draining():
    """A replica is stopped as soon as it is let go."""
    return patch("moorage_jobs.deploying.replicas.span", lambda service, key: timedelta())


def log_offset():
    """A reader gets the log from its start, wherever it has asked to resume."""
    return patch("moorage_logs.reading.Reader._skip_ahead", _start_over)


async def _start_over(reader):
    reader._offset = 0


SABOTAGES = {
    "draining": draining,
    "log-offset": log_offset,
    "epoch-check": epoch_check,
    "request-id": request_id,
    "client-token": client_token,
    "sweep": sweep,
}


class Exposure(NamedTuple):
    """The work and the faults that a safeguard is there for, and the promises that it keeps."""

    theme: str
    faults: dict[str, float]
    promises: tuple[str, ...]


EXPOSURES = {
    "epoch-check": Exposure("rented", {"pause-after-cloud-call": 0.2, "cloud-refuses": 0.5}, ("2", "3", "5")),
    "request-id": Exposure("own", {"drop-reply": 0.5}, ("1",)),
    "client-token": Exposure("rented", {"cloud-acts-late": 0.7}, ("2", "3", "5")),
    "sweep": Exposure("own", {"stray-machine": 1}, ("2",)),
    "draining": Exposure("service", {"stall-stream": 0.05}, ("7",)),
    "log-offset": Exposure("own", {"break-stream": 0.2}, ("6",)),
}
SEEDS_TO_SEARCH = 40


def first_catch(simulate, sabotage):
    """No seed is known to show it, since any change to the product changes what each seed does."""
    theme, faults, _ = EXPOSURES[sabotage]
    for seed in range(SEEDS_TO_SEARCH):
        if (result := simulate(Trial(seed, theme, faults, sabotage))).promise:
            return result
    raise AssertionError(f"{SEEDS_TO_SEARCH} seeds have kept every promise without the {sabotage}")
