import pytest

from tests.e2e.conftest import own, plain  # noqa: F401 - fixtures
from tests.support.installation import Installation
from tests.support.logs import check_no_traceback
from tests.support.serving import Served


@pytest.fixture(scope="package")
def _shared(tmp_path_factory):
    installation = Installation(tmp_path_factory.mktemp("serving"), local_blocks=4)
    yield installation.up()
    installation.close()
    check_no_traceback(installation.home)


@pytest.fixture
def moorage(_shared, tmp_path):
    """A running installation with four idle blocks and no gateway."""
    _shared.work = tmp_path
    yield _shared
    _shared.clear()
    for gateway in _shared.client.gateways:
        _shared.client.gateways.delete(gateway.spec.name)


@pytest.fixture
def serve(moorage):
    return lambda **keys: Served(moorage, **keys).apply().ready()
