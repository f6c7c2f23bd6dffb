"""The examples in TypeScript and Go. .ci/run builds them, as `make lint-js go-example` does."""

import re

import pytest

from moorage.wire.contracts import all_services
from scripts.public_api import ROOT
from tests.support.sharing import on_sqlite_only

PROGRAMS = {
    "typescript": [ROOT / "node_modules/.bin/tsx", ROOT / "examples/typescript/main.ts"],
    "go": [ROOT / "build/go-example"],
}
pytestmark = pytest.mark.parametrize(
    "language", [pytest.param(name, marks=getattr(pytest.mark, name)) for name in PROGRAMS]
)


@on_sqlite_only
def test_the_example_submits_a_run_watches_it_and_reads_its_logs(moorage, language):
    def example(*commands, code, token=moorage.token):
        return moorage.run(
            *PROGRAMS[language], *commands, code=code, MOORAGE_SERVER=moorage.address, MOORAGE_TOKEN=token
        )

    done = example("echo héllo", r"printf '\377'", code=0)
    assert done.stdout == "héllo\n".encode() + b"\xff"
    name, status = done.err.splitlines()[-1].split(": ")
    assert status == moorage.status(moorage.client.get(name)) == "done"
    failed = example("echo oh", "exit 3", code=1)
    assert (failed.out, failed.err.split()[-1]) == ("oh\n", "failed")
    assert "token" in example("true", code=1, token="made-up").err


def test_the_stubs_have_the_public_services_and_no_other(language):
    stubs = "".join(path.read_text() for path in (ROOT / "build/stubs" / language).rglob("*.*"))
    found = set(re.findall(r"(?:func New|export const )(\w+Service)(?:Client\(|: GenService)", stubs))
    own = {service.name for service in all_services() if service.full_name.startswith("moorage.")}
    assert found == {name for name in own if "Internal" not in name}
