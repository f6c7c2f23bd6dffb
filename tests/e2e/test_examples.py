"""The files in examples/, applied as they are. The others are in test_batch.py and hosts/test_nodes.py."""

import json
import pickletools
import re
import socket
from contextlib import suppress

import pytest
from websockets.sync.client import connect

from tests.support.examples import EXAMPLES, ROOT, WHEELS, installing_from
from tests.support.installation import read_until
from tests.support.serving import ask
from tests.support.sharing import on_sqlite_only
from tests.support.waiting import PATIENCE, is_open, until

OFFLINE = installing_from(WHEELS)
JUPYTER_PORT = 8888


@pytest.fixture
def moorage(moorage):
    """Other tests share the server, and expect no volumes."""
    yield moorage
    moorage.clear()
    for name in {"primes", "notebooks"} & {volume.name for volume in moorage.client.volumes}:
        until(lambda name=name: not moorage.client.volumes.get(name).uses, "the end of its use")
        moorage.client.volumes.delete(name)


def ask_service(moorage, name, path):
    run = moorage.client.services.wait_ready(name, timeout=PATIENCE * 2)
    assert run.deployment.settled, run.status_message + moorage.output(run)
    return ask(moorage.port + 1, f"/proxy/services/main/{name}{path}", token=moorage.token)


def is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def execute(token, code):
    """Runs a cell in a new kernel, and returns what it printed."""
    kernel = json.loads(ask(JUPYTER_PORT, f"/api/kernels?token={token}", body=b"{}").body)
    header = {"msg_id": "1", "msg_type": "execute_request", "session": "test", "version": "5.3"}
    request = {"header": header, "parent_header": {}, "metadata": {}, "content": {"code": code, "silent": False}}
    url = f"ws://127.0.0.1:{JUPYTER_PORT}/api/kernels/{kernel['id']}/channels?token={token}"
    with connect(url, open_timeout=PATIENCE, proxy=None) as channels:
        channels.send(json.dumps({**request, "channel": "shell"}))
        while (message := json.loads(channels.recv(PATIENCE)))["msg_type"] not in ("stream", "error"):
            pass
    return message["content"].get("text", message["content"])


def test_every_example_is_applied_by_a_test():
    sources = "".join(file.read_text() for file in (ROOT / "tests").rglob("test_*.py"))
    applied = set(re.findall(r'"apply", "-yd?", "-f", EXAMPLES / "([\w-]+)"', sources))
    files = [file for file in EXAMPLES.glob("*/*") if file.suffix in (".yml", ".yaml")]
    assert {file.parent.name for file in files} == applied


def test_every_example_is_in_the_table():
    listed = re.findall(r"\[([\w-]+)]\(\1\)", (EXAMPLES / "README.md").read_text())
    assert set(listed) == {folder.name for folder in EXAMPLES.glob("[!.]*") if folder.is_dir()}


@on_sqlite_only
def test_train_lowers_its_loss(moorage):
    output = moorage.cli("apply", "-y", "-f", EXAMPLES / "train", "-e", "EPOCHS=8").out
    first, _, last = map(float, re.findall(r"loss (\S+)", output))
    assert last < first


@pytest.mark.example_wheels
@on_sqlite_only
def test_pip_install_trains_a_model_that_can_be_fetched(moorage):
    output = moorage.cli("apply", "-y", "-f", EXAMPLES / "pip-install", *OFFLINE).out
    assert float(re.search(r"Read ([\d.]+)% of 450 unseen digits", output)[1]) > 95
    moorage.cli("cp", "digits:model.pickle")
    assert "SVC" in [argument for _, argument, _ in pickletools.genops((moorage.work / "model.pickle").read_bytes())]


@on_sqlite_only
def test_sweep_trains_once_for_each_combination(moorage):
    output = moorage.cli("apply", "-y", "-f", EXAMPLES / "sweep", "-e", "EPOCHS=1").out
    losses = dict(re.findall(r"\[(\d)] epoch   1  loss (\S+)", output))
    assert (sorted(losses), len(set(losses.values()))) == (list("012345"), 6)


@on_sqlite_only
def test_volume_gives_the_second_run_what_the_first_wrote(moorage):
    outputs = [moorage.cli("apply", "-y", "-f", EXAMPLES / "volume").out for _ in range(2)]
    assert outputs == ["Read 0 primes\nWrote 1000, up to 7919\n", "Read 1000 primes\nWrote 2000, up to 17389\n"]


@on_sqlite_only
def test_serve_answers_with_its_page(moorage):
    moorage.cli("apply", "-yd", "-f", EXAMPLES / "serve")
    assert ask_service(moorage, "hello", "/").body == b"<h1>Hello from a replica</h1>\n"


@pytest.mark.example_wheels
@on_sqlite_only
def test_api_passes_its_probe_and_forecasts(moorage):
    moorage.cli("apply", "-yd", "-f", EXAMPLES / "api", *OFFLINE)
    assert ask_service(moorage, "trend", "/forecast?y=1&y=3&y=5").seen == {"slope": 2, "next": 7}
    assert ask_service(moorage, "trend", "/forecast?y=1").status == 422
    moorage.await_output(moorage.client.get("trend"), '"GET /health HTTP/1.1" 200')


@pytest.mark.example_wheels
@on_sqlite_only
def test_notebook_runs_a_cell_and_keeps_its_files(moorage):
    if not is_free(JUPYTER_PORT):
        pytest.skip(f"another program has port {JUPYTER_PORT}")
    with moorage.background(moorage.program, "apply", "-y", "-f", EXAMPLES / "notebook", *OFFLINE) as attached:
        token = read_until(attached, rf"http://127.0.0.1:{JUPYTER_PORT}/lab\?token=(\w+)")[1]
        until(lambda: is_open(JUPYTER_PORT), "Jupyter's listening")  # it may print the link first
        assert ask(JUPYTER_PORT, "/api/kernels").status == 403
        assert execute(token, "open('kept', 'w').close(); print(6 * 7, end='')") == "42"
    assert any(moorage.home.glob("hosts/*-volumes/*/kept"))


@pytest.mark.example_wheels
@on_sqlite_only
def test_dev_environment_has_its_file_and_its_tool(moorage):
    moorage.cli("apply", "-yd", "-f", EXAMPLES / "dev-environment", *OFFLINE)
    moorage.await_output(moorage.client.get("desk"), "+ ipython==")
    assert "epoch   1" in moorage.cli("exec", "desk", "--", "env", "EPOCHS=1", "ipython", "train.py").out


@on_sqlite_only
def test_schedule_reports_when_its_minute_comes(moorage):
    moorage.cli("apply", "-yd", "-f", EXAMPLES / "schedule")
    with moorage.background(moorage.program, "logs", "-f", "disk-report") as following:
        read_until(following, r"\d\d:\d\d:\d\d UTC")
        read_until(following, r"Filesystem +Size")
    until(lambda: moorage.status(moorage.client.get("disk-report")) == "pending", "its wait for the next time")
    assert "failed" not in moorage.cli("get", "disk-report").out
