import io
import os
import tarfile

import pytest

from moorage_agent.installing import script
from moorage_instances.ssh import link


def test_a_download_that_breaks_between_two_files_is_not_installed(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "umask", lambda mask: 0)
    with tarfile.open(fileobj=(bundle := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("moorage_agent/agent.py"), io.BytesIO())
    with pytest.raises(tarfile.ReadError):
        script.unpack(io.BytesIO(bundle.getvalue()), tmp_path)
    assert [path.name for path in tmp_path.rglob("*")] == ["releases"]


def test_the_server_knows_where_root_installs_the_agent():
    """The script can import nothing, and the server nothing of the agent's."""
    assert str(script.SYSTEM_FOLDER) == link.SYSTEM_FOLDER
