"""Every public RPC against every kind of caller, and what becomes of open streams."""

import json
import threading
from datetime import timedelta

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

from moorage.api.instances.v1.spec_pb2 import FleetSpec
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage.api.proxy.v1.gateways_pb2 import GatewaySpec
from moorage.errors import InvalidArgument, NotFound, PermissionDenied, Unauthenticated, Unavailable
from moorage.sdk.tunnels import SSH
from moorage.wire.channels import CHANNEL_OPTIONS
from moorage.wire.contracts import public_services
from tests.support.serving import Served
from tests.support.teams import Team
from tests.support.waiting import PATIENCE, until

RANKS = ["stranger", "of another project", "service account", "user", "manager", "admin", "global admin"]
WITHOUT_A_GOOD_TOKEN = ["no token", "revoked", "suspended", "deleted"]


def from_rank(least):
    return set(RANKS[RANKS.index(least) :])


TABLE = [
    ({*RANKS, *WITHOUT_A_GOOD_TOKEN, "agent"}, "JoinFleet RedeemTicket"),
    (
        from_rank("stranger"),
        """GetServer GetCurrentUser CreateToken ListTokens RevokeToken CreateTicket SignOut
        ListProjects CreateProject JoinProject""",
    ),
    (
        from_rank("service account"),
        """GetProject LeaveProject ListProjectMembers ListSecrets GetSecret
        PlanRun ApplyRun GetRun ListRuns WatchRun ExplainRun StopRun UpdateRun RollBackRun DeleteRun
        ListQueue ApplyPipeline ChangeRun HoldRun ReleaseRun RequeueRun ListMembers RerunSweep
        GetUpload CreateUpload ReadLogs OpenTunnel GetTraffic GetJobMetrics WatchJobMetrics ScrapeProject
        ListInstances GetInstance DeleteInstance DrainInstance TrustHostKey SweepMachines
        PlanFleet ApplyFleet GetFleet ListFleets DeleteFleet CreateInvitation
        PlanVolume ApplyVolume GetVolume ListVolumes DeleteVolume SweepVolumes
        ListBackends ListOffers ListGpus GetGateway ListGateways
        GetCostReport ListEvents WatchEvents ListLimits""",
    ),
    (from_rank("manager"), "AddMembers RemoveMembers"),
    (
        from_rank("admin"),
        """UpdateProject CreateServiceAccount SetSecret DeleteSecret SetBackend DeleteBackend
        PlanGateway ApplyGateway DeleteGateway InviteEnvoy EvictEnvoy SetLimit DeleteLimit
        ListWebhooks SetWebhook TestWebhook DeleteWebhook""",
    ),
    (from_rank("global admin"), "ListUsers CreateUser UpdateUser DeleteUser RotateSigningKey Scrape"),
    (from_rank("global admin"), "ListStrangers LetStrangerGo"),
    (
        {"agent"},
        """Heartbeat DownloadBundle WatchAssignments ReportAttempts ReadSecrets DownloadUpload AppendLog PushSamples
        WatchDials AnswerDial WatchDeletions ReportDeletion AnswerRollCall""",
    ),
    (set(), "CheckEnvoy Check DeltaAggregatedResources StreamLoadStats StreamMetrics"),
]
ALLOWED = {name: callers for callers, names in TABLE for name in names.split()}
METHODS = [method for service in public_services() for method in service.methods]


def harmless_request(method, project):
    """One that gets past the checks of who may, and then changes nothing."""
    fields = method.input_type.fields_by_name
    if not ALLOWED[method.name] & set(RANKS) or method.name in ("JoinFleet", "RedeemTicket"):
        return b"\xff"
    values = {"project": project, "request_id": "too long" * 20, "dry_run": True}
    request = GetMessageClass(method.input_type)(**{name: value for name, value in values.items() if name in fields})
    return request.SerializeToString()


def outcome(channel, method, request, token):
    path = f"/{method.containing_service.full_name}/{method.name}"
    metadata = [("authorization", f"Bearer {token}")] if token else []
    call = channel.unary_stream(path)(request, metadata=metadata, timeout=PATIENCE)
    try:
        next(call, None)
    except grpc.RpcError as refusal:
        code = refusal.code().name
        return "allowed" if code in ("INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION") else code
    finally:
        call.cancel()
    return "allowed"


def test_every_rpc_answers_every_caller_as_the_table_says(moorage, team):
    clients = {role: team.person(role) for role in ("user", "manager", "admin")}
    clients |= {name: team.person("admin", admin=True) for name in WITHOUT_A_GOOD_TOKEN[1:]}
    clients["service account"] = team.signed_in(team.root.projects.create_service_account("ci").user)
    clients["global admin"], clients["stranger"] = team.person(admin=True), team.person()
    clients["of another project"] = team.enter_context(Team(moorage)).person("admin")
    team.root.accounts.revoke_token(clients["revoked"].token_id)
    team.root.users.update(clients["suspended"].name, suspended=True)
    team.root.users.delete(clients["deleted"].name)
    tokens = {name: client.profile.token for name, client in clients.items()}
    tokens |= {"no token": "", "agent": json.loads((moorage.home / "run/agent.json").read_text())["token"]}

    def wrong_outcomes():
        found = {}
        for method in METHODS:
            request = harmless_request(method, team.project)
            for caller, token in tokens.items():
                refusal = "UNAUTHENTICATED" if caller in WITHOUT_A_GOOD_TOKEN else "PERMISSION_DENIED"
                expected = "allowed" if caller in ALLOWED[method.name] else refusal
                if (actual := outcome(channel, method, request, token)) != expected:
                    found[method.name, caller] = actual
        return found

    assert sorted(method.name for method in METHODS) == sorted(name for _, names in TABLE for name in names.split())
    with grpc.insecure_channel(moorage.address, CHANNEL_OPTIONS) as channel:
        # Each service hears of the deletion by itself, a moment later. It is the last change, so the rest came too.
        for method in {
            each.containing_service: each for each in METHODS if not ALLOWED[each.name] > set(RANKS)
        }.values():
            until(lambda method=method: outcome(channel, method, b"\xff", tokens["deleted"]) == "UNAUTHENTICATED")
        assert wrong_outcomes() == {}


@pytest.mark.parametrize(
    ("take_away", "error", "words"),
    [
        (lambda team, user: team.root.accounts.revoke_token(user.token_id), Unauthenticated, "revoked"),
        (lambda team, user: team.root.users.update(user.name, suspended=True), Unauthenticated, "suspended"),
        (lambda team, user: team.root.users.delete(user.name), Unauthenticated, "does not exist"),
        (lambda team, user: team.root.projects.remove_members(user.name), PermissionDenied, "not a member"),
    ],
    ids=["revoked", "suspended", "deleted", "removed"],
)
def test_open_streams_end_with_the_right_to_them(moorage, main_team, take_away, error, words):
    run, user = moorage.submit("echo started", "sleep 1000"), main_team.person("user")
    logs, samples = user.logs(run.id, follow=True), user.metrics.watch(run.id)
    others = main_team.root.logs(run.id, follow=True)
    assert next(logs) == next(others) == b"started\n"
    next(samples)

    take_away(main_team, user)

    for stream in (logs, samples):
        with pytest.raises(error, match=words):
            list(stream)
    main_team.root.stop(run.id, abort=True)
    assert list(others) == []


def test_a_stream_ends_when_its_token_expires(moorage, main_team):
    run, name = moorage.submit("sleep 1000"), main_team.person("user").name
    with pytest.raises(Unauthenticated, match="expired"):
        main_team.signed_in(name, ttl=timedelta(seconds=2)).wait(run.id, timeout=PATIENCE)


def test_a_tunnel_into_anothers_run_ends_with_the_rank_that_opened_it(moorage, main_team):
    run, boss = moorage.submit("echo started", "sleep 1000"), main_team.person("user", admin=True)
    moorage.await_output(run, "started")
    done = threading.Event()
    main_team.callback(done.set)
    tunnel = iter(boss.tunnel(run.id, SSH, iter(done.wait, True)))
    assert next(tunnel).startswith(b"SSH-")

    main_team.root.users.update(boss.name, admin=False)

    with pytest.raises(Unavailable, match="rights have changed"):
        list(tunnel)


def test_an_id_from_another_project_finds_nothing(moorage, team):
    run, _ = moorage.finish("true")
    (host,), (fleet,), owner = moorage.client.instances(), moorage.client.fleets, team.person("admin")
    for reach in (
        lambda: owner.get(run.id),
        lambda: owner.explain(run.id),
        lambda: owner.stop(run.id),
        lambda: owner.delete(run.id),
        lambda: owner.queue.hold(run.id),
        lambda: list(owner.logs(run.id)),
        lambda: owner.metrics.get(run.id),
        lambda: owner.fetch(run.id, ".", moorage.work / "copy"),
        lambda: owner.fleets.host(host.id),
        lambda: owner.fleets.get(fleet.id),
        lambda: owner.fleets.delete(fleet.id),
    ):
        with pytest.raises(NotFound):
            reach()
    assert not list(owner.runs()) + list(owner.instances())
    assert {event.project for event in owner.ledger.events()} <= {team.project}
    with pytest.raises(InvalidArgument, match="only that project's gateways"):
        owner.apply(moorage.task("true", type="service", port=8000, gateway="main/edge"))
    for client in (owner, team.root):
        assert client.wait(client.apply(moorage.task("true", fleets=["main/local"])).id).status == RunStatus.failed


def test_only_global_admins_run_on_the_servers_own_machine(moorage, main_team):
    owner = main_team.person("admin")
    run = owner.wait(owner.apply(moorage.task("true")).id)
    assert (run.status, run.user) == (RunStatus.failed, owner.name)
    assert "admin" in run.status_message
    assert [each.id for each in main_team.root.runs(user=owner.name, statuses=[RunStatus.failed])] == [run.id]


def test_a_run_is_steered_by_its_user_and_the_projects_admins(moorage, main_team):
    author, colleague, owner = (main_team.person(role) for role in ("user", "manager", "admin"))
    run = author.apply(moorage.task("true", schedule={"cron": "0 0 1 1 *"}))

    with pytest.raises(PermissionDenied, match=author.name):
        colleague.queue.hold(run.id)
    owner.queue.hold(run.id)
    with pytest.raises(PermissionDenied):
        author.queue.release(run.id)
    owner.queue.release(run.id)
    assert author.queue.change(run.id, priority=7).spec.priority == 7


@pytest.mark.parametrize(
    ("kind", "credentials"),
    [
        ("aws", {"from_environment": True}),
        ("kubernetes", {"kubeconfig": "users: []"}),
        ("gcp", {"service_account": {"text": '{"token_uri": "http://127.0.0.1:9/"}'}}),
    ],
)
def test_a_projects_admin_cannot_borrow_what_the_server_can_reach(team, kind, credentials):
    with pytest.raises(PermissionDenied, match="global admin"):
        team.person("admin").backends.set(BackendSpec(type=kind, credentials=credentials))


def test_the_settings_narrow_and_widen_the_roles(plain):
    rules = {"allow_non_admins_create_projects": False, "allow_non_admins_manage_ssh_fleets": False}
    plain.configure(default_permissions={**rules, "allow_managers_manage_secrets": True}, projects=[{"name": "lab"}])
    with Team(plain.up(), "lab") as team:
        manager, owner = team.person("manager"), team.person("admin")
        owner.fleets.apply(FleetSpec(name="own", blocks=1))

        assert manager.secrets.set("key", "value").updated_by == manager.name
        for forbidden in (
            lambda: owner.projects.create("more"),
            lambda: manager.fleets.apply(FleetSpec(name="other", blocks=1)),
            lambda: manager.fleets.invite("own"),
            lambda: manager.fleets.delete("own"),
        ):
            with pytest.raises(PermissionDenied, match="on this server"):
                forbidden()


def test_a_projects_admin_cannot_take_a_part_of_anothers_domain(moorage, team):
    owner, domain = team.person("admin"), f"{team.project}.example.com"
    moorage.client.gateways.apply(GatewaySpec(name="first", domain=domain))
    team.callback(moorage.client.gateways.delete, "first")
    for claimed in (f"inner.{domain}", "example.com"):
        with pytest.raises(PermissionDenied, match="overlaps"):
            owner.gateways.apply(GatewaySpec(domain=claimed))


def test_a_rollback_gives_nobody_anothers_version_or_rank(moorage, main_team):
    member, web = main_team.person("user"), Served(moorage).apply().ready()
    theirs = member.apply(moorage.task("sleep 1000", type="service", name=web.name, port=8000, retry=True))

    def newest_replica(version):
        replicas = moorage.client.get(theirs.id).deployment.replicas
        return next((moorage.client.get(each.id) for each in replicas if each.version == version), None)

    moorage.client.services.roll_back(web.name, version=1)
    moorage.client.services.roll_back(web.name, version=2)

    assert until(lambda: newest_replica(4)).user == member.name
