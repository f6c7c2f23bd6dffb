"""What a cluster's nodes have, and what is free of it."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpuhunt import KNOWN_NVIDIA_GPUS
from kubernetes.utils import parse_quantity

from moorage.api.offers.v1.kubernetes_pb2 import Toleration
from moorage.api.offers.v1.offers_pb2 import Accelerators, Offer
from moorage.units import GB
from moorage.wire.gpu_names import amd_name, nominal_memory, nvidia_name
from moorage.wire.pods import condition_of
from moorage_clouds.contract import Node
from moorage_clouds.kubernetes.api import Api, Thing

GPU_RESOURCES = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu"}
ARCHES = {"amd64": "x86", "arm64": "arm"}
ARCH = "kubernetes.io/arch"
TYPE = "node.kubernetes.io/instance-type"
NVIDIA_MODEL, NVIDIA_MEMORY = "nvidia.com/gpu.product", "nvidia.com/gpu.memory"
AMD_MODEL, AMD_MEMORY = "amd.com/gpu.product-name", "amd.com/gpu.vram"
GKE_MODEL = "cloud.google.com/gke-accelerator"
UNNAMED_GPU = "GPU"

_KIND_LABELS = (ARCH, TYPE, NVIDIA_MODEL, NVIDIA_MEMORY, AMD_MODEL, AMD_MEMORY, GKE_MODEL)
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_SIZE_IN_NAME = re.compile(r"(\d+)GB")


def stock_of(api: Api, tolerations: Sequence[Toleration]) -> Iterator[Node]:
    taken: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for pod in api.listed("/api/v1/pods", fieldSelector=_UNFINISHED):
        taken[pod["spec"].get("nodeName", "")].update(_requests_of(pod["spec"]))
    for node in api.listed("/api/v1/nodes"):
        labels, has = node["metadata"].get("labels", {}), _amounts(node["status"].get("allocatable", {}))
        barring = {taint["key"] for taint in node["spec"].get("taints", ()) if _bars(taint, tolerations)}
        is_up = condition_of(node, "Ready").get("status") == "True" and not node["spec"].get("unschedulable")
        whole = _offer_of(labels, has, has)
        if is_up and _can_run_jobs(labels) and barring <= {GPU_RESOURCES.get(whole.gpu.vendor)}:
            yield Node(whole, _offer_of(labels, has, has - taken[node["metadata"]["name"]]), gpus_only=bool(barring))


def selectors_for(api: Api, offer: Offer) -> list[dict[str, str]]:
    """The labels of each kind of node that the offer was cut from. A node that is added later will do as well."""
    kinds: list[dict[str, str]] = []
    for node in api.listed("/api/v1/nodes"):
        labels, has = node["metadata"].get("labels", {}), _amounts(node["status"].get("allocatable", {}))
        whole, kind = _offer_of(labels, has, has), {key: labels[key] for key in _KIND_LABELS if key in labels}
        same_gpu = (whole.gpu.name, whole.gpu.memory) == (offer.gpu.name, offer.gpu.memory) or not offer.gpu.count
        if (whole.instance_type, whole.arch) == (offer.instance_type, offer.arch) and same_gpu and kind not in kinds:
            kinds.append(kind)
    return kinds


def _can_run_jobs(labels: Mapping[str, str]) -> bool:
    return labels.get(ARCH) in ARCHES and labels.get("kubernetes.io/os", "linux") == "linux"


def _offer_of(labels: Mapping[str, str], has: Counter[str], amounts: Counter[str]) -> Offer:
    offer = Offer(arch=ARCHES.get(labels.get(ARCH, ""), ""), cpus=amounts["cpu"] // 1000)
    offer.memory = math.floor(amounts["memory"] / 1000 / GB * 10) / 10
    if vendor := next((vendor for vendor, resource in GPU_RESOURCES.items() if has[resource]), None):
        offer.gpu.CopyFrom(_nvidia_gpu(labels) if vendor == "nvidia" else _amd_gpu(labels))
        offer.gpu.vendor, offer.gpu.count = vendor, amounts[GPU_RESOURCES[vendor]] // 1000
    offer.instance_type = labels.get(TYPE) or f"{offer.gpu.name or 'cpu'}-node".lower()
    return offer


def _nvidia_gpu(labels: Mapping[str, str]) -> Accelerators:
    """A label cannot hold the spaces of the driver's name."""
    model = labels.get(NVIDIA_MODEL) or labels.get(GKE_MODEL, "").upper().replace("TESLA-", "")
    gpu = Accelerators(name=nvidia_name(model.replace("-", " ")) or UNNAMED_GPU)
    known = [each for each in KNOWN_NVIDIA_GPUS if each.name == gpu.name]
    if labels.get(NVIDIA_MEMORY, "").isdecimal():
        gpu.memory = nominal_memory(int(labels[NVIDIA_MEMORY]) / 1024)
    elif named := _SIZE_IN_NAME.search(model):
        gpu.memory = int(named[1])
    else:
        gpu.memory = min((each.memory for each in known), default=0)
    if known:
        gpu.compute_capability.major, gpu.compute_capability.minor = known[0].compute_capability
    return gpu


def _amd_gpu(labels: Mapping[str, str]) -> Accelerators:
    size = labels.get(AMD_MEMORY, "").removesuffix("G")
    name = amd_name(labels.get(AMD_MODEL, "").replace("_", " ")) or UNNAMED_GPU
    return Accelerators(name=name, memory=nominal_memory(int(size)) if size.isdecimal() else 0)


def _bars(taint: Thing, tolerations: Sequence[Toleration]) -> bool:
    return taint["effect"] != "PreferNoSchedule" and not any(
        each.key == taint["key"] and each.value in ("", taint.get("value")) and each.effect in ("", taint["effect"])
        for each in tolerations
    )


def _requests_of(spec: Thing) -> Counter[str]:
    """As the scheduler counts: sidecars add to the containers, and other init containers run one at a time."""
    lasting, peak = Counter[str](), Counter[str]()
    inits = spec.get("initContainers", ())
    for container in (*inits, *spec["containers"]):
        own = _amounts(container.get("resources", {}).get("requests", {}))
        if container in inits and container.get("restartPolicy") != "Always":
            peak |= own + lasting
        else:
            lasting += own
    return (lasting | peak) + _amounts(spec.get("overhead", {}))


def _amounts(quantities: Mapping[str, Any]) -> Counter[str]:
    """In thousandths."""
    return Counter({name: int(parse_quantity(text) * 1000) for name, text in quantities.items()})
