"""The promises, on real processes. MOORAGE_SOAK_MINUTES sets the run's length, and MOORAGE_SOAK_SEED its faults."""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.needs import program

MINUTES = float(os.environ.get("MOORAGE_SOAK_MINUTES", "20"))
SEED = int(os.environ.get("MOORAGE_SOAK_SEED") or random.randrange(10**6))
# It has no route out, and its disks and processes go with it. The shell reaps orphans, as init does.
APART = ("--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", '"$@"; exit $?', "sh")


@pytest.mark.lab
@pytest.mark.postgres
@pytest.mark.timeout(MINUTES * 60 + 2400)
def test_nothing_is_lost_run_twice_leaked_or_stuck(tmp_path, capfd):
    run = [sys.executable, "-m", "tests.support.soak", str(SEED), str(MINUTES), tmp_path]
    with tempfile.TemporaryDirectory(prefix="soak-") as scratch, capfd.disabled():
        os.chmod(scratch, 0o755)  # PostgreSQL runs as another user
        print(f"\nMOORAGE_SOAK_SEED={SEED}", flush=True)
        environment = {**os.environ, "TMPDIR": scratch}
        done = subprocess.run(
            [program("unshare"), *APART, *run], cwd=Path(__file__).parents[2], env=environment, check=False
        )
    assert done.returncode == 0, f"Seed {SEED} broke a promise. The problems are printed above."
