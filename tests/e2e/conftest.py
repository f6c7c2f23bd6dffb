import pytest

from tests.support.installation import Installation
from tests.support.teams import Team

DEPLOYMENTS = ["sqlite", pytest.param("postgres-split", marks=pytest.mark.postgres)]


def deployment_flags(request):
    if request.param == "sqlite":
        return ()
    return "--split", "--database", request.getfixturevalue("postgres").new_database()


@pytest.fixture(scope="session", params=DEPLOYMENTS)
def _shared(request, tmp_path_factory):
    installation = Installation(
        tmp_path_factory.mktemp("shared"), *deployment_flags(request), local_blocks=4, sample_interval=0.5
    )
    installation.environment["AWS_SECRET_ACCESS_KEY"] = "the-servers-own"
    yield installation.up()
    installation.close()


@pytest.fixture
def moorage(_shared, tmp_path):
    """A running installation with four idle blocks, on each kind of deployment."""
    _shared.work = tmp_path
    yield _shared
    _shared.clear()


@pytest.fixture(params=DEPLOYMENTS)
def own(request, tmp_path):
    """An installation for this test alone, not yet started, on each kind of deployment."""
    installation = Installation(tmp_path, *deployment_flags(request))
    yield installation
    installation.close()


@pytest.fixture
def plain(tmp_path):
    """The same, on SQLite only."""
    installation = Installation(tmp_path)
    yield installation
    installation.close()


@pytest.fixture
def team(moorage):
    """A new project."""
    with Team(moorage) as made:
        yield made


@pytest.fixture
def main_team(moorage):
    """The first project, which has the server's own machine."""
    with Team(moorage, "main") as made:
        yield made
