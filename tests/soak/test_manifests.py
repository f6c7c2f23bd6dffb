"""The manifests under k8s/ on a real cluster, with an image built from k8s/Dockerfile. The tests share one."""

import collections
import itertools
import json
import os
import ssl
import threading
import time
import urllib.error
import urllib.request
from contextlib import closing, contextmanager
from functools import partial

import grpc
import pytest

from moorage.api.accounts.v1 import secrets_pb2, secrets_pb2_grpc
from moorage.api.instances.v1 import fleets_pb2, fleets_pb2_grpc
from moorage.api.jobs.v1 import runs_pb2, runs_pb2_grpc
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.wire.channels import with_token
from moorage.wire.console import SIGN_IN
from moorage_server.layout import SERVICES
from tests.support.kubernetes import images
from tests.support.kubernetes.manifests import COMPONENT, FOLDER, allows, render
from tests.support.kubernetes.trial import Trial
from tests.support.waiting import PATIENCE, until

pytestmark = [
    pytest.mark.kubernetes,
    pytest.mark.postgres,
    pytest.mark.manifests,
    pytest.mark.timeout(2400),
    pytest.mark.xdist_group("manifests"),
]

PARTS = (*SERVICES, "envoy")
LISTS = ("backends", "volumes", "gateways", "events")


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trial")
    images.build_moorage(image := folder / "image.tar")
    with closing(Trial(folder)) as trial:
        trial.boot(image)
        image.unlink()
        trial.install()
        trial.host = trial.join_host()
        yield trial


def check_pods(trial):
    """Returns their names."""
    pods = [pod for pod in trial.pods() if pod["metadata"]["labels"][COMPONENT] in PARTS]
    assert collections.Counter(pod["metadata"]["labels"][COMPONENT] for pod in pods) == dict.fromkeys(PARTS, 2)
    states = {pod["metadata"]["name"]: pod["status"]["containerStatuses"][0] for pod in pods}
    assert [name for name, state in states.items() if state["restartCount"] or not state["ready"]] == []
    assert "Traceback" not in trial.logs()
    return states.keys()


def check_task(trial):
    trial.write("data/words.txt", "from an upload\n")
    task = trial.task("hostname", "cat data/words.txt", files=["data:data"])
    assert trial.cli("apply", "-y", "-f", task).out == f"{trial.host.name}\nfrom an upload\n"


def fetch(trial, path):
    server, token, ca = (trial.environment[f"MOORAGE_{name}"] for name in ("SERVER", "TOKEN", "CA"))
    request = urllib.request.Request(server + path, headers={"Authorization": f"Bearer {token}"})
    with urllib.request.urlopen(request, context=ssl.create_default_context(cafile=ca), timeout=PATIENCE) as reply:
        return reply.read().decode()


@contextmanager
def calling(trial):
    """Two clients that never try again: one keeps a gRPC channel, and one connects for each request."""
    profile, done, outcomes = trial.client.profile, threading.Event(), collections.Counter()

    def keep_calling(calls):
        for name, call in itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(calls.items())):
            try:
                call()
                outcomes["answered"] += 1
            except (grpc.RpcError, OSError) as error:
                said = error.read() if isinstance(error, urllib.error.HTTPError) else ""
                outcomes[f"{time.strftime('%X')} {name}: {error} {said}"] += 1
            done.wait(0.1)

    trust = grpc.ssl_channel_credentials(profile.ca.encode())
    with grpc.secure_channel(profile.server, trust, [("grpc.enable_retries", 0)]) as plain:
        channel = with_token(plain, profile.token)
        by_grpc = {
            "runs": partial(runs_pb2_grpc.RunServiceStub(channel).ListRuns, runs_pb2.ListRunsRequest(project="main")),
            "hosts": partial(
                fleets_pb2_grpc.FleetServiceStub(channel).ListInstances, fleets_pb2.ListInstancesRequest(project="main")
            ),
            "secret": partial(
                secrets_pb2_grpc.SecretServiceStub(channel).SetSecret,
                secrets_pb2.SetSecretRequest(project="main", name="written", value="again"),
            ),
        }
        paths = [*(f"/v1/projects/main/{kind}" for kind in LISTS), "/v1/health", SIGN_IN]
        paths += [f"/v1/projects/main/runs/counter/{kind}" for kind in ("logs", "metrics")]
        by_http = {path: partial(fetch, trial, path) for path in paths}
        threads = [threading.Thread(target=keep_calling, args=[calls]) for calls in (by_grpc, by_http)]
        for thread in threads:
            thread.start()
        try:
            yield outcomes
        finally:
            done.set()
            for thread in threads:
                thread.join()


def test_the_pods_get_ready_and_a_task_runs_through_them(trial):
    check_task(trial)
    check_pods(trial)
    assert list((trial.cluster.folder / "blobs/logs").iterdir())
    budgets = json.loads(trial.kubectl("get", "poddisruptionbudgets", "--output=json"))["items"]
    assert [budget["status"]["disruptionsAllowed"] for budget in budgets] == [1] * len(PARTS)


def test_the_policies_allow_every_connection_that_the_pods_make(trial):
    """This cluster does not enforce them."""
    until(lambda: fetch(trial, "/metrics").count("moorage_up{") == len(SERVICES))
    assert "SERVING" in fetch(trial, "/v1/health")
    made = trial.connections()
    assert {("envoy", "jobs", 7000), ("metrics", "console", 7000), ("jobs", "postgres", 5432)} < made.keys()
    assert [names for names, connection in made.items() if not allows(render("trial"), *connection)] == []


def test_an_upgrade_fails_no_call_and_loses_no_output(trial):
    before = check_pods(trial)
    count = "n=0; while [ ! -e /mnt/upgraded ]; do echo $n; n=$((n + 1)); sleep 0.5; done; echo all $n"
    run = trial.submit(count, name="counter")
    trial.await_output(run, "0\n")
    with calling(trial) as outcomes:
        trial.apply("MOORAGE_KEEP_UPLOADS=8d")
        trial.await_rollout()
    print(outcomes)
    assert outcomes.keys() == {"answered"}
    assert before.isdisjoint(check_pods(trial))
    trial.host.sh("touch /mnt/upgraded")
    assert trial.wait(run).status == RunStatus.done
    *lines, last = trial.output(run).splitlines()
    assert lines == list(map(str, range(int(last.removeprefix("all ")))))
    check_task(trial)


def test_mutual_tls_can_be_switched_on(trial):
    trial.kubectl("delete", "deployment", "--all", "--cascade=foreground")
    trial.apply("MOORAGE_MUTUAL_TLS=true")
    trial.await_rollout()
    check_task(trial)
    check_pods(trial)


def test_the_api_server_accepts_the_production_overlay(trial):
    trial.new_namespace("production")
    overlay = {"namespace": "production", "resources": [os.path.relpath(FOLDER / "production", trial.work / "other")]}
    folder = trial.write("other/kustomization.yaml", json.dumps(overlay)).parent
    accepted = trial.cluster.kubectl("apply", "--kustomize", folder, "--dry-run=server", "--warnings-as-errors")
    assert accepted.count("created (server dry run)") == len(render("production"))
