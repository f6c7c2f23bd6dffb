"""What a cluster offers, its claims, and the sweep."""

import json

import pytest

from moorage.api.jobs.v1.states_pb2 import RunStatus
from tests.support.installation import attempt_of
from tests.support.kubernetes.cluster import NODE
from tests.support.waiting import until

GPU_LABELS = {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-80GB", "nvidia.com/gpu.memory": "81920"}


@pytest.fixture
def gpus(kubernetes):
    """As a device plugin and GPU feature discovery would announce them."""

    def announce(count, labels):
        kubernetes.call("PATCH", NODE, {"metadata": {"labels": labels}})
        amount = {"nvidia.com/gpu": count}
        kubernetes.call("PATCH", f"{NODE}/status", {"status": {"capacity": amount, "allocatable": amount}})

    announce("4", GPU_LABELS)
    yield
    announce("0", dict.fromkeys(GPU_LABELS))


def offers(moorage, *flags):
    return json.loads(moorage.cli("offer", "--json", *flags).out).get("offers", [])


def test_gpus_are_offered_while_free_and_asked_of_the_scheduler(gpus, moorage):
    taints = [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}, {"key": "team", "value": "ml", "effect": "NoSchedule"}]
    moorage.cluster.call("PATCH", NODE, {"spec": {"taints": taints}})
    (offer,) = offers(moorage)
    assert (offer["backend"], offer["region"], offer["cpus"], offer["availability"]) == (
        "kubernetes",
        "test",
        2,
        "available",
    )
    assert (offer["gpu"]["name"], offer["gpu"]["count"], offer["gpu"]["memory"]) == ("A100", 4, 80)
    assert offers(moorage, "--gpu", "H100") == []
    assert "ruled out" in moorage.wait(moorage.submit("true")).status_message

    run = moorage.submit(
        "echo $DSTACK_GPUS_NUM", "sleep 600", resources={"gpu": "A100:3", "memory": "1GB..", "disk": "1GB"}
    )
    moorage.await_output(run, "3\n")
    resources = moorage.pod_of(run)["spec"]["containers"][0]["resources"]
    assert (resources["limits"]["nvidia.com/gpu"], resources["requests"]["ephemeral-storage"]) == ("3", "1Gi")
    assert attempt_of(moorage.client.get(run.id)).placement.memory > 2
    assert [each["gpu"]["count"] for each in offers(moorage)] == [1]
    assert [each["availability"] for each in offers(moorage, "--gpu", "A100:2")] == ["sold_out"]

    moorage.cluster.call("PATCH", NODE, {"spec": {"taints": [{"key": "team", "value": "web", "effect": "NoSchedule"}]}})
    assert offers(moorage) == []


def test_what_a_pod_cannot_do_is_said(moorage):
    assert "`user` must be `root` or a number" in moorage.wait(moorage.submit("true", user="ada")).status_message
    done = moorage.apply(type="fleet", name="warm", nodes=1, resources={"cpu": 1}, code=1)
    assert "whole_machines" in done.err + done.out
    assert moorage.items() == []


def test_a_claim_passes_from_one_pod_to_the_next_and_goes_with_its_volume(moorage):
    (disk := moorage.cluster.folder / "disk").mkdir()
    supply = {"capacity": {"storage": "5Gi"}, "accessModes": ["ReadWriteMany"], "hostPath": {"path": str(disk)}}
    supply["storageClassName"] = "fast"
    moorage.cluster.call("POST", "/api/v1/persistentvolumes", {"metadata": {"name": "disk"}, "spec": supply})
    volume = {"type": "volume", "backend": "kubernetes"}
    moorage.apply(**volume, name="data", size="2GB", storage_class_name="fast", access_modes=["ReadWriteMany"])
    writer = moorage.submit("sleep 1; echo kept >/data/file", volumes=["data:/data"])
    reader = moorage.submit("cat /other/file", volumes=["data:/other"])
    assert [moorage.wait(run).status for run in (writer, reader)] == [RunStatus.done] * 2
    assert moorage.output(reader) == "kept\n"
    (claim,) = moorage.items("persistentvolumeclaims")
    assert claim["spec"]["resources"]["requests"] == {"storage": "2Gi"}
    assert "already" in moorage.apply(**volume, name="twin", claim_name=claim["metadata"]["name"], code=1).err
    until(lambda: not moorage.client.volumes.get("data").uses, "an unused volume")
    moorage.cli("volume", "delete", "data", "-y")
    until(lambda: not moorage.items("persistentvolumeclaims"), "the claim's end")


def test_the_sweep_removes_an_orphaned_pod_and_reports_an_orphaned_claim_which_can_be_adopted(moorage):
    run = moorage.submit("echo up", "sleep 600")
    moorage.await_output(run, "up")
    labels = moorage.pod_of(run)["metadata"]["labels"] | {"moorage/token": "lost"}
    spec = {"containers": [{"name": "a", "image": "none"}], "nodeSelector": {"no": "where"}}
    for name, own in (("orphan", labels), ("strangers", {})):
        moorage.cluster.call("POST", moorage.path("pods"), {"metadata": {"name": name, "labels": own}, "spec": spec})
    supply = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/var/log"}}
    moorage.cluster.call("POST", "/api/v1/persistentvolumes", {"metadata": {"name": "old"}, "spec": supply})
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claims = moorage.path("persistentvolumeclaims")
    moorage.cluster.call("POST", claims, {"metadata": {"name": "old", "labels": labels}, "spec": claim})

    report = moorage.cli("sweep", code=None).out
    assert ("orphan" in report, "old" in report, "strangers" in report) == (True, True, False)
    assert {pod["metadata"]["name"] for pod in moorage.items()} == {
        "strangers",
        moorage.pod_of(run)["metadata"]["name"],
    }
    moorage.cluster.call("DELETE", moorage.path("pods", "strangers"))

    moorage.apply(type="volume", backend="kubernetes", name="found", claim_name="old", read_only=True)
    assert "Read-only file system" in moorage.finish("touch /old/file", volumes=["found:/old"])[1]
    until(lambda: not moorage.client.volumes.get("found").uses, "an unused volume")
    moorage.cli("volume", "delete", "found", "-y")
    until(lambda: not list(moorage.client.volumes), "the volume's end")
    assert "deletionTimestamp" not in moorage.cluster.call("GET", f"{claims}/old")["metadata"]
    moorage.cluster.call("DELETE", f"{claims}/old")
