import json
import struct
import subprocess
import urllib.error
import urllib.request

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from moorage import Client
from moorage.api.accounts.v1.accounts_pb2 import CreateTokenRequest, RevokeTokenRequest
from moorage.api.accounts.v1.accounts_pb2_grpc import AccountServiceStub
from moorage.api.accounts.v1.users_pb2 import User
from moorage.api.instances.v1.agent_pb2 import JoinFleetRequest
from moorage.api.instances.v1.agent_pb2_grpc import InstanceAgentServiceStub
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.errors import Unauthenticated
from moorage.wire.channels import CHANNEL_OPTIONS, with_token
from moorage.wire.contracts import all_services, public_services
from tests.support.needs import program
from tests.support.serving import download_slowly
from tests.support.waiting import until

PUBLIC = {f"/{service.full_name}/{method.name}": method for service in public_services() for method in service.methods}
INTERNAL = {f"/{service.full_name}/{method.name}" for service in all_services() for method in service.methods} - set(
    PUBLIC
)
NEEDING_A_TOKEN = {path: method for path, method in PUBLIC.items() if method.name not in ("JoinFleet", "RedeemTicket")}
REFLECTION = [f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo" for version in ("v1", "v1alpha")]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture
def channel(moorage):
    with grpc.insecure_channel(moorage.address, CHANNEL_OPTIONS) as opened:
        yield opened


def code_of(channel, path, token):
    call = channel.stream_stream(path)(iter([b""]), metadata=[("authorization", f"Bearer {token}")] if token else [])
    with pytest.raises(grpc.RpcError) as refusal:
        next(call)
    return refusal.value.code().name


def http(moorage, path, body=None, token=True, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    if token:
        headers["authorization"] = f"Bearer {moorage.token}"
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    try:
        with DIRECT.open(urllib.request.Request(f"http://{moorage.address}{path}", data, headers)) as reply:
            return reply.status, reply.read()
    except urllib.error.HTTPError as refusal:
        with refusal:
            return refusal.code, refusal.read()


def test_every_rpc_but_health_and_joining_is_refused_without_a_good_token(moorage, channel):
    header, claims, signature = moorage.token.split(".")
    forged = f"{header}.{claims}.{signature[::-1]}"
    unsigned = f"eyJhbGciOiJub25lIn0.{claims}."
    assert len(PUBLIC) > 20
    for token in (None, "nonsense", forged, unsigned):
        assert {code_of(channel, path, token) for path in (*NEEDING_A_TOKEN, *REFLECTION)} == {"UNAUTHENTICATED"}
    assert HealthStub(channel).Check(HealthCheckRequest()).status == HealthCheckResponse.SERVING


def test_joining_is_refused_without_an_invitation(channel):
    with pytest.raises(grpc.RpcError, match="not this server's"):
        InstanceAgentServiceStub(channel).JoinFleet(JoinFleetRequest(secret=b"made up", hostname="a"))


def test_no_internal_rpc_is_reachable_even_with_the_service_credential(moorage, channel):
    assert len(INTERNAL) > 8
    key = (moorage.home / "keys" / "service.key").read_text()
    for token in (None, moorage.token, key):
        assert {code_of(channel, path, token) for path in INTERNAL} == {"UNIMPLEMENTED"}
    for path in INTERNAL:
        for disguise in (path, f"/{path}", f"{next(iter(PUBLIC))}/../..{path}"):
            for kind in ("application/json", "application/grpc-web+proto"):
                status, body = http(
                    moorage, disguise, b"", token=False, content_type=kind, authorization=f"Bearer {key}"
                )
                assert status == 404 or not body


def test_a_token_stops_working_when_it_is_revoked_or_expires(moorage, channel):
    accounts = AccountServiceStub(with_token(channel, moorage.token))
    revoked = accounts.CreateToken(CreateTokenRequest(name="laptop"))
    expiring = accounts.CreateToken(CreateTokenRequest(name="brief", ttl={"seconds": 1}))

    def refusal(token):
        with Client(moorage.address, token.value) as client:
            try:
                assert list(client.instances())
            except Unauthenticated as error:
                return error.reason

    assert refusal(revoked) is None
    accounts.RevokeToken(RevokeTokenRequest(id=revoked.token.id))
    assert until(lambda: refusal(revoked)) == "TOKEN_REVOKED"
    assert until(lambda: refusal(expiring)) == "TOKEN_EXPIRED"


@pytest.mark.grpcurl
def test_grpcurl_lists_the_services_and_submits_a_run(moorage):
    def grpcurl(*arguments):
        return subprocess.check_output(
            [program("grpcurl"), "-plaintext", "-H", f"authorization: Bearer {moorage.token}", *arguments], text=True
        )

    listed = {name for name in grpcurl(moorage.address, "list").split() if not name.startswith("grpc.")}
    assert listed == {service.full_name for service in public_services()}
    request = json.dumps({"project": "main", "spec": {"commands": ["echo by grpcurl"]}})
    run = json.loads(grpcurl("-d", request, moorage.address, "moorage.api.jobs.v1.RunService/ApplyRun"))
    assert b"".join(moorage.client.logs(run["name"], follow=True)) == b"by grpcurl\n"


@pytest.mark.curl
def test_curl_submits_a_run_and_watches_it(moorage):
    def curl(path, *arguments):
        url = f"http://{moorage.address}/v1/projects/main/{path}"
        return subprocess.check_output(
            [program("curl"), "-sSf", "--noproxy", "*", "-H", f"authorization: Bearer {moorage.token}", url, *arguments]
        )

    spec = {"name": "by-curl", "commands": ['echo "{\\"$A\\": 1}"'], "env": {"A": "x"}, "maxDuration": "60s"}
    assert json.loads(curl("runs", "-d", json.dumps({"spec": spec})))["name"] == "by-curl"
    assert json.loads(curl("runs/by-curl:watch").splitlines()[-1])["status"] == "done"
    assert json.loads(curl("runs/by-curl/logs").splitlines()[1])["chunk"]["data"] == "eyJ4IjogMX0K"


def test_json_errors_say_what_is_wrong(moorage):
    runs = "/v1/projects/main/runs"
    status, body = http(moorage, runs, {"spec": {"commands": ["true"], "priority": 101}})
    assert (status, json.loads(body)["details"][1]["field_violations"][0]["field"]) == (400, "spec.priority")
    status, body = http(moorage, runs, {"spec": {"env": {"a": "}"}, "files": [{"path": "a"}, {"pth": "b"}]}})
    assert (status, json.loads(body)["message"]) == (400, "moorage.api.jobs.v1.FileMapping has no field `pth`.")
    assert http(moorage, runs, {"spec": {"commands": ["true"]}, "requestid": "x"})[0] == 400
    assert http(moorage, runs, b'{"spec": ')[0] == 400
    assert http(moorage, runs + "?activeonly=true")[0] == 400
    assert http(moorage, runs + "/nosuch")[0] == 404
    assert http(moorage, runs, token=False)[0] == 401
    assert http(moorage, "/v1/health", token=False) == (200, b'{"status":"SERVING"}')


def test_grpc_web(moorage):
    path = "/moorage.api.accounts.v1.AccountService/GetCurrentUser"
    _, body = http(moorage, path, bytes(5), content_type="application/grpc-web+proto")
    (size,) = struct.unpack(">xI", body[:5])
    assert User.FromString(body[5 : 5 + size]).name == "admin"
    assert b"grpc-status:0" in body[5 + size :]


def test_a_quiet_stream_outlasts_envoys_default_timeout(plain):
    run = plain.up().submit("sleep 16")
    _, body = http(plain, f"/v1/projects/main/runs/{run.name}:watch")
    assert json.loads(body.splitlines()[-1])["status"] == RunStatus.Enum.Name(RunStatus.done)


def test_a_slow_caller_that_sends_connection_close_gets_all_of_a_long_log(moorage):
    size = 5_000_000
    run = moorage.wait(moorage.submit(f"head -c {size} /dev/zero"))
    path = f"/v1/projects/main/runs/{run.name}/logs?offset="
    offsets = range(0, size // 2, 400_000)  # so that the end of some reply waits in Envoy's buffer
    headers = {"Authorization": f"Bearer {moorage.token}", "Connection": "close"}
    for offset, arrived in zip(offsets, download_slowly(moorage.port, path, offsets, headers, pause=3), strict=True):
        assert arrived > (size - offset) * 4 / 3  # in base64
