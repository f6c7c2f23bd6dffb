"""A PostgreSQL of the tests' own, on a Unix socket."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.litter import throw_away
from tests.support.needs import program


class Postgres:
    def __init__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="moorage-pg-"))
        self._user = None if os.geteuid() else "nobody"  # it refuses to run as root
        self._numbers = itertools.count()
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--auth=trust", "--username=moorage", "--encoding=UTF8", "--no-sync", "--locale=C")
        self.start()

    @property
    def pid(self):
        return int((self._folder / "data/postmaster.pid").read_text().split()[0])

    def start(self):
        options = f"-c listen_addresses='' -k {self._folder} -c max_connections=300"
        self._run("pg_ctl", "start", "--wait", "--log", self._folder / "log", "--options", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--mode=fast", "--timeout=170")

    def close(self):
        self._run("pg_ctl", "stop", "--mode=immediate")  # a checkpoint would first sync thousands of files
        throw_away(self._folder)

    def new_database(self):
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://moorage@/{database}?host={self._folder}"

    def _run(self, name, *arguments):
        environment = {"PGDATA": str(self._folder / "data")}
        subprocess.run(
            [program(name), *arguments],
            user=self._user,
            env=environment,
            cwd="/",
            check=True,
            stdout=subprocess.DEVNULL,
        )
