"""Probes, ports, crashes, scaling and waking."""

import socket
from concurrent.futures import ThreadPoolExecutor

from moorage.api.jobs.v1.states_pb2 import RunReason, RunStatus
from tests.support.serving import APP, Load, Served
from tests.support.waiting import free_port, until

ASLEEP = {"replicas": "0..1", "scaling": {"metric": "rps", "target": 10}}


def test_a_replica_serves_only_while_its_probes_pass(moorage, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "hush")
    (sick := tmp_path / "sick-1").touch()
    header = {"name": "X-Key", "value": "${{ env.KEY }}"}
    probes = [
        {"type": "http", "method": "post", "body": "{}", "until_ready": True},
        {"type": "http", "url": "/health", "headers": [header], "interval": 1, "ready_after": 3, "unready_after": 2},
    ]
    web = Served(moorage, replicas=2, probes=probes, env=["KEY", f"SICK={tmp_path}/sick-{{replica}}"]).apply()
    until(lambda: web.phases == {0: "serving", 1: "unready"})
    assert "Replica 1: Its probe 2 was answered with 500" in moorage.cli("why", web.name).out
    assert "hush" not in str(web.run)
    with Load(web) as load:
        load.await_more()
        assert {replica for _, replica in load.answers} == {"0"}
        sick.unlink()
        web.await_message("Its probe 2 has had 2 of 3 successes in a row")
        until(lambda: ("", "1") in load.answers, "requests on it")
        (tmp_path / "sick-0").touch()
        until(lambda: web.phases == {0: "unready", 1: "serving"})
        until(lambda: {web.ask().seen["replica"] for _ in range(20)} == {"1"})
    assert load.failures == []


def test_a_probe_that_gets_no_answer_says_so(moorage):
    web = Served(moorage, probes=[{"type": "http", "url": "/?gate=/nowhere", "timeout": 1}]).apply()
    assert web.await_message("got no answer").endswith("Replica 0: Its probe 1 got no answer in 1s")


def test_a_strangers_port_is_never_taken_for_the_replicas(moorage, tmp_path):
    with socket.create_server(("127.0.0.1", port := free_port())):
        web = Served(moorage, port=port, env=[f"START_GATE={tmp_path}/gate"]).apply()
        web.await_message(f"Waiting for it to listen on port {port}, or on `$PORT`")
        (tmp_path / "gate").touch()
        assert web.ready().run.deployment.replicas[0].port != port
        assert web.ask().status == 200


def test_a_wrong_port_is_named_and_a_port_in_env_counts(moorage):
    wrong, own = free_port(), free_port()
    web = Served(moorage, env=[f"FIXED={wrong}"]).apply()
    web.await_message(f"or on `$PORT`. It has opened {wrong}")
    assert web.apply(env=[f"PORT={own}"]).ready().run.deployment.replicas[-1].port == own


def test_a_replica_waits_for_its_fixed_port_and_says_why(moorage):
    with socket.create_server(("127.0.0.1", port := free_port())):
        # Nothing in the file shows that the port is fixed, so the first replica has to find out.
        first = Served(moorage, port=port, env=[f"FIXED={port}"]).apply()
        first.await_message(f"Waiting for port {port}, which another program has")
    first.ready()
    second = Served(moorage, port=port, commands=[f"exec python {APP.name} {port}"], env=["MARK=second"]).apply()
    second.await_message(f"`local-0` has a replica on port {port} already")
    assert moorage.finish("true")[0].status == RunStatus.done  # it holds up no other run
    moorage.client.stop(first.name)
    assert second.ready().ask().seen["mark"] == "second"


def test_a_crashed_replica_is_replaced_with_growing_pauses(serve, moorage):
    web = serve()
    for number in (1, 2):
        assert web.ask("/crash").status == 503
        until(lambda number=number: web.phases == {number: "serving"})
    replicas = [moorage.client.get(each.id) for each in web.run.deployment.replicas]
    assert [each.status_message for each in replicas[:2]] == ["Exited with code 3"] * 2
    for pause, earlier, later in zip((1, 2), replicas, replicas[1:], strict=False):
        assert (later.submit_time.ToDatetime() - earlier.finish_time.ToDatetime()).total_seconds() >= pause
    assert web.ask().status == 200


def test_a_service_that_has_never_worked_fails_unless_retry_says_otherwise(moorage, tmp_path):
    done = moorage.cli("apply", "-y", "-f", Served(moorage, commands=["echo oops; exit 4"]).file(), code=4)
    assert (done.out, "It never got ready. Replica 0 failed: Exited with code 4" in done.err) == ("oops\n", True)
    assert (
        "No capacity"
        in moorage.cli("apply", "-y", "-d", "-f", Served(moorage, resources={"gpu": 64}).file(), code=1).err
    )

    second_try = [f"mkdir {tmp_path}/tried && exit 1; exec python {APP.name}"]
    web = Served(moorage, commands=second_try, retry=True, max_duration=3).apply().ready()
    assert web.phases == {1: "serving"}
    ended = moorage.wait(web.run)
    assert (ended.termination_reason, "`max_duration`" in ended.status_message) == (RunReason.job_failed, True)


def test_replicas_without_capacity_wait_with_a_reason_while_the_others_serve(moorage):
    web = Served(moorage, replicas=5).apply()
    message = web.await_message("4 of 5 replicas serving")
    assert "Waiting for a host: `local-0` has 0 of 4 blocks free" in message
    assert web.ask().status == 200
    moorage.cli("stop", "-y", web.name)
    assert (web.run.status, web.phases) == (RunStatus.terminated, {})


def test_a_replica_that_its_sibling_leaves_no_room_for_holds_up_no_other_run(moorage):
    (host,) = moorage.client.instances()
    web = Served(moorage, replicas=2, resources={"memory": f"{host.hardware.memory * 0.7}.."}).apply()
    until(lambda: web.phases == {0: "serving", 1: "queued"})
    assert moorage.finish("true")[0].status == RunStatus.done


def test_it_scales_up_on_concurrency(serve, tmp_path):
    scaling = {"metric": "concurrency", "target": 0.2, "window": 30, "scale_up_delay": 0}
    web = serve(replicas="1..3", scaling=scaling)
    with web.events(tmp_path / "never"), web.events(tmp_path / "never"), web.events(tmp_path / "never"):
        web.await_serving(3)


def test_requests_wait_for_the_first_replica_up_to_a_count_and_a_time(plain, tmp_path):
    plain.configure(wake_queue=2, wake_timeout=4)
    gate = tmp_path / "gate"
    web = Served(plain.up(), **ASLEEP, env=[f"START_GATE={gate}"]).apply().ready()
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(web.ask) for _ in range(2)]
        until(lambda: web.traffic.waiting == 2)
        turned_away, timed_out = web.ask(), [each.result() for each in waiting]
    assert [(each.status, each.headers["retry-after"]) for each in (turned_away, *timed_out)] == [(503, "10")] * 3
    assert turned_away.body == b"The service has no ready replica, and 2 requests waiting.\n"
    assert b"no ready replica for 4s" in timed_out[0].body
    assert (web.traffic.windows[2].requests, web.traffic.waiting) == (3, 0)


def test_a_waiting_request_keeps_its_body_through_a_restart_of_the_server(plain, tmp_path):
    gate, body = tmp_path / "gate", bytes(8 << 20)
    web = Served(plain.up(), **ASLEEP, env=[f"START_GATE={gate}"]).apply().ready()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(web.ask, body=body)
        until(lambda: web.phases == {0: "unready"})
        plain.kill("server")
        plain.up()
        gate.touch()
        assert waiting.result().seen["size"] == len(body)
    until(lambda: web.traffic.windows[2].requests == 1)
