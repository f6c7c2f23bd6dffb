"""What the provider that makes a job's pod and the agent that runs the job in it agree on."""

from __future__ import annotations

import hashlib
import re
from datetime import datetime, timedelta
from typing import Any

from moorage.wire.job_paths import KIT, LENT

Pod = dict[str, Any]
"""As the cluster's API has it."""

GATE = "gate"
"""The init container. It holds the job back until `OPEN` exists."""
JOB = "job"

BUSYBOX = f"{LENT}/busybox"
OPEN = f"{KIT}/open"
START = f"{KIT}/start"
STOP = f"{KIT}/stop"

MAX_WORDS = 400
PATIENCE = timedelta(minutes=1)

_LABEL = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?")
_LASTING = re.compile(r"not found|unauthorized|denied|forbidden|invalid|no match for platform|non-root", re.IGNORECASE)
_CANNOT_PULL = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_CANNOT_CREATE = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_DISRUPTIONS = {
    "PreemptionByScheduler": "the cluster gave its place to a pod of higher priority",
    "EvictionByEvictionAPI": "it was evicted, as when its node is drained",
    "DeletionByTaintManager": "it was evicted, since its node is tainted or lost",
    "DeletionByPodGC": "its node has left the cluster",
}


def is_label(text: str) -> bool:
    return bool(_LABEL.fullmatch(text))


def owner_labels(installation: str, project: str) -> dict[str, str]:
    name = project if is_label(project) else hashlib.sha256(project.encode()).hexdigest()[:32]
    return {"moorage/installation": installation, "moorage/project": name}


def selector_of(labels: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())


def variables_secret(pod_name: str) -> str:
    return f"{pod_name}-env"


def pull_secret(pod_name: str) -> str:
    return f"{pod_name}-pull"


def state_of(pod: Pod, container: str) -> dict[str, Any]:
    """It has one of `waiting`, `running` and `terminated`, or nothing."""
    statuses = pod["status"].get("initContainerStatuses" if container == GATE else "containerStatuses", ())
    return next((dict(each["state"]) for each in statuses if each["name"] == container), {})


def condition_of(thing: dict[str, Any], kind: str) -> dict[str, Any]:
    return next((dict(each) for each in thing["status"].get("conditions", ()) if each["type"] == kind), {})


def is_past_gate(pod: Pod) -> bool:
    return bool(state_of(pod, GATE).get("terminated", {}).get("exitCode") == 0)


def has_ended(pod: Pod) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def is_stranded(pod: Pod, now: datetime) -> bool:
    """A node that is lost never says that its pods have ended."""
    deadline = pod["metadata"].get("deletionTimestamp")
    return bool(deadline) and now > time_of(deadline) + PATIENCE


def obstacle_of(pod: Pod, container: str, now: datetime) -> str:
    """Why the node cannot start the container. The kubelet gets some time to overcome what may pass."""
    since = (
        pod["status"].get("startTime")
        if container == GATE
        else state_of(pod, GATE).get("terminated", {}).get("finishedAt")
    )
    trouble = _trouble_of(pod, container)
    return trouble if _LASTING.search(trouble) or (since and now > time_of(since) + PATIENCE) else ""


def _trouble_of(pod: Pod, container: str) -> str:
    waiting = state_of(pod, container).get("waiting", {})
    if waiting.get("reason") in _CANNOT_CREATE:
        return f"cannot make the container: {brief(waiting.get('message', ''))}"
    if waiting.get("reason") not in _CANNOT_PULL:
        return ""
    containers = (*pod["spec"]["initContainers"], *pod["spec"]["containers"])
    image = next(each["image"] for each in containers if each["name"] == container)
    # Each layer of the kubelet and the runtime puts the image's name before the cause.
    cause = waiting.get("message", waiting["reason"]).rpartition(f'{image}": ')[2]
    return f"cannot pull `{image}`: {brief(cause)}"


def disruption_of(pod: Pod) -> str:
    """Why the cluster is ending the pod, or has."""
    status, condition = pod["status"], condition_of(pod, "DisruptionTarget")
    if status.get("reason") == "Evicted":
        return f"its node evicted it: {brief(status.get('message', ''))}"
    if condition.get("status") == "True":
        return _DISRUPTIONS.get(
            condition.get("reason", ""), f"its node ended it: {brief(condition.get('message', ''))}"
        )
    return ""


def time_of(text: str) -> datetime:
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def brief(message: str) -> str:
    return " ".join(message.split())[:MAX_WORDS].rstrip(".")
