"""Runs in real pods."""

import signal
import subprocess
from datetime import timedelta

from moorage.api.jobs.v1.states_pb2 import AttemptReason, RunStatus, Runtime
from tests.support.docker_engine import PASSWORD, REGISTRY, USERNAME
from tests.support.installation import attempt_of, read_until
from tests.support.kubernetes.installation import PYTHON_IMAGE, SMALL
from tests.support.serving import Served
from tests.support.waiting import until

WAIT = "until [ -e /tmp/go ]; do sleep 0.1; done"


def ending(run):
    return AttemptReason.Enum.Name(attempt_of(run).termination_reason), attempt_of(run).status_message


def test_a_task_gets_its_files_variables_and_limits_and_leaves_nothing(moorage):
    moorage.write("src/it's $HOME.txt", "data\n")
    moorage.write("secret.key", "key\n").chmod(0o600)
    (shared := moorage.cluster.folder / "shared").mkdir(exist_ok=True)
    (shared / "note").write_text("from the node\n")
    file = moorage.task(
        'echo "$(id -u):$(id -g) $(pwd) $DSTACK_WORKING_DIR $TRICKY $NVIDIA_VISIBLE_DEVICES"',
        "cat src/* ~/.keys/key /node/note; stat -c %a ~/.keys/key",
        "df -m /dev/shm | awk 'END { print $2 }'; touch /node/x 2>/dev/null || echo read-only",
        r"printf 'a\377b\n\nno end'; exit 3",
        files=["src", "secret.key:~/.keys/key"],
        env={"TRICKY": "$(PATH) 'a'"},
        user="1234:5678",
        volumes=[f"{shared}:/node:ro"],
        resources={"shm_size": "100MB"},
    )
    done = moorage.cli("apply", "-y", "-f", file, code=3)
    assert done.stdout == (
        b"1234:5678 /workflow /workflow $(PATH) 'a' void\n"
        b"data\nkey\nfrom the node\n600\n100\nread-only\na\xffb\n\nno end"
    )
    placement = attempt_of(moorage.client.get(file.stem)).placement
    assert (placement.runtime, placement.backend, placement.cpus) == (Runtime.pod, "kubernetes", 1)


def test_a_private_image_without_a_shell_runs_its_own_entrypoint(moorage):
    config = {"Entrypoint": ["/bin/awk"], "Cmd": ['BEGIN { print ENVIRON["DSTACK_RUN_NAME"] }']}
    image = moorage.cluster.make_image(f"{REGISTRY}/private:1", config, files={"bin/sh": ""})
    moorage.cluster.publish(image)
    denied = moorage.submit(image=image, registry_auth={"username": USERNAME, "password": "wrong"})
    reason, message = ending(moorage.wait(denied))
    assert (reason, message.startswith(f"Cannot pull `{image}`: ")) == ("creating_container_error", True)
    assert "401" in message
    run, output = moorage.finish(image=image, registry_auth={"username": USERNAME, "password": PASSWORD})
    assert (run.status, output) == (RunStatus.done, f"{run.name}\n"), run.status_message


def test_two_nodes_start_together_and_reach_each_other(moorage):
    run, output = moorage.finish(
        "mkdir /tmp/www && cd /tmp/www && echo hello from $(hostname -i) >hello && httpd -p 7000",
        "other=$(grep -vx $(hostname -i) $DSTACK_MPI_HOSTFILE); cat $DSTACK_MPI_HOSTFILE",
        "[ $DSTACK_NODE_RANK = 0 ] || sleep 600",
        "until wget -qO- $other:7000/hello 2>/dev/null; do sleep 0.2; done",
        stop_criteria="master-done",
        nodes=2,
    )
    first, second = (job.attempt.placement.internal_ip for job in run.jobs)
    assert (run.status, output) == (RunStatus.done, f"{first}\n{second}\nhello from {second}\n")


def test_nodes_that_cannot_all_be_placed_start_nothing_and_are_given_back(moorage):
    run = moorage.submit("echo started", nodes=3)
    until(lambda: len(moorage.items()) == 3, "three pods")
    run = moorage.wait(run)
    assert (run.status, moorage.output(run)) == (RunStatus.failed, "")
    assert "no node took it within 8s: 0/1 nodes are available: 1 Insufficient cpu" in run.status_message


def test_a_run_waits_without_a_pod_while_other_runs_fill_the_cluster(moorage):
    first = moorage.submit("echo up", WAIT, resources={"cpu": 2})
    moorage.await_output(first, "up")
    second = moorage.submit("echo second")
    until(lambda: "is full" in moorage.client.get(second.id).status_message, "a reason for the wait")
    assert len(moorage.items()) == 1
    moorage.cli("exec", first.name, "--", "touch", "/tmp/go")
    assert (moorage.wait(second).status, moorage.output(second)) == (RunStatus.done, "second\n")


def test_a_run_over_the_namespaces_quota_asks_again_only_when_a_job_has_ended(moorage):
    first = moorage.submit("echo up", WAIT)
    moorage.await_output(first, "up")
    quotas = moorage.path("resourcequotas")
    moorage.cluster.call("POST", quotas, {"metadata": {"name": "one"}, "spec": {"hard": {"pods": "1"}}})
    until(lambda: moorage.cluster.call("GET", f"{quotas}/one")["status"].get("used"), "a quota in force")
    second = moorage.submit("echo second")
    until(lambda: "is full" in moorage.client.get(second.id).status_message, "a reason for the wait")
    moorage.cluster.call("DELETE", f"{quotas}/one")
    moorage.cli("exec", first.name, "--", "touch", "/tmp/go")
    second = moorage.wait(second)
    assert second.status == RunStatus.done
    assert sum("exceeded quota" in step.message for step in second.steps) == 1


def test_a_user_reaches_into_a_pod_and_stops_it_with_time_to_save(moorage):
    run = moorage.submit(
        "mkdir -p out www && echo result >out/file && echo page >www/index.html && httpd -p 8080 -h www",
        "echo up",
        "sh -c 'trap \"sleep 1; echo saved; exit\" USR1; x=$(yes | head -c 20000000); while :; do :; done'",
        working_dir="/workflow",
        stop_signal="SIGUSR1",
        env={"WHO": "ada"},
        ports=[8080],
    )
    moorage.await_output(run, "up")
    done = moorage.cli(
        "exec", run.name, "--", "sh", "-c", "echo $WHO $(pwd) $(cat); echo e >&2; exit 4", stdin=b"in", code=4
    )
    assert (done.out, done.err) == ("ada /workflow in\n", "e\n")
    moorage.cli("cp", f"{run.name}:out", "copy")
    assert (moorage.work / "copy/file").read_text() == "result\n"
    assert "The job has no `nothing`" in moorage.cli("cp", f"{run.name}:nothing", "x", code=1).err
    with moorage.background(moorage.program, "attach", run.name, "-p", f"{moorage.http_port + 2}:8080") as attached:
        read_until(attached, "8080")
        get = ["busybox", "wget", "-qO-", f"http://127.0.0.1:{moorage.http_port + 2}/"]
        assert (
            until(lambda: subprocess.run(get, capture_output=True, check=False, env={"PATH": "/bin"}).stdout)
            == b"page\n"
        )
        ssh = moorage.ssh_command().split()
        assert "/dev/pts/" in moorage.run(*ssh, "-tt", run.name, "tty").out
        assert moorage.run(*ssh, "-W", "localhost:8080", run.name, stdin=b"GET / HTTP/1.0\r\n\r\n").out.endswith(
            "page\n"
        )
        attached.send_signal(signal.SIGINT)

    def burning():
        return [each for each in moorage.client.metrics.get(run.name).points if each.cpu_usage_percent > 5]

    assert 20e6 < until(burning, "a sample")[-1].memory_usage_bytes < 300 << 20
    moorage.cli("stop", run.name, "-y")
    assert (moorage.wait(run).status, moorage.output(run)) == (RunStatus.terminated, "up\nsaved\n")
    assert "its pod's files with it" in moorage.cli("cp", f"{run.name}:out", "late", code=1).err


def test_a_service_is_probed_and_answers_and_is_replaced_on_a_full_cluster(moorage):
    served = Served(
        moorage, port=8000, resources=SMALL | {"cpu": 2}, probes=[{"type": "http", "url": "/", "interval": "1s"}]
    )
    served.apply().ready()
    assert moorage.items()[0]["spec"]["containers"][0]["image"] == PYTHON_IMAGE
    assert [served.ask().status for _ in range(3)] == [200] * 3
    served.apply(env={"VERSION": "2"}, max_unavailable=1).ready()
    assert (served.phases, served.ask().status) == ({1: "serving"}, 200)


def test_running_out_of_memory_or_of_time_is_named(moorage):
    greedy = moorage.submit("tail /dev/zero", resources={"memory": "50MB"})
    slow = moorage.submit("sleep 600", max_duration="2s")
    assert ending(moorage.wait(greedy)) == ("out_of_memory", "Killed for running out of memory")
    assert ending(moorage.wait(slow)) == ("max_duration_exceeded", "Stopped after its `max_duration` of 2s")


def test_a_limit_that_is_added_or_shortened_reaches_the_cluster_and_leaves_the_job_its_grace(moorage):
    run = moorage.submit("sh -c 'trap \"sleep 1; echo saved; exit\" INT; echo up; while :; do sleep 0.1; done'")
    moorage.await_output(run, "up")
    for hours in (2, 1):
        moorage.client.queue.change(run.id, max_duration=timedelta(hours=hours))
        until(lambda hours=hours: moorage.pod_of(run)["spec"].get("activeDeadlineSeconds", 0) // 3600 == hours)
    moorage.client.queue.change(run.id, max_duration=timedelta(seconds=1))
    assert ending(moorage.wait(run)) == ("max_duration_exceeded", "Stopped after its `max_duration` of 1s")
    assert moorage.output(run) == "up\nsaved\n"


def test_an_evicted_job_gets_its_stop_signal_and_is_tried_again(moorage):
    run = moorage.submit(
        "[ $DSTACK_ATTEMPT = 1 ] || exit 0",
        "sh -c 'trap \"echo saved; exit 1\" INT; echo up; while :; do sleep 0.1; done'",
        retry={"on_events": ["interruption"]},
    )
    moorage.await_output(run, "up")
    name = moorage.pod_of(run)["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    moorage.cluster.call("POST", moorage.path("pods", f"{name}/eviction"), eviction)
    assert moorage.wait(run).status == RunStatus.done
    assert moorage.cli("logs", run.name, "--attempt", "1").out.startswith("up\nsaved\n")  # it may be marked as cut
    assert "Its pod was ended: it was evicted" in moorage.cli("event", "--json").out


def test_a_job_outlives_the_server_and_a_cut_link_and_its_log_stays_whole(moorage):
    run = moorage.submit(
        "echo started; printf 'half a '; n=0",
        "until [ -e /tmp/go ]; do echo line $((n += 1)); sleep 0.02; done; echo end $n",
    )
    moorage.await_output(run, "line 10\n")
    moorage.kill("server")
    moorage.up()
    seen = len(moorage.output(run))
    until(lambda: len(moorage.output(run)) > seen + 1000, "more output")
    moorage.link.cut()
    until(lambda: "missed its heartbeats" in next(iter(moorage.client.fleets.hosts())).status_message, "silence")
    moorage.link.is_cut = False
    until(lambda: not moorage.cli("exec", run.name, "--", "touch", "/tmp/go", code=None).returncode, "a way in")
    assert moorage.wait(run).status == RunStatus.done
    count = int((output := moorage.output(run)).split()[-1])
    assert output == "started\nhalf a " + "".join(f"line {n}\n" for n in range(1, count + 1)) + f"end {count}\n"
