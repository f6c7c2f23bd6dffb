"""Small disks that can be filled, and a database on one."""

import errno
import os
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psycopg

from tests.support.postgres import Postgres


class Disk:
    """A tmpfs, which goes with the run's mount namespace."""

    def __init__(self, path, megabytes):
        self.path = path
        path.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", path], check=True)

    @contextmanager
    def filled(self):
        ballast = self.path / "ballast"
        with ballast.open("wb", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
        try:
            yield
        finally:
            os.unlink(ballast)


class Database(Postgres):
    def __init__(self, folder: Path):
        self.disk = Disk(folder, 400)
        with patch.object(tempfile, "tempdir", str(folder)):
            super().__init__()
        self.url = self.new_database()

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def revive(self):
        """A full disk may have ended it."""
        try:
            self._run("pg_ctl", "status")
        except subprocess.CalledProcessError:
            self.start()

    def leader_of(self, service):
        """Its name has its address. Empty while nobody leads, or the database is away."""
        query = f"SELECT leader FROM moorage_{service}.service_state WHERE lease_until > now()"
        with suppress(psycopg.OperationalError), psycopg.connect(self.url, connect_timeout=5) as connection:
            return (connection.execute(query).fetchone() or [""])[0]
        return ""
