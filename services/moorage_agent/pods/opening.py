"""Gets a pod ready for its job, and opens its gate. Every step may be repeated, and the job still starts once."""

from __future__ import annotations

import asyncio
import base64
import io
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryFile

from docker.auth import INDEX_NAME, INDEX_URL, resolve_repository_name

from moorage.api.jobs.v1.agent_pb2 import Launch
from moorage.wire import pods
from moorage.wire.pods import GATE, OPEN, Pod
from moorage_agent.pods import kit
from moorage_agent.pods.cluster import Cluster, ClusterError
from moorage_agent.pods.entering import Entrance
from moorage_agent.supervision.job import StartFailure

TERMS = "moorage/terms"
EXISTS = 409


@dataclass(frozen=True)
class Terms:
    """What any later agent needs in order to see the job through. They are an annotation of the pod."""

    attempt_id: str
    stop_signal: str
    stop_grace: float
    max_duration: float
    start_timeout: float
    log_quota: int
    gpus: int

    @classmethod
    def of_launch(cls, attempt_id: str, launch: Launch) -> Terms:
        spec = launch.spec
        spans = (each.ToNanoseconds() / 1e9 for each in (spec.stop_grace, spec.max_duration, launch.start_timeout))
        stop_grace, max_duration, start_timeout = spans
        gpus = len(launch.placement.gpu_ids)
        return cls(attempt_id, spec.stop_signal, stop_grace, max_duration, start_timeout, launch.log_quota, gpus)

    @classmethod
    def of_pod(cls, pod: Pod) -> Terms | None:
        text = pod["metadata"].get("annotations", {}).get(TERMS)
        return cls(**json.loads(text)) if text else None


async def open_gate(cluster: Cluster, pod: Pod, terms: Terms, launch: Launch, uploads: Mapping[str, Path]) -> None:
    name, auth = pod["metadata"]["name"], launch.spec.registry_auth
    await cluster.call("PATCH", f"pods/{name}", {"metadata": {"annotations": {TERMS: json.dumps(asdict(terms))}}})
    await _make_secret(cluster, pod, pods.variables_secret(name), "Opaque", kit.variables_of(launch))
    if auth.ByteSize():
        registry = resolve_repository_name(pod["spec"]["containers"][0]["image"])[0]
        login = {"auth": base64.b64encode(f"{auth.username}:{auth.password}".encode()).decode()}
        config = {
            ".dockerconfigjson": json.dumps({"auths": {INDEX_URL if registry == INDEX_NAME else registry: login}})
        }
        await _make_secret(cluster, pod, pods.pull_secret(name), "kubernetes.io/dockerconfigjson", config)
    entrance = Entrance(cluster, name)
    with TemporaryFile() as file:
        await asyncio.to_thread(kit.pack, launch, uploads, file)
        # Two commands, since a tar that a cut link has ended between two members looks whole.
        for script, content in ((f"[ -e {OPEN} ] || {{ {kit.UNPACK}; }}", file), (f": >{OPEN}", io.BytesIO())):
            if problem := await entrance.feed(GATE, script, content):
                raise ClusterError(f"cannot put its files into the pod: {problem}")


async def _make_secret(cluster: Cluster, pod: Pod, name: str, kind: str, values: Mapping[str, str]) -> None:
    """The cluster deletes it with its pod."""
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
    metadata = {"name": name, "labels": pod["metadata"]["labels"], "ownerReferences": [owner]}
    try:
        await cluster.call("POST", "secrets", {"metadata": metadata, "type": kind, "stringData": values})
    except ClusterError as error:
        if error.status in (400, 403, 413, 422):
            raise StartFailure(f"The cluster refuses its secret: {error}", "creating_container_error") from None
        if error.status != EXISTS:
            raise
