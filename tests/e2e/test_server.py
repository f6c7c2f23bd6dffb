import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from moorage.config.server import Settings
from moorage.home import is_locked
from moorage.wire.channels import CHANNEL_OPTIONS
from tests.support.installation import Installation
from tests.support.waiting import PATIENCE, free_ports


def running(moorage):
    return {file.stem for file in moorage.home.glob("*.pid") if is_locked(file)}


def test_commands_that_need_a_server_start_exactly_one_and_say_so(plain):
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: plain.cli("ps"), range(3)))
    assert any("Starting Moorage in the background" in done.err for done in results)
    assert running(plain) == {"server", "envoy", "agent"}
    assert "already up" in plain.cli("up", "--detach", MOORAGE_LOG_LEVEL="debug").err
    assert "another `local_blocks`" in plain.cli("up", "--detach", "--local-blocks", 9, code=1).err
    assert plain.cli("token").out.strip() == plain.token
    assert plain.cli("ps", MOORAGE_SERVER=plain.address, MOORAGE_TOKEN="bad", code=1).err.startswith(
        "This server did not"
    )
    plain.cli("down")
    assert not running(plain)
    assert "was not running" in plain.cli("down").err


@pytest.mark.parametrize(("number", "left"), [(signal.SIGINT, set()), (signal.SIGTERM, {"envoy", "agent"})])
def test_in_the_foreground_ctrl_c_stops_everything_and_a_restart_does_not(plain, number, left):
    command = [plain.program, "up", "--local-blocks", "64"]
    with subprocess.Popen(command, env=plain.environment, stderr=subprocess.PIPE, text=True) as server:
        assert any("Moorage is up" in line for line in server.stderr)
        assert plain.pid("server") == server.pid
        assert next(plain.client.instances()).blocks == 64
        server.send_signal(number)
        assert "Traceback" not in server.stderr.read()
    assert (server.returncode, running(plain)) == (0, left)


def test_a_start_that_fails_says_why_and_leaves_nothing_running(plain, tmp_path):
    def refusal(*flags, **variables):
        error = plain.cli("up", "--detach", *flags, code=1, **variables).err
        assert not running(plain)
        return error

    with socket.create_server(("127.0.0.1", plain.port)):
        assert f"Cannot use port {plain.port}: address already in use" in refusal()
    unreachable = refusal("--database", f"postgresql://me:hunter2@/db?host={tmp_path}")
    assert "Cannot use the database" in unreachable
    assert "hunter2" not in unreachable
    assert "--database must be `sqlite`, or a URL" in refusal("--database", "mysql://db")
    assert "--database must be `sqlite`, or a URL" in refusal("--database", "postgresql://host:port/db")
    assert "MOORAGE_LOG_QUOTA has `lots`" in refusal(MOORAGE_LOG_QUOTA="lots")
    assert "Cannot run /no/envoy" in refusal(MOORAGE_ENVOY="/no/envoy")
    config = plain.write("other.yml", "port: 1\nlocal_block: 3\n")
    assert "other.yml:2: unknown key `local_block`. Did you mean `local_blocks`?" in refusal("--config", config)
    plain.up()  # none of those flags was remembered


def test_a_remembered_settings_file_that_is_gone_can_be_forgotten(plain):
    other = plain.write("other.yml", (plain.home / "config.yml").read_text())
    plain.cli("up", "--detach", "--config", other.name)
    plain.cli("down")
    other.unlink()
    assert "`moorage up --config ''` forgets it" in plain.cli("ps", code=1).err
    plain.cli("up", "--detach", "--config", "")


def test_a_home_with_a_long_and_odd_path_works(tmp_path):
    folder = tmp_path / ("a 'long' $path é" * 8)
    folder.mkdir()
    moorage = Installation(folder)
    try:
        assert moorage.up().finish("pip --version >/dev/null && echo fine")[1] == "fine\n"
    finally:
        moorage.close()


def test_a_wrong_encryption_key_is_refused_at_the_start(plain):
    plain.up().cli("down")
    (plain.home / "keys" / "encryption.key").unlink()
    assert "another encryption key" in plain.cli("up", "--detach", code=1).err


def test_settings_that_would_do_harm_or_nothing_are_refused(plain):
    assert "has no keys" in plain.cli("serve", "jobs", "--database", "postgresql:///none", code=1).err
    assert "needs a unit" in plain.cli("up", "--detach", code=1, MOORAGE_KEEP_LOGS="30").err
    assert "is for `moorage serve`" in plain.cli("up", "--detach", code=1, MOORAGE_MUTUAL_TLS="true").err
    settings = Settings(keep_logs="30d")
    assert Settings.model_validate(settings.model_dump(mode="json")) == settings


def test_serve_runs_one_service(plain):
    address = f"127.0.0.1:{free_ports(3)}"
    with (
        subprocess.Popen(
            [plain.program, "serve", "accounts", "--listen", address, "--peer", f"accounts={address}"],
            env=plain.environment,
        ) as service,
        grpc.insecure_channel(address, CHANNEL_OPTIONS) as channel,
    ):
        try:
            statuses = HealthStub(channel).Watch(HealthCheckRequest(), wait_for_ready=True, timeout=PATIENCE)
            assert any(reply.status == HealthCheckResponse.SERVING for reply in statuses)
        finally:
            service.terminate()
    assert service.returncode == 0
    assert [file.name for file in (plain.home / "db").glob("*.db")] == ["accounts.db"]
