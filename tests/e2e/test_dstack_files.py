import json

import pytest

from moorage.api.jobs.v1.states_pb2 import RunStatus


def test_validate_reports_each_file_without_a_server(plain):
    good = plain.write("good.yml", "type: task\ncommands: [x]\ndstack: true\nresources:\n  gpu: 24GB\n")
    bad = plain.write("bad.yml", "type: task\ncommand: [x]\n")
    first, second, third = map(
        json.loads, plain.cli("validate", "--json", good, bad, "nosuch.yml", code=1).out.splitlines()
    )
    assert (first["ok"], first["config"]["resources"]["gpu"]) == (
        True,
        {"count": {"min": 1}, "memory": {"min": 24, "max": 24}},
    )
    assert [(each["line"], each["key"]) for each in first["warnings"]] == [(3, "dstack")]
    assert second["errors"] == [
        {"line": 2, "key": "command", "message": "unknown key `command`. Did you mean `commands`?"}
    ]
    assert (third["file"], third["ok"], third["config"]) == ("nosuch.yml", False, None)
    assert plain.cli("validate", "good.yml").out.endswith("good.yml: ok\n")
    assert "Task" in json.loads(plain.cli("schema").out)["definitions"]
    assert "good.yml:3: `dstack` is refused" in plain.cli("apply", "-y", "-f", "good.yml", code=1).err
    assert "Put -lr after --" in plain.cli("apply", "-yd", "-lr", "0.1", code=2).err
    assert "with -f" in plain.cli("apply", "good.yml", code=2).err
    assert not (plain.home / "server.pid").exists()


def test_an_older_file_gets_its_repository_through_init_or_a_flag(moorage):
    moorage.write("train.py", "import sys; print(sys.argv[1:])")
    moorage.write(".dstack.yml", "type: task\ncommands:\n  - python train.py ${{ run.args }}\n")
    assert "names `train.py`, which is on this machine and will not be sent" in moorage.cli("apply", "-y", code=2).err
    assert (
        moorage.cli("apply", "-y", "-P", ".", "--epochs", "3", "--", "-n", "a b").out
        == "['--epochs', '3', '-n', 'a b']\n"
    )
    moorage.cli("init")
    done = moorage.cli("apply", "-y")
    assert (done.out, "warning" in done.err) == ("[]\n", False)
    moorage.cli("init", "--remove")
    moorage.cli("apply", "-y", code=2)


def test_several_documents_run_and_are_followed_in_order(moorage):
    file = moorage.write(
        "two.yml", "type: task\ncommands: [sleep 0.2, echo one, exit 3]\n---\ntype: task\ncommands: [echo two]"
    )
    assert moorage.cli("apply", "-y", "-f", file, code=3).out == "one\ntwo\n"


@pytest.mark.parametrize(
    ("key", "allowing", "excluding"),
    [
        ("backends", ["aws", "local"], ["aws"]),
        ("fleets", ["main/local"], ["other/local"]),
        ("instances", [{"fleet": "local", "instance": 0}], ["local-1"]),
        ("instances", [{"hostname": "localhost"}], [{"hostname": "elsewhere"}]),
        ("spot_policy", "auto", "spot"),
        ("regions", [], ["us-east-1"]),
    ],
)
def test_placement_keys_decide_whether_the_local_host_is_used(moorage, key, allowing, excluding):
    assert moorage.finish("true", **{key: allowing})[0].status == RunStatus.done
    refused, _ = moorage.finish("true", **{key: excluding})
    assert refused.status_message == f"No capacity: `local-0` is ruled out by the run's `{key}`"


def test_the_flags_for_idle_machines_reach_the_spec(moorage):
    def limit(*flags):
        submitted = moorage.cli("apply", "-yd", "--json", "-f", moorage.task("true"), *flags)
        return json.loads(submitted.out)["spec"]["idle_duration"]

    assert limit("--idle-duration", "5m")["duration"] == "300s"
    assert limit("--dont-destroy")["off"]
    both = moorage.cli("apply", "-y", "-f", moorage.task("true"), "--idle-duration", "5m", "--dont-destroy", code=2)
    assert "contradict" in both.err
