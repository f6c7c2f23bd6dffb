import json

from moorage.api.jobs.v1.states_pb2 import RunStatus
from tests.support.installation import attempt_of, read_until
from tests.support.serving import APP, Load, Served
from tests.support.waiting import free_port, until

EAGER = {"metric": "rps", "target": 1000, "window": 30, "scale_up_delay": 0, "scale_down_delay": 0}


def test_a_rollout_and_scaling_from_one_to_three_to_zero_and_back_fail_no_request(own):
    own.configure(local_blocks=4)
    web = Served(own.up(), env=["MARK=a"]).apply().ready()
    with Load(web) as load:
        load.await_more()
        web.apply(replicas=3).await_serving(3)
        until(lambda: len(load.answers) == 3, "requests on all three")
        most = 0
        for run in own.client.watch(web.apply(env=["MARK=b"]).name):
            most = max(most, len({job.replica_num for job in run.jobs}))
            if run.deployment.settled:
                break
        assert (most, list(web.phases)) == (4, [3, 4, 5])
        load.await_more()
        web.apply(replicas=1).await_serving(1)
        load.await_more()
        web.apply(replicas=0)
        until(lambda: web.traffic.waiting == len(Load.PATHS) and not web.phases, "every caller waiting")
        web.apply(replicas="0..1", scaling=EAGER).await_serving(1)
        load.await_more()
    assert (load.failures, web.phases) == ([], {6: "serving"})
    assert {mark for mark, _ in load.answers} == {"a", "b"}


def test_it_follows_its_load_from_zero_to_three_and_back_and_wakes_again(plain):
    plain.configure(local_blocks=4)
    web = Served(plain.up(), replicas="0..3", scaling={**EAGER, "target": 1}).apply().ready()
    with Load(web) as load:
        web.await_serving(3)
        load.await_more()
    until(lambda: web.run.status == RunStatus.pending, "zero replicas")
    assert web.run.status_message == "Scaled to zero. The next request starts a replica"
    assert (load.failures, web.ask().seen["replica"]) == ([], "3")


def test_a_killed_control_plane_fails_no_request_and_a_killed_envoy_gets_its_routes_back(own):
    web = Served(own.up(), replicas=2).apply().ready()
    with Load(web) as load:
        for process in ("agent", *(("proxy", "jobs", "accounts") if "--split" in own.flags else ()), "server"):
            load.await_more()
            own.kill(process)
        load.await_more(200)
        own.up()
        until(lambda: web.traffic.routed)
        web.apply(env=["MARK=after"]).ready()
        load.await_more()
    assert (load.failures, list(web.phases)) == ([], [2, 3])

    own.kill("envoy")

    def answer():
        try:
            return web.ask()
        except OSError:
            return None

    assert until(answer, "a new Envoy").seen["mark"] == "after"


def test_a_replica_is_stopped_only_after_its_last_request_or_at_the_deadline(serve, tmp_path):
    web = serve()
    with web.events(tmp_path / "gate") as (stream, _):
        web.apply(env=["MARK=b"])
        until(lambda: web.phases == {0: "draining", 1: "serving"})
        assert {web.ask("/?pause=0.2").seen["mark"] for _ in range(10)} == {"b"}
        assert web.phases == {0: "draining", 1: "serving"}
        client = web.moorage.client
        assert client.metrics.get(web.name).attempt_id == attempt_of(client.services.replica(web.name, 1)).id
        (tmp_path / "gate").touch()
        assert stream.read().endswith(b"[DONE]\n\n")
    web.ready()

    with web.events(tmp_path / "never"):
        replicas = web.apply(env=["MARK=c"], drain_timeout=1).ready().run.deployment.replicas
    assert [each.message for each in replicas] == [
        "Replaced by version 2",
        "Replaced by version 3. Its `drain_timeout` passed first",
        "Serving",
    ]


def test_apply_shows_the_difference_and_says_whether_replicas_stay(serve, moorage):
    web = serve(env=["MARK=a"])
    assert "has not changed, and stays at version 1" in moorage.cli("apply", "-d", "-f", web.file()).err

    said = moorage.cli("apply", "-d", "-y", "-f", web.file(auth=False, replicas=2)).err
    assert ["public", "true"] in [line.split() for line in said.splitlines()]
    assert "Its replicas stay as they are" in said
    assert [(each.number, each.version) for each in web.ready().run.deployment.replicas] == [(0, 2), (1, 2)]

    file = web.file(env=["MARK=b", "KEY"])
    assert "Nothing was done" in moorage.cli("apply", "-d", "-f", file, code=1, KEY="hush").err
    done = moorage.cli("apply", "-d", "-y", "--json", "-f", file, KEY="hush")
    assert ["env.MARK", "a", "b"] in [line.split() for line in done.err.splitlines()]
    assert "replaced one by one" in done.err
    assert "hush" not in done.err + done.out
    assert json.loads(done.out)["deployment"]["version"] == 3
    moorage.cli("wait", "--ready", web.name)
    assert list(web.phases) == [2, 3]


def test_a_version_that_never_gets_ready_leaves_the_old_one_serving_and_rollback_skips_it(serve, moorage):
    web = serve(env=["MARK=a"])
    good = web.keys["commands"]
    assert "has no earlier version" in moorage.cli("rollback", "-y", web.name, code=1).err
    with Load(web) as load:
        web.apply(commands=["exit 7"])
        said = moorage.cli("wait", "--ready", web.name, code=1).err
        assert "Version 2 does not get ready, so version 1 goes on serving" in said
        assert "Exited with code 7" in said

        web.apply(commands=good, probes=[{"type": "http", "url": "/?status=503"}], ready_timeout=2)
        web.await_message("Its probe 1 was answered with 503")
        web.await_message("Version 3 does not get ready")

        web.apply(probes=None, ready_timeout=None, env=["MARK=d"]).ready()
        assert "returned to version 1, as version 5" in moorage.cli("rollback", "-y", web.name).err
        assert web.ask().seen["mark"] == "a"
        moorage.cli("rollback", "-y", "--to", 4, web.name)
        assert web.ask().seen["mark"] == "d"
    assert load.failures == []
    assert "earlier versions 1 to 5" in moorage.cli("rollback", "-y", "--to", 9, web.name, code=1).err


def test_one_broken_group_stalls_its_version_and_rollback_skips_that_and_its_heirs(serve, moorage):
    def groups(second):
        return [{"replicas": 1, "commands": [command]} for command in (f"exec python {APP.name}", second)]

    web = serve(commands=None, groups=groups(f"exec python {APP.name}"))
    web.apply(groups=groups("exit 1"))
    assert "Version 2 does not get ready" in moorage.cli("wait", "--ready", web.name, code=1).err
    web.apply(auth=False).apply(groups=groups("exit 2"))
    assert "returned to version 1" in moorage.cli("rollback", "-y", web.name).err


def test_without_room_to_surge_it_waits_until_max_unavailable_lets_it_replace_in_place(serve):
    web = serve(replicas=4)
    with Load(web) as load:
        message = web.apply(env=["MARK=b"]).await_message("Waiting for a host")
        assert "With `max_unavailable: 1`" in message
        assert list(web.phases.values()) == [*["serving"] * 4, "queued"]
        for run in web.moorage.client.watch(web.apply(max_unavailable=1).name):
            assert sum(replica.message == "Serving" for replica in run.deployment.replicas) >= 3
            if run.deployment.settled:
                break
    assert (load.failures, list(web.phases)) == ([], [4, 5, 6, 7])


def test_nothing_is_given_up_for_a_version_that_no_host_could_hold(serve):
    web = serve(max_unavailable=1)
    web.apply(resources={"gpu": "H100:8"}).await_message("No capacity: `local-0` has no GPU")
    assert web.ask("/?pause=3").status == 200
    assert web.phases == {0: "serving", 1: "queued"}


def test_a_single_replica_on_a_fixed_port_is_replaced_in_place_while_requests_wait(serve):
    port = free_port()
    web = serve(port=port, commands=[f"exec python {APP.name} {port}"], max_unavailable=1)
    with Load(web) as load:
        load.await_more()
        web.apply(env=["MARK=b"]).ready()
        load.await_more()
    assert load.failures == []
    assert [(each.number, each.port) for each in web.run.deployment.replicas] == [(0, port), (1, port)]


def test_groups_scale_apart_and_only_a_changed_one_rolls(serve):
    def groups(mark):
        command = f"exec python {APP.name}"
        scaling = {**EAGER, "target": 0.1}
        return [
            {"name": "steady", "replicas": 1, "commands": [f"MARK={mark} {command}"]},
            {"name": "burst", "replicas": "0..2", "scaling": scaling, "commands": [f"MARK=burst {command}"]},
        ]

    web = serve(commands=None, groups=groups("a"))
    assert web.phases == {0: "serving"}
    with Load(web) as load:
        web.await_serving(3)
        replicas = web.apply(groups=groups("b")).ready().run.deployment.replicas
    assert [(each.group, each.version) for each in replicas] == [
        ("steady", 1),
        ("burst", 2),
        ("burst", 2),
        ("steady", 2),
    ]
    assert load.failures == []


def test_an_attached_apply_prints_addresses_and_output_until_the_service_is_stopped(moorage):
    web = Served(moorage, replicas=2)
    with moorage.background(moorage.program, "apply", "-y", "-f", web.file()) as apply:
        read_until(apply, f"URL +http://127.0.0.1:{web.port}{web.path}/")
        assert {read_until(apply, r"\[(\d)] replica \1 listens")[1] for _ in range(2)} == {"0", "1"}
        web.ready()
        assert "running (2/2)" in moorage.cli("ps").out
        assert moorage.cli("logs", web.name).out == "replica 0 listens\n"
        assert moorage.cli("logs", web.name, "--replica", 1).out == "replica 1 listens\n"
        assert (
            moorage.cli("exec", web.name, "--replica", 1, "--", "printenv", "DSTACK_RUN_ID").out.strip() == web.run.id
        )
        assert "has no replica 5. It has 0, 1" in moorage.cli("logs", web.name, "--replica", 5, code=1).err
        moorage.cli("stop", "-y", web.name)
        read_until(apply, "is terminated. Stopped by a user")
    assert [run.name for run in moorage.client.runs()].count(web.name) == 1
