import json

from tests.console.visitors import Visitor


def test_the_console_is_served_on_each_kind_of_deployment(moorage):
    run, _ = moorage.finish("echo hi")
    visitor = Visitor(moorage, moorage.token)
    assert f"{run.name} done" in visitor.read(f"runs/{run.id}")
    *_, last = visitor.get(f"runs/{run.id}/log").body.splitlines()
    assert json.loads(last)["end"] == {"size": "3"}
