"""Runs commands in the test's own process, which spares each the imports."""

import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

from click.testing import CliRunner

from moorage.cli.main import cli


def moorage(home, *arguments, code=0, stdin=None):
    handler = signal.getsignal(signal.SIGTERM)
    try:
        done = CliRunner(catch_exceptions=False).invoke(
            cli, list(map(str, arguments)), input=stdin, env={"MOORAGE_HOME": str(home)}
        )
    finally:
        signal.signal(signal.SIGTERM, handler)
    assert code in (done.exit_code, None), done.output
    return done


def files_in(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != "control.lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def copy_home(origin, home):
    for folder in ("keys", "db", "blobs"):
        shutil.copytree(origin.moorage.home / folder, home / folder)
    for file in (home / "db").glob("*.db"):  # a restore would wait for one that was not given back
        execute(home, file.stem, "UPDATE service_state SET lease_until = NULL")


def execute(home, service, statement, *values):
    with closing(sqlite3.connect(home / f"db/{service}.db")) as database, database:
        database.execute(statement, values)
