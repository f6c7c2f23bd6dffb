"""The build hook that compiles protos/ into client/moorage/api, and derives the async SDK."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from google.api import annotations_pb2
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class GenerateStubs(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        protos, client = Path(self.root, "protos"), Path(self.root, "client")
        package = client / "moorage" / "api"
        shutil.rmtree(package, ignore_errors=True)
        googleapis = Path(annotations_pb2.__file__).parents[2]
        outputs = [f"--{kind}_out={client}" for kind in ("python", "grpc_python", "mypy", "mypy_grpc")]
        sources = sorted(str(path) for path in protos.rglob("*.proto"))
        subprocess.run(
            [sys.executable, "-m", "grpc_tools.protoc", f"-I{protos}", f"-I{googleapis}", *outputs, *sources],
            check=True,
        )
        for folder in (package, *(path for path in package.rglob("*") if path.is_dir())):
            (folder / "__init__.py").touch()
        subprocess.run([sys.executable, Path(self.root, "scripts", "write_async_sdk.py")], check=True)
        build_data["artifacts"].append("client/moorage/sdk/aio")
