import pytest

from tests.e2e.conftest import own, plain  # noqa: F401 - fixtures
from tests.support.installation import Installation
from tests.support.serving import Served


@pytest.fixture(scope="package")
def _shared(tmp_path_factory):
    installation = Installation(tmp_path_factory.mktemp("serving"), local_blocks=4)
    yield installation.up()
    installation.close()
    for file in (installation.home / "logs").iterdir():
        assert "Traceback" not in (log := file.read_text()), log[-5000:]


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
