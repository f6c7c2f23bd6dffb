import gc
import os
import signal

# Before gRPC loads. Tests start many processes, and it would log each.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import pytest
from hypothesis import HealthCheck, settings

from tests.support.needs import MISSING
from tests.support.postgres import Postgres

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and would hand that down to the commands under test.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported stays, and looking through it for garbage would take seconds, now and during the tests."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000)  # the clouds' libraries load much more on first use
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Tests that share a server go to one worker, in their order, so that it is started once.

    Workers get those groups first, and then the other tests in this order. The longest, which need a timeout of their
    own, must lead, or one of them would run on alone at the end.

    Those marked `soak` run only when a path or a marker is named.
    """
    items.sort(key=lambda item: item.get_closest_marker("timeout") is None)
    for item in items:
        if item.path.parent.name == "soak" or _is_slow_repeat(item):
            item.add_marker(pytest.mark.soak)
        if {"moorage", "cluster", "aws", "kubernetes"} & set(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(item.path.parent.name))
        elif item.get_closest_marker("docker"):
            item.add_marker(pytest.mark.xdist_group("docker"))
    if config.args_source != pytest.Config.ArgsSource.ARGS and not config.option.markexpr:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("soak")])
        items[:] = [item for item in items if not item.get_closest_marker("soak")]


def _is_slow_repeat(item):
    """On the second kind of deployment, where that adds little to its run on the first and to `tests/replicas`."""
    files = ("test_cli", "test_dstack_files", "test_files", "test_offers", "test_rollouts")
    return item.path.stem in files and "postgres" in item.name


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for marker in item.iter_markers():
        if missing := MISSING.get(marker.name, list)():
            stop = pytest.fail if os.environ.get("MOORAGE_TEST_ALL") == "1" else pytest.skip
            stop(f"`{marker.name}` tests need {', '.join(missing)}")


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    """No test may find the user's own installation or profiles, or download prices."""
    for name in [name for name in os.environ if name.startswith("MOORAGE_") and name != "MOORAGE_TEST_ALL"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MOORAGE_HOME", str(tmp_path / "client-home"))
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("GPUHUNT_CATALOG_URL", (tmp_path / "published").as_uri())


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.close()
