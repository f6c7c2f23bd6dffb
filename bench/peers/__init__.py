"""Other orchestrators, each set up to reach nothing but loopback."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.needs import program

CONFINED = "BENCH_HAS_OWN_NETWORK"


def is_confined() -> bool:
    return CONFINED in os.environ


def missing(*programs: str) -> list[str]:
    return [name for name in programs if not program(name)] + ["root"] * (not is_confined())


@contextmanager
def daemon(log: Path, name: str, *arguments: object, environment: dict[str, str]) -> Iterator[None]:
    command = [program(name), *map(str, arguments)]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file, env=environment) as process:
        try:
            yield
        finally:
            process.terminate()
