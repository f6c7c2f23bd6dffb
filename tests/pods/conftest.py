import pytest

from tests.support.kubernetes.cluster import NODE, KubernetesCluster
from tests.support.kubernetes.harness import KubernetesHarness
from tests.support.kubernetes.installation import PodInstallation


def pytest_collection_modifyitems(items):
    for item in items:
        if "kubernetes" in item.fixturenames:
            item.add_marker(pytest.mark.kubernetes)


@pytest.fixture(scope="package")
def kubernetes():
    cluster = KubernetesCluster()
    yield cluster
    cluster.close()


@pytest.fixture
def harness(kubernetes):
    harness = KubernetesHarness(kubernetes)
    yield harness
    harness.close()


@pytest.fixture(scope="package")
def _shared(kubernetes, tmp_path_factory):
    installation = PodInstallation(tmp_path_factory.mktemp("pods"), kubernetes)
    try:
        yield installation.up()
    finally:
        installation.close()


@pytest.fixture
def moorage(_shared, tmp_path):
    _shared.work = tmp_path
    yield _shared
    _shared.cluster.call("PATCH", NODE, {"spec": {"taints": None}})
    _shared.empty()
