"""Downloads what k8s/Dockerfile installs into build/wheels, so that a test can build the image with no route out."""

import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def main() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    for needed in (project["build-system"]["requires"], project["project"]["dependencies"]):
        command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--wheel-dir", ROOT / "build" / "wheels"]
        subprocess.run([*command, *needed], check=True)


if __name__ == "__main__":
    main()
