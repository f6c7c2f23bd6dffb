from types import SimpleNamespace

import pytest

from moorage.config.loading import load
from tests.support.installation import Installation
from tests.support.waiting import until


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "origin" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("backups"))


@pytest.fixture(scope="session")
def origin(tmp_path_factory):
    """An installation that has been stopped, and the backup that was piped out of it while it ran."""
    folder = tmp_path_factory.mktemp("origin")
    moorage = Installation(folder)
    try:
        client = moorage.up().client
        client.secrets.set("word", "sesame")
        moorage.write("data.txt", "uploaded\n")
        keys = {"files": ["data.txt"], "env": {"WORD": "${{ secrets.word }}"}}
        spec = client.upload(load(moorage.task("cat data.txt", r"printf '\377%s\n' $WORD", **keys))[0])
        run = moorage.wait(client.apply(spec))
        output = b"".join(client.logs(run.id))
        until(lambda: any(event.status == "done" for event in client.ledger.events()), "the ledger's bookmark")
        (file := folder / "backup.tgz").write_bytes(moorage.cli("backup", "-").stdout)
        doctor = moorage.cli("doctor", "--json", code=None)
    finally:
        moorage.close()
    return SimpleNamespace(moorage=moorage, file=file, spec=spec, run=run, output=output, doctor=doctor)
