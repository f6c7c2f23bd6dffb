"""Writes stubs of the public services for Go and TypeScript, and the OpenAPI description, into build/stubs."""

import json
import shutil
import subprocess
import sys

from scripts import openapi, public_api
from scripts.public_api import ROOT

STUBS = ROOT / "build" / "stubs"
# `go mod tidy` adds what the stubs import.
GO_MODULE = "module moorage-stubs\n\ngo 1.19\n"
GO_PLUGINS = {"protoc-gen-go": "google.golang.org/protobuf", "protoc-gen-go-grpc": "google.golang.org/grpc"}


def write_go() -> None:
    for plugin, module in GO_PLUGINS.items():
        if not shutil.which(plugin):
            sys.exit(
                f"{plugin} is not on the PATH. Install Debian's, or run `go install {module}/cmd/{plugin}@latest`."
            )
    generate("go")
    (STUBS / "go" / "go.mod").write_text(GO_MODULE)


def write_typescript() -> None:
    generate("typescript")


def write_openapi() -> None:
    (STUBS / "openapi.json").write_text(json.dumps(openapi.describe(), indent=2) + "\n")


def generate(language: str) -> None:
    """Naming the services leaves out every other, and every message that only those use."""
    wanted = [f"--type={service.full_name}" for service in public_api.services()]
    command = [str(public_api.BUF), "generate", "protos", f"--template=buf.gen.{language}.yaml", *wanted]
    if code := subprocess.call(command, cwd=ROOT):
        sys.exit(code)


if __name__ == "__main__":
    STUBS.mkdir(parents=True, exist_ok=True)
    {"go": write_go, "typescript": write_typescript, "openapi": write_openapi}[sys.argv[1]]()
