import pytest

from tests.e2e.conftest import plain  # noqa: F401 - a fixture
from tests.support import house_rules
from tests.support.installation import Installation


@pytest.fixture(scope="package")
def _shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vault")
    installation = Installation(folder, local_blocks=4, plugins=["house", "moody"], plugin_timeout=3, log_level="debug")
    installation.rules = folder / "site"
    installation.environment |= house_rules.install(installation.rules)
    yield installation.up()
    installation.close()


@pytest.fixture
def moorage(_shared, tmp_path):
    """A running installation with four idle blocks, and the policies `house` and `moody`."""
    _shared.work = tmp_path
    yield _shared
    for switch in ("closed", "strict"):
        (_shared.rules / switch).unlink(missing_ok=True)
    _shared.clear()
