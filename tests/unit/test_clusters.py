"""What is read off a cluster's nodes, pods and kubeconfig."""

from types import SimpleNamespace

import pytest
import yaml

from moorage.api.common.v1.resources_pb2 import Resources
from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage.api.offers.v1.offers_pb2 import Offer
from moorage.api.offers.v1.states_pb2 import Availability
from moorage.wire import clusters
from moorage_agent.pods.gauge import sample_of
from moorage_clouds.contract import Node
from moorage_clouds.kubernetes.nodes import stock_of
from moorage_clouds.kubernetes.provider import KUBERNETES
from moorage_offers.stock import offers_of


def stock(labels=None, allocatable=None, pods=()):
    node = {
        "metadata": {"name": "a", "labels": {"kubernetes.io/arch": "arm64", **(labels or {})}},
        "spec": {},
        "status": {
            "allocatable": {"cpu": "7910m", "memory": "32Gi", **(allocatable or {})},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }
    listed = {"/api/v1/nodes": [node], "/api/v1/pods": [{"spec": {"nodeName": "a", **spec}} for spec in pods]}
    (found,) = stock_of(SimpleNamespace(listed=lambda path, **_: listed[path]), ())
    return found


@pytest.mark.parametrize(
    ("vendor", "labels", "name", "memory"),
    [
        ("nvidia", {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3", "nvidia.com/gpu.memory": "81559"}, "H100", 80),
        ("nvidia", {"nvidia.com/gpu.product": "NVIDIA-H100-NVL", "nvidia.com/gpu.memory": "95830"}, "H100NVL", 94),
        ("nvidia", {"nvidia.com/gpu.product": "Tesla-T4", "nvidia.com/gpu.memory": "15360"}, "T4", 16),
        ("nvidia", {"nvidia.com/gpu.product": "NVIDIA-GeForce-RTX-4090"}, "RTX4090", 24),
        ("nvidia", {"cloud.google.com/gke-accelerator": "nvidia-tesla-a100"}, "A100", 40),
        ("nvidia", {"cloud.google.com/gke-accelerator": "nvidia-a100-80gb"}, "A100", 80),
        ("nvidia", {}, "GPU", 0),
        ("amd", {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM", "amd.com/gpu.vram": "192G"}, "MI300X", 192),
    ],
)
def test_gpus_are_named_as_price_lists_name_them(vendor, labels, name, memory):
    gpu = stock(labels, {f"{vendor}.com/gpu": "8"}).whole.gpu
    assert (gpu.vendor, gpu.name, gpu.memory, gpu.count) == (vendor, name, memory, 8)


def test_what_is_free_is_counted_as_the_scheduler_does():
    def asking(cpu, memory, **keys):
        return {"resources": {"requests": {"cpu": cpu, "memory": memory}}, **keys}

    inits = [asking("500m", "1Gi", restartPolicy="Always"), asking("3", "1Gi")]
    node = stock(pods=[{"initContainers": inits, "containers": [asking("1", "4Gi"), {}]}])
    assert (node.whole.cpus, node.free.cpus, node.free.memory, node.free.arch) == (7, 4, 27, "arm")


def gpu_node(cpus, memory, gpus, *, gpus_only=False):
    def offer(cpus, memory, count):
        return Offer(instance_type="big", cpus=cpus, memory=memory, gpu={"name": "A100", "memory": 80, "count": count})

    return Node(offer(64, 512, 8), offer(cpus, memory, gpus), gpus_only)


@pytest.mark.parametrize(
    ("nodes", "wanted", "expected"),
    [
        ([gpu_node(60, 480, 6)], {"gpu": {}}, (10, 80, 1, "available")),
        (
            [gpu_node(60, 480, 6)],
            {"gpu": {"total_memory": {"min": 200}}, "cpu": {"count": {"max": 16}}},
            (16, 240, 3, "available"),
        ),
        ([gpu_node(60, 480, 6)], {"gpu": {"count": {"max": 0}}}, (2, 8, 0, "available")),
        ([gpu_node(60, 480, 6)], {"gpu": {"count": {"min": 8}}}, (2, 8, 8, "sold_out")),
        ([gpu_node(60, 480, 0), gpu_node(8, 64, 2)], {"gpu": {}}, (4, 32, 1, "available")),
        ([gpu_node(60, 480, 6)], {"gpu": {"count": {"max": 0}}, "shm_size": 24}, (2, 24, 0, "available")),
    ],
)
def test_an_offer_is_cut_to_the_run(nodes, wanted, expected):
    resources = Resources(cpu={"count": {"min": 2}}, memory={"min": 8})
    resources.MergeFrom(Resources(**wanted))
    (offer,) = offers_of(nodes, resources, to_rent=True)
    assert (offer.cpus, offer.memory, offer.gpu.count, Availability.Enum.Name(offer.availability)) == expected


def test_a_sample_is_read_from_cgroup_v2_and_nvidia_smi():
    answer = "cpu.stat:usage_usec 2500000\nmemory.current:900\nmemory.stat:anon 1\nmemory.stat:inactive_file 200\n"
    sample = sample_of(answer + "gpus:97, 1024, 81920\ngpus:[N/A], 0, 81920\n", 2)
    assert (sample.cpu_seconds, sample.memory, sample.working_set) == (2.5, 900, 700)
    assert [(gpu.HasField("util_percent"), gpu.util_percent, gpu.memory_usage_bytes) for gpu in sample.gpus] == [
        (True, 97, 1 << 30),
        (False, 0, 0),
    ]
    assert not sample_of(answer + "gpus:1, 2, 3\n" * 8, 2).gpus


KUBECONFIG = {
    "current-context": "Lab",
    "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:9", "certificate-authority": "ca.crt"}}],
    "users": [{"name": "u", "user": {"token": "s3cret"}}],
    "contexts": [{"name": "Lab", "context": {"cluster": "c", "user": "u"}}],
}


WITH_PLUGIN = {
    "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:9"}}],
    "users": [{"name": "u", "user": {"exec": {"apiVersion": "v1", "command": "/no/such", "args": ["s3cret"]}}}],
}


def test_default_credentials_are_the_pods_or_else_the_users(tmp_path, monkeypatch):
    spec = BackendSpec(credentials={"from_environment": True})
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    with pytest.raises(clusters.BadKubeconfig, match="is not in a pod"):
        clusters.regions_of(spec)
    (tmp_path / "config").write_text(yaml.safe_dump(KUBECONFIG))
    for name, text in {"ca.crt": "-", "token": "of-the-pod", "namespace": "ml\n"}.items():
        (tmp_path / name).write_text(text)
    configuration, namespace = clusters.way_into(spec, *clusters.regions_of(spec))
    assert (configuration.ssl_ca_cert, namespace) == (str(tmp_path / "ca.crt"), "default")

    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "9")
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_CERT_FILENAME", str(tmp_path / "ca.crt"))
    monkeypatch.setattr(clusters, "OWN_NAMESPACE", tmp_path / "namespace")
    assert clusters.regions_of(spec) == ["in-cluster"]
    configuration, namespace = clusters.way_into(spec, "in-cluster")
    assert (configuration.get_api_key_with_prefix("BearerToken"), namespace) == ("bearer of-the-pod", "ml")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("token: s3cret: [", "not valid YAML"),
        ("- s3cret", "must be what"),
        (yaml.safe_dump(KUBECONFIG | {"contexts": []}), "no context `lab`"),
        (yaml.safe_dump(KUBECONFIG | {"contexts": ["s3cret"]}), "damaged"),
        (yaml.safe_dump(KUBECONFIG), "ca.crt"),
        (yaml.safe_dump(KUBECONFIG | WITH_PLUGIN), "`exec` plugin"),
    ],
)
def test_a_bad_kubeconfig_is_explained_and_not_quoted(text, problem):
    with pytest.raises(clusters.BadKubeconfig, match=problem) as caught:
        clusters.way_into(BackendSpec(credentials={"kubeconfig": text}), "lab")
    assert "s3cret" not in str(caught.value)


def test_bad_settings_are_named():
    settings = {
        "namespace": "../x",
        "schedule_timeout": {"seconds": 900},
        "tolerations": [{"value": "a b", "effect": "No"}],
    }
    spec = BackendSpec(credentials={"access_key": {}}, regions=["a b"], kubernetes=settings)
    assert [each.field.removeprefix("kubernetes.") for each in KUBERNETES.violations(spec)] == [
        "credentials",
        "regions[0]",
        "namespace",
        "schedule_timeout",
        *(f"tolerations[0].{key}" for key in ("key", "value", "effect")),
    ]
