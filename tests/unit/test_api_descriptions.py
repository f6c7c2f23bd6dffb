"""What is generated from the protos for readers and for other languages, and the check for breaking changes."""

import re
import shutil
import subprocess
from collections import Counter

import pytest
from openapi_spec_validator import validate

from moorage.wire.contracts import all_services
from scripts import api_reference, openapi, public_api
from scripts.public_api import ROOT


def test_the_reference_is_current():
    written = {path: path.read_text() for path in api_reference.FOLDER.iterdir()}
    assert written == api_reference.pages(), "Run scripts/write_reference.py"


def test_the_reference_has_every_public_rpc_and_no_other_and_its_links_lead_somewhere():
    pages = {path.name: text for path, text in api_reference.pages().items()}
    anchors = Counter(
        f"{name}#{heading.lower().replace('.', '')}"
        for name, text in pages.items()
        for heading in re.findall(r"^##+ (.*)", text, re.MULTILINE)
    )
    links = {link for text in pages.values() for link in re.findall(r"\]\((\w+\.md#\w+)\)", text)}
    assert {anchors[link] for link in links} == {1}
    for service in (service for service in all_services() if service.full_name.startswith("moorage.")):
        is_there = f"{public_api.owner(service)}.md#{service.name.lower()}" in anchors
        assert is_there != service.name.endswith("InternalService"), service.name
    assert "| `GET /v1/projects/{project}/runs/{name}:watch` | [project member]" in pages["jobs.md"]
    assert not any("buf:lint" in text or "|  |" in text for text in pages.values())
    assert all(f"(api/{name})" in (ROOT / "docs" / "api.md").read_text() for name in pages)


def test_the_openapi_description_is_valid_and_has_every_route():
    description = openapi.describe()
    validate(description)
    operations = {each["operationId"] for path in description["paths"].values() for each in path.values()}
    assert operations == {method.name for method in public_api.methods() if public_api.route_of(method)} | {
        "CheckHealth"
    }
    # OpenAPI forbids two paths that differ only in their variables' names, and the validator does not look.
    assert len({re.sub(r"\{\w+\}", "{}", path) for path in description["paths"]}) == len(description["paths"])


@pytest.mark.git
def test_make_breaking_passes_a_new_field_and_catches_a_removed_one(tmp_path):
    for folder in ("protos", "scripts", "build/googleapis"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for file in ("Makefile", "buf.yaml", "pyproject.toml"):
        shutil.copy(ROOT / file, tmp_path)
    git = "git init -q && git add protos && git -c user.name=a -c user.email=a@a commit -qm Release && git tag v1"
    subprocess.run(git, shell=True, check=True, cwd=tmp_path)

    def check(release):
        command = [
            "make",
            "--no-print-directory",
            "--old-file=setup",
            "breaking",
            f"AGAINST={release}",
            f"BIN={public_api.BUF.parent}",
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        return done.returncode == 0, done.stdout + done.stderr

    logs = tmp_path / "protos/moorage/api/logs/v1/logs.proto"
    logs.write_text(logs.read_text().replace("bool follow = 7;", "bool follow = 7; bool new = 99;"))
    assert check("v1") == (True, "Nothing breaks clients of v1.\n")
    logs.write_text(logs.read_text().replace("bool follow = 7;", ""))
    for release, complaint in (
        ("v1", '"follow" on message "ReadLogsRequest"'),
        ("v2", "not a git ref"),
        ("", "Name a"),
    ):
        passed, output = check(release)
        assert not passed
        assert complaint in output
