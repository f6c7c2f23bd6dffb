import os
import random
import subprocess
import sys
import tarfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from unittest.mock import Mock

import pytest

from moorage.api.jobs.v1.agent_pb2 import IfExists
from moorage.api.jobs.v1.states_pb2 import AttemptReason, RunStatus, Runtime
from moorage_agent.leftovers import Leftovers
from moorage_agent.runtimes.container_files import writing
from moorage_agent.runtimes.container_view import ROOT, ContainerView
from moorage_agent.runtimes.engine import Engine
from tests.support import leaks
from tests.support.burning import assert_reads_as_it_burns
from tests.support.docker_engine import PASSWORD, REGISTRY, USERNAME, DockerEngine
from tests.support.installation import Installation, attempt_of
from tests.support.waiting import until

pytestmark = pytest.mark.docker

BUSYBOX = "test/busybox:1"


@pytest.fixture(scope="session")
def engine():
    with closing(DockerEngine()) as started:
        started.make_image(BUSYBOX)
        started.make_image_with_python("test/default:1")
        yield started


@pytest.fixture(scope="session")
def _shared(engine, tmp_path_factory):
    """On SQLite alone: a container is the agent's work, whatever the server stores it in."""
    settings = {
        "docker_host": engine.host,
        "default_image": "test/default:1",
        "local_blocks": 4,
        "sample_interval": 0.5,
    }
    installation = Installation(tmp_path_factory.mktemp("docker"), **settings)
    yield installation.up()
    installation.close()


def test_a_container_task_runs_and_leaves_nothing_running(moorage, engine):
    file = moorage.task(
        r"printf '\377\000'", "echo $A >&2", "pwd", "exit 3", name="boxed", image=BUSYBOX, env={"A": "b"}
    )
    assert moorage.cli("apply", "-y", "-f", file, code=3).stdout == b"\xff\0b\n/\n"
    assert attempt_of(moorage.client.get("boxed")).placement.runtime == Runtime.container
    until(lambda: not engine.client.containers())


def test_the_images_own_command_and_directory_are_the_defaults(moorage, engine):
    image = engine.make_image(
        "test/own:1", 'ENTRYPOINT ["echo", "own"]', 'CMD ["cmd"]', "WORKDIR /app", "ENV FROM=image"
    )
    assert moorage.finish(image=image)[1] == "own cmd\n"
    assert moorage.finish("echo $FROM $PWD", image=image)[1] == "image /app\n"
    assert moorage.finish("a  b", "$c", image=image, entrypoint="printf '<%s>'")[1] == "<a  b><$c>"
    assert moorage.finish(image=image, entrypoint="echo alone")[1] == "alone\n"


def test_files_belong_to_the_user_wherever_they_go(moorage):
    moorage.write("data/a.txt", "a")
    files = ["data/a.txt", "data:~/data", "data:/tmp", "data/a.txt:/etc/app/a.conf"]
    commands = ["id -u; id -g; pwd", "touch new", "stat -c '%u %n' data/a.txt ~/data /tmp /tmp/a.txt /etc/app/a.conf"]
    run, output = moorage.finish(*commands, image=BUSYBOX, user="ada:other", files=files)
    assert run.status == RunStatus.done, run.status_message + output
    assert output.splitlines()[:3] == ["1234", "99", "/workflow"]
    assert [line.split()[0] for line in output.splitlines()[3:]] == ["1234", "1234", "0", "1234", "1234"]
    assert "The image has no user `bob`" in moorage.finish("true", image=BUSYBOX, user="bob")[0].status_message
    assert (
        "it is a folder in the image"
        in moorage.finish("true", image=BUSYBOX, files=["data/a.txt:/etc"])[0].status_message
    )


@pytest.mark.parametrize("keys", [{"user": "ada"}, {"entrypoint": "/bin/sh -c"}])
def test_a_single_node_has_its_hostfile_with_or_without_a_shell_of_ours(moorage, keys):
    run, output = moorage.finish("cat $DSTACK_MPI_HOSTFILE", image=BUSYBOX, **keys)
    assert (run.status, output) == (RunStatus.done, "127.0.0.1\n")


def test_a_repository_does_not_cover_the_images_files_unasked(moorage):
    moorage.write("repo/passwd", "mine")
    assert "already has files in `/etc`" in moorage.finish("true", image=BUSYBOX, repos=["repo:/etc"])[0].status_message
    skipping = {"local_path": "repo", "path": "/etc", "if_exists": "skip"}
    assert moorage.finish("head -c 4 /etc/passwd", image=BUSYBOX, repos=[skipping])[1] == "root"
    assert moorage.finish("cat passwd", image=BUSYBOX, repos=["repo"], working_dir="/workflow")[1] == "mine"


@pytest.mark.parametrize(("first", "later"), [("/opt/t", "/opt/t"), ("/opt/t", "/app/t"), ("/app/t", "/opt/t")])
def test_later_files_find_what_earlier_ones_have_brought(moorage, engine, first, later):
    image = engine.make_image("test/linked:1", files={"opt/t": "in the way", "app": Path("opt")})
    moorage.write("tree/own/a", "a").parent.chmod(0o700)
    (link := moorage.work / "tree/link").unlink(missing_ok=True)
    link.symlink_to("own")
    moorage.write("b", "b")
    files = [f"tree:{first}", f"b:{later}/own/new/b", f"b:{later}/link/c"]
    run, output = moorage.finish("cd /opt/t/own", "stat -c %a .", "cat new/b c", image=image, files=files)
    assert (run.status, output) == (RunStatus.done, "700\nbb")
    for place, cause in {"own": "it is a folder", "own/a/b": "not a directory"}.items():
        assert cause in moorage.finish("true", image=image, files=[files[0], f"b:{later}/{place}"])[0].status_message


def test_files_that_do_not_touch_take_one_copy_and_no_read(engine, tmp_path):
    with tarfile.open(upload := tmp_path / "upload", "w") as archive:
        archive.add(__file__, ".")
    client, container = Mock(wraps=engine.client), engine.client.create_container(BUSYBOX, ["true"])["Id"]
    client.configure_mock(**{name: getattr(engine.client, name) for name in ("base_url", "api_version", "timeout")})
    places = ("/tmp/a", "/new/b", "/new/c")
    with writing(client, container) as files:
        for place in places:
            files.deliver(upload, place, IfExists.IF_EXISTS_UNSPECIFIED, ROOT)
    assert all(map(ContainerView(engine.client, container).find, places))
    assert (client.put_archive.call_count, client.get_archive.call_count) == (1, 0)
    engine.client.remove_container(container)


def test_resources_become_limits(moorage, engine):
    resources = {"cpu": 1, "memory": "256MB", "shm_size": "100MB"}
    run = moorage.submit("df -k /dev/shm | tail -1", "sleep 600", image=BUSYBOX, resources=resources)
    moorage.await_output(run, "/dev/shm")
    assert moorage.output(run).split()[1] == "102400"
    limits = engine.client.inspect_container(f"moorage-{attempt_of(run).id}")["HostConfig"]
    assert (limits["NanoCpus"], limits["Memory"], limits["Privileged"]) == (10**9, 256 << 20, False)


def test_privileged_asks_for_every_capability(moorage):
    plain_set = int(moorage.finish("grep CapEff /proc/self/status", image=BUSYBOX)[1].split()[1], 16)
    run, output = moorage.finish("grep CapEff /proc/self/status", image=BUSYBOX, privileged=True)
    if run.status == RunStatus.done:
        assert int(output.split()[1], 16) > plain_set
    else:  # this machine is itself a container that lacks some
        assert "unable to apply caps" in run.status_message


def test_a_container_that_outgrows_its_memory_is_reported_as_such(moorage):
    run, _ = moorage.finish("tail /dev/zero", image=BUSYBOX, resources={"memory": "32MB"})
    assert attempt_of(run).termination_reason == AttemptReason.out_of_memory


def test_stop_reaches_the_command_and_then_kills(moorage):
    polite = "sh -c 'trap \"echo saved; exit\" INT; echo ready; while :; do sleep 0.1; done'"
    stubborn = "sh -c 'trap \"\" INT; echo ready; sleep 600'"
    for command, output, code in ((polite, "ready\nsaved\n", 130), (stubborn, "ready\n", 137)):
        run = moorage.submit(command, image=BUSYBOX, stop_grace="1s" if command is stubborn else "1m")
        moorage.await_output(run, "ready")
        moorage.client.stop(run.id)
        assert (attempt_of(moorage.wait(run)).exit_code, moorage.output(run)) == (code, output)


def test_a_limit_can_be_added_while_a_container_runs(moorage):
    run = moorage.submit("echo ready", "sleep 600", image=BUSYBOX)
    moorage.await_output(run, "ready")
    moorage.client.queue.change(run.id, max_duration=timedelta(seconds=1))
    assert attempt_of(moorage.wait(run)).termination_reason == AttemptReason.max_duration_exceeded


def test_background_processes_get_their_grace_in_a_container_too(moorage):
    saver = "sh -c 'trap \"sleep 0.3; echo saved; exit\" TERM; echo ready; while :; do sleep 0.1; done' 2>/dev/null &"
    assert moorage.finish(saver, image=BUSYBOX)[1] == "ready\nsaved\n"
    run = moorage.submit(saver, "wait", image=BUSYBOX, stop_signal="SIGTERM")
    moorage.await_output(run, "ready")
    moorage.client.stop(run.id)
    assert moorage.output(moorage.wait(run)).endswith("saved\n")


@pytest.mark.git
def test_a_user_can_write_in_every_folder_that_is_made_for_the_job(moorage):
    token = moorage.write("repo/src/pkg/a.py", "")
    subprocess.run(["git", "init", "-q", moorage.work / "repo"], check=True)
    keys = {"user": "ada", "repos": ["repo:code"], "files": [f"{token}:~/.cache/hf/token"], "working_dir": "/data"}
    run, output = moorage.finish("touch new code/src/pkg/new ~/.cache/new", image=BUSYBOX, **keys)
    assert (run.status, output) == (RunStatus.done, "")


def test_a_private_image_is_pulled_with_registry_auth_and_shows_progress(moorage, engine, tmp_path):
    image = f"{REGISTRY}/private:{random.getrandbits(32)}"
    engine.publish(engine.make_image(image, files={"weights": random.randbytes(30 << 20)}))
    refused, _ = moorage.finish("true", image=image, registry_auth={"username": USERNAME, "password": "wrong"})
    assert attempt_of(refused).termination_reason == AttemptReason.creating_container_error
    assert "Cannot pull" in refused.status_message
    moorage.client.secrets.set("registry", PASSWORD)
    auth = {"username": USERNAME, "password": "${{ secrets.registry }}"}
    run = moorage.submit("wc -c < /weights", image=image, registry_auth=auth)
    versions = list(moorage.client.watch(run.id))
    assert any(version.status_message.startswith(f"Pulling `{image}`: ") for version in versions)
    assert int(moorage.output(run)) == 30 << 20
    assert {version.spec.registry_auth.ByteSize() for version in versions} == {0}
    leaks.assert_kept_secret(moorage, PASSWORD, [run.name, "registry"])


def test_a_program_that_the_image_lacks_is_named(moorage):
    run, output = moorage.finish("true", image=BUSYBOX, shell="bash")
    assert run.status == RunStatus.failed
    assert "/bin/bash" in run.status_message + output


def test_an_absolute_destination_gets_the_default_image_and_a_python_environment(moorage):
    moorage.write("a.txt", "a\n")
    file = moorage.task(
        "cat /opt/a.txt",
        "python -c 'import sys; print(sys.prefix, sys.version_info[1])'",
        "uv pip list -q",
        files=["a.txt:/opt/a.txt"],
        env={"UV_OFFLINE": "1"},
    )
    done = moorage.cli("apply", "-y", "-f", file)
    assert "because `files` needs a container" in done.err
    assert done.out == f"a\n/dstack/venv {sys.version_info[1]}\n"


def test_a_container_outlives_the_server_and_the_agent(plain, engine):
    plain.configure(docker_host=engine.host)
    count = "n=0; while [ ! -e /go ]; do n=$((n + 1)); echo $n; sleep 0.01; done; echo end $n"
    run = plain.up().submit(count, image=BUSYBOX)
    plain.await_output(run, "\n20\n")
    plain.kill("server")
    plain.kill("agent")
    container = f"moorage-{attempt_of(run).id}"
    engine.client.exec_start(engine.client.exec_create(container, ["touch", "/go"]), detach=True)
    engine.client.wait(container)
    assert plain.up().wait(run).status == RunStatus.done
    *numbers, _, last = plain.output(run).split()
    assert numbers == [str(number) for number in range(1, int(last) + 1)]
    until(lambda: not engine.client.containers())


def test_a_week_old_container_and_its_pulled_image_are_pruned_and_other_images_stay(engine, tmp_path):
    pulled, own = (engine.make_image(f"{REGISTRY}/{name}:1", f"ENV A={name}") for name in ("pruned", "spared"))
    engine.publish(pulled)
    with closing(Installation(tmp_path, docker_host=engine.host)) as moorage:
        moorage.up()
        auth = {"username": USERNAME, "password": PASSWORD}
        runs = [moorage.finish("true", image=pulled, registry_auth=auth)[0], moorage.finish("true", image=own)[0]]
        (state,) = moorage.home.glob("hosts/*")
        until(lambda: len(list(state.glob("containers/*"))) == len(runs))
    for record in (*state.glob("containers/*"), *state.glob("images/*")):
        os.utime(record, (0, 0))
    for _ in range(2):  # an image goes once no container uses it
        Leftovers(state, Engine(engine.host)).prune((), is_idle=True)
    assert [len(engine.client.images(name)) for name in (pulled, own)] == [0, 1]
    assert not [run for run in runs if engine.client.containers(all=True, filters={"name": attempt_of(run).id})]


def test_a_container_that_burns_a_core_and_holds_500_mb_reads_so(moorage):
    run = assert_reads_as_it_burns(moorage, user="root", resources={"cpu": 1, "memory": "1GB"})
    metrics = moorage.client.metrics.get(run.id)
    assert attempt_of(moorage.client.get(run.id)).placement.runtime == Runtime.container
    assert (metrics.cpus, metrics.memory_total_bytes) == (1, 1 << 30)
