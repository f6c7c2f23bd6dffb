"""The pod of one job. It waits at its gate, with its address and its share of a node, until its agent opens that."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from moorage.api.instances.v1.workload_pb2 import Workload
from moorage.api.offers.v1.kubernetes_pb2 import KubernetesSettings
from moorage.api.offers.v1.offers_pb2 import Offer
from moorage.wire import pods
from moorage.wire.job_paths import KIT, LENT, WORKFLOW
from moorage.wire.pods import BUSYBOX, OPEN
from moorage_clouds.contract import Wish
from moorage_clouds.errors import Refused
from moorage_clouds.kubernetes.api import Thing
from moorage_clouds.kubernetes.nodes import GPU_RESOURCES

HELPER_IMAGE = "busybox:1.37.0-musl"
NOBODY = 65534
LARGEST_ID = (1 << 31) - 1

# A fresh disk is root's alone.
_WRITABLE = {"fsGroup": NOBODY, "fsGroupChangePolicy": "OnRootMismatch"}
_WAIT = (
    f"trap 'exit 143' TERM; mkdir -p {LENT} && cp /proc/self/exe {BUSYBOX} && {BUSYBOX} --install -s {LENT} || exit; "
    f"until [ -e {OPEN} ]; do sleep 0.1; done"
)


def pod_spec(name: str, wish: Wish, settings: KubernetesSettings, selectors: Sequence[Mapping[str, str]]) -> Thing:
    workload, offer = wish.workload, wish.offer
    tolerations = [
        {"key": each.key, "operator": "Equal" if each.value else "Exists", "value": each.value, "effect": each.effect}
        for each in settings.tolerations
    ]
    if offer.gpu.count:
        tolerations.append({"key": GPU_RESOURCES[offer.gpu.vendor], "operator": "Exists"})
    terms = [
        {"matchExpressions": [{"key": key, "operator": "In", "values": [value]} for key, value in labels.items()]}
        for labels in selectors
    ]
    volumes, mounts = _storage(workload)
    gate = {
        "name": pods.GATE,
        "image": settings.helper_image or HELPER_IMAGE,
        "command": ["sh", "-c", _WAIT],
        "resources": {"limits": _share(offer)},
        "volumeMounts": mounts[:1],
        "securityContext": {
            "runAsUser": NOBODY,
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    return {
        "initContainers": [gate],
        "containers": [_job(name, wish, mounts)],
        "volumes": volumes,
        "restartPolicy": "Never",
        "shareProcessNamespace": True,  # a container's first process would ignore a stop signal that it has no trap for
        "terminationGracePeriodSeconds": max(1, workload.stop_grace),
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        # A pod that names one does not get those of its service account.
        "imagePullSecrets": [{"name": pods.pull_secret(name)}] * workload.has_registry_auth,
        "securityContext": _WRITABLE if workload.disks and not any(each.adopted for each in workload.disks) else {},
        "tolerations": tolerations,
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}},
    }


def check(workload: Workload) -> None:
    """Raises Refused for a job that a pod cannot run as it asks."""
    _identity(workload.user)
    if workload.own_entrypoint and workload.has_files:
        raise Refused("a pod gets `files` and `repos` only if the run names its `commands` or its `entrypoint`")


def _job(name: str, wish: Wish, mounts: Sequence[Thing]) -> Thing:
    workload, gpu = wish.workload, wish.offer.gpu
    limits = _share(wish.offer) | ({GPU_RESOURCES[gpu.vendor]: str(gpu.count)} if gpu.count else {})
    scratch = {"ephemeral-storage": _size(workload.disk)} if workload.disk else {}
    job = {
        "name": pods.JOB,
        "image": workload.image,
        # The kubelet reads it only when the gate has opened, by when the other nodes' addresses are known.
        "envFrom": [{"secretRef": {"name": pods.variables_secret(name)}}],
        "resources": {"limits": limits, "requests": limits | scratch},
        "volumeMounts": mounts,
        "securityContext": {"privileged": workload.privileged, **_identity(workload.user)},
        "lifecycle": {"preStop": {"exec": {"command": [BUSYBOX, "sh", pods.STOP]}}},
    }
    return job if workload.own_entrypoint else job | {"command": [BUSYBOX, "sh", pods.START]}


def _storage(workload: Workload) -> tuple[list[Thing], list[Thing]]:
    """The kit comes first."""
    sources: dict[str, tuple[Thing, bool]] = {KIT: ({"emptyDir": {}}, False)}
    if workload.has_files:  # which the image's user could not make
        sources[WORKFLOW] = {"emptyDir": {}}, False
    if workload.shm_size:
        sources["/dev/shm"] = {"emptyDir": {"medium": "Memory", "sizeLimit": _size(workload.shm_size)}}, False
    for mount in workload.host_mounts:
        sources[mount.path] = {"hostPath": {"path": mount.source}}, mount.read_only
    for mount in workload.disks:
        sources[mount.path] = {"persistentVolumeClaim": {"claimName": mount.source}}, mount.read_only
    names = {path: f"mount-{number}" for number, path in enumerate(sources)}
    return (
        [{"name": names[path], **source} for path, (source, _) in sources.items()],
        [{"name": names[path], "mountPath": path, "readOnly": read_only} for path, (_, read_only) in sources.items()],
    )


def _identity(user: str) -> dict[str, Any]:
    ids = ["0" if part == "root" else part for part in user.split(":") if part]
    if not all(part.isascii() and part.isdecimal() and int(part[:11]) <= LARGEST_ID for part in ids):
        raise Refused("a pod's `user` must be `root` or a number, as in `1000:1000`")
    return dict(zip(("runAsUser", "runAsGroup"), map(int, ids), strict=False))


def _share(offer: Offer) -> dict[str, str]:
    return {"cpu": str(offer.cpus), "memory": _size(offer.memory)}


def _size(gb: float) -> str:
    return f"{max(1, math.floor(gb * 1024))}Mi"
