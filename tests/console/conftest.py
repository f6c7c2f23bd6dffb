import subprocess
from pathlib import Path

import pytest

from tests.console.visitors import Visitor
from tests.e2e.conftest import plain  # noqa: F401 - a fixture
from tests.support import house_rules, prices
from tests.support.installation import Installation
from tests.support.needs import program


def _fake_gpus(folder):
    """Four, of which the last is faulty. Returns the variables that make the agent find them."""
    source = (Path(__file__).parents[1] / "support" / "fake_nvml.c").read_text().replace("/etc/", f"{folder}/")
    compiler = [program("gcc"), "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", "-x", "c", "-"]
    subprocess.run(compiler, input=source, text=True, check=True)
    (folder / "fake-gpus").write_text("23034 0 NVIDIA L4\n" * 3 + "23034 79 NVIDIA L4\n")
    (folder / "fake-gpu-use").write_text("87\n" * 4)
    return {"LD_LIBRARY_PATH": str(folder)}


@pytest.fixture(scope="package")
def _shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    catalog = str(prices.write_folder(folder / "catalog"))
    installation = Installation(folder, local_blocks=4, sample_interval=0.5, local_price=3600, catalog=catalog)
    installation.configure(plugins=["house"])
    installation.environment |= house_rules.install(folder / "site")
    if program("gcc"):
        installation.environment |= _fake_gpus(folder)
    yield installation.up()
    installation.close()
    for file in (installation.home / "logs").iterdir():
        assert "Traceback" not in (log := file.read_text()), log[-5000:]


@pytest.fixture
def moorage(_shared, tmp_path):
    _shared.work = tmp_path
    yield _shared
    _shared.clear()


@pytest.fixture
def admin(moorage):
    return Visitor(moorage, moorage.token)
