import pytest

from tests.support.renting import RentingLab


def pytest_collection_modifyitems(items):
    for item in items:
        if {"aws", "own_aws"} & set(item.fixturenames):
            item.add_marker(pytest.mark.lab)


@pytest.fixture(scope="package")
def _shared():
    lab = RentingLab()
    try:
        yield lab.up()
    finally:
        lab.close()


@pytest.fixture
def aws(_shared, tmp_path):
    """A running server with an empty cloud. Afterwards the cloud's ledger must agree with the records."""
    _shared.work, cloud = tmp_path, _shared.cloud
    cloud.calls.clear()
    cloud.vms.clear()
    cloud.boots, cloud.has_docker, cloud.before_user_data = True, False, None
    yield _shared
    _shared.empty()


@pytest.fixture
def own_aws():
    """Makes the same for this test alone, with its settings. The server has not started."""
    labs = []

    def make(*flags, **settings):
        labs.append(RentingLab(*flags, **settings))
        return labs[-1]

    yield make
    for lab in labs:
        try:
            lab.empty()
        finally:
            lab.close()
