"""Tokens, rate limits, and what the stats count."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from moorage.api.accounts.v1.accounts_pb2 import CreateTokenRequest, RevokeTokenRequest
from moorage.api.accounts.v1.accounts_pb2_grpc import AccountServiceStub
from moorage.sdk.connection import Connection
from tests.support.serving import Served, ask
from tests.support.teams import Team
from tests.support.waiting import until

ASLEEP = {"replicas": "0..1", "scaling": {"metric": "rps", "target": 10}}
SLOW = 1 / 60


def accounts(moorage):
    return AccountServiceStub(Connection(moorage.client.profile, print).channel)


def statuses(web, count, path="/", **options):
    return Counter(web.ask(path, **options).status for _ in range(count))


def test_only_a_users_live_token_passes_and_a_revocation_cuts_no_stream(serve, moorage, tmp_path):
    web, stub = serve(), accounts(moorage)
    made = stub.CreateToken(CreateTokenRequest(name="ci"))
    brief = stub.CreateToken(CreateTokenRequest(name="brief", ttl={"seconds": 1}))
    agents = json.loads((moorage.home / "run/agent.json").read_text())["token"]
    assert web.ask(token=made.value).status == 200
    for token in ("", "junk", made.value[:-4] + "AAAA"):
        assert web.ask(token=token).status == 401
    assert web.ask(token=agents).status == 403
    assert web.ask(f"/?access_token={made.value}", token="").status == 401
    assert ask(web.port, f"/proxy/services/main/other/../{web.name}/").status == 401

    with web.events(tmp_path / "gate") as (stream, _):
        stub.RevokeToken(RevokeTokenRequest(id=made.token.id))
        refusal = until(lambda: (reply := web.ask(token=made.value)).status != 200 and reply)
        (tmp_path / "gate").touch()
        assert stream.read().endswith(b"[DONE]\n\n")
    assert (refusal.status, refusal.body) == (401, b"That token has been revoked.\n")
    assert web.ask(token=made.value, headers={"X-Moorage-Token-Id": "other"}).status == 401
    until(lambda: web.ask(token=brief.value).status == 401, "its expiry")
    assert web.ask().status == 200


@pytest.mark.soak
def test_revocations_hold_past_what_one_pattern_takes(plain):
    plain.up()
    stub = accounts(plain)
    with ThreadPoolExecutor(16) as threads:  # so that one update of Envoy serves many
        made = list(threads.map(stub.CreateToken, [CreateTokenRequest(name="ci")] * 501))
        list(threads.map(stub.RevokeToken, (RevokeTokenRequest(id=each.token.id) for each in made[1:])))
    web = Served(plain).apply().ready()
    assert [web.ask(token=each.value).status for each in made[:2]] == [200, 401]
    stub.RevokeToken(RevokeTokenRequest(id=made[0].token.id))
    until(lambda: web.ask(token=made[0].value).status == 401)
    assert {web.ask(token=each.value).body for each in made} == {b"That token has been revoked.\n"}
    assert web.ask().status == 200


def test_a_user_who_is_no_member_any_more_is_refused(moorage, serve):
    web = serve(model="m", probes=[])
    with Team(moorage, "main") as team:
        leaver, boss = team.person("user"), team.person(admin=True)
        tokens = [each.profile.token for each in (leaver, boss)]
        until(lambda: {web.ask(token=token).status for token in tokens} == {200}, "their admission")
        team.root.projects.remove_members(leaver.name)
        team.root.users.update(boss.name, suspended=True)
    until(lambda: {web.ask(token=token).status for token in tokens} == {403}, "the refusal")
    assert ask(web.port, "/proxy/models/main/models", token=tokens[0]).status == 403


def test_a_public_service_gets_its_own_authorization_and_never_a_moorage_token(serve):
    web = serve(auth=False)
    assert web.ask(token="").status == 200
    assert web.ask(token="sk-own").seen["headers"]["authorization"] == "Bearer sk-own"
    assert web.ask(token="", headers={"Authorization": "Basic YTpi"}).seen["headers"]["authorization"] == "Basic YTpi"
    assert "authorization" not in web.ask().seen["headers"]


def test_the_longest_prefix_limits_each_caller_through_every_address(serve, moorage):
    by_key = {"prefix": "/api/", "rps": SLOW, "burst": 1, "key": {"type": "header", "header": "X-Key"}}
    by_token = {"prefix": "/api/me", "rps": SLOW, "key": {"type": "header", "header": "Authorization"}}
    web = serve(
        rate_limits=[{"rps": SLOW, "burst": 2}, by_key, by_token, {"prefix": "/free", "rps": 10_000, "burst": 99}]
    )
    assert statuses(web, 5) == {200: 3, 429: 2}
    assert ask(web.port, host=f"{web.name}.main.localhost", token=moorage.token).status == 429
    assert statuses(web, 4, source="127.0.0.2") == {200: 3, 429: 1}
    assert statuses(web, 5, "/free") == {200: 5}
    for headers in ({"X-Key": "a"}, {"X-Key": "b"}, {}):
        assert statuses(web, 3, "/api/x", headers=headers) == {200: 2, 429: 1}
    assert web.ask("/%61pi/x").status == 429
    assert [web.ask(path, source="127.0.0.3").status for path in ("//api/x", "/api%2Fx")] == [400, 400]
    other = accounts(moorage).CreateToken(CreateTokenRequest(name="other")).value
    assert statuses(web, 2, "/api/me") == statuses(web, 2, "/api/me", token=other) == {200: 1, 429: 1}

    serve()  # another service's routes refill nothing
    assert web.ask().status == 429


def test_a_limit_refills_at_its_rate(serve):
    web = serve(rate_limits=[{"rps": 5}])
    began, passed = time.monotonic(), 0
    while passed < 6:
        passed += web.ask().status == 200
    assert time.monotonic() - began >= 0.9


def test_stats_count_what_reached_a_replica_and_survive_an_update(serve, moorage, tmp_path):
    web = serve(rate_limits=[{"prefix": "/limited", "rps": SLOW}])
    assert statuses(web, 5, "/?pause=0.12") + statuses(web, 2, "/?status=404") == {200: 5, 404: 2}
    assert statuses(web, 4, token="") + statuses(web, 3, "/limited") == {401: 4, 200: 1, 429: 2}
    with web.events(tmp_path / "never"):
        until(lambda: web.traffic.in_flight == 1)
    web.apply(env=["MARK=new"]).ready().ask()
    until(lambda: web.traffic.windows[2].requests >= 10 and not web.traffic.in_flight)
    window = web.traffic.windows[2]
    assert (window.length.seconds, window.requests, window.rps) == (300, 10, 10 / 300)
    assert window.latency.p95 >= 100
    assert window.concurrency > 0
    assert [line.split()[0] for line in moorage.cli("stats", web.name).out.splitlines()[:4]] == [
        "LAST",
        "30s",
        "1m",
        "5m",
    ]
    assert json.loads(moorage.cli("stats", web.name, "--json").out)["windows"][2]["requests"] == "10"


def test_a_refusal_wakes_nothing_and_is_not_counted(serve):
    guarded = serve(**ASLEEP)
    limited = serve(**ASLEEP, rate_limits=[{"prefix": "/a", "rps": SLOW}])
    assert statuses(guarded, 3, token="") == {401: 3}
    assert guarded.ask(headers={"Content-Length": 1 << 30}).status == 413
    assert statuses(limited, 3, "/a") == {200: 1, 429: 2}
    until(lambda: limited.traffic.windows[0].requests)  # so the report that would have had the refusals is in
    assert [each.traffic.windows[0].requests for each in (guarded, limited)] == [0, 1]
    assert (guarded.run.deployment.desired, guarded.phases) == (0, {})
