"""Ways to break the product on purpose, which show that the simulation can fail."""

from unittest.mock import patch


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


SABOTAGES = {"epoch-check": epoch_check, "request-id": request_id, "client-token": client_token, "sweep": sweep}
