import subprocess
import sys

import pytest

from moorage.errors import Unavailable
from moorage_chassis.blobs import open_shelf
from tests.blobs.contract import ShelfContract, put


class TestFolder(ShelfContract):
    @pytest.fixture
    def open_replica(self, tmp_path):
        return lambda: open_shelf(tmp_path / "blobs")

    @pytest.fixture
    def count_drafts(self, tmp_path):
        return lambda: len(list(tmp_path.glob("blobs/*/drafts/*")))


def test_a_file_systems_own_files_are_not_blobs(tmp_path):
    for path in (tmp_path / "lost+found/#12", tmp_path / "logs/.nfs000001"):
        path.parent.mkdir()
        path.touch()
    assert not list(open_shelf(tmp_path).keys())


def test_a_folder_that_cannot_be_used_is_unavailable_with_the_cause(tmp_path):
    (tmp_path / "logs").touch()
    with pytest.raises(Unavailable, match="cannot use its blob store: File exists"):
        put(open_shelf(tmp_path), "logs/a", b".")


def test_a_folder_does_not_load_boto3():
    script = "import sys, moorage_chassis.blobs as blobs; blobs.open_shelf('.'); sys.exit('botocore' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
