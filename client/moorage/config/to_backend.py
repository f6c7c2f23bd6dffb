"""A backend's configuration as the API's message."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from moorage.api.offers.v1 import backends_pb2 as pb
from moorage.api.offers.v1.gcp_pb2 import GcpSettings, ServiceAccountKey
from moorage.api.offers.v1.kubernetes_pb2 import KubernetesSettings
from moorage.config.backend import Backend
from moorage.config.problems import KeyPath, key_path
from moorage.config.to_parts import seconds

RENTING = ("aws", "gcp", "kubernetes")
MAX_KEY_FILE = 1 << 20
NO_JUMP = "pods are reached through the cluster's API"

_CREDENTIALS: dict[str, dict[str, tuple[str, ...]]] = {
    "aws": {"default": (), "access_key": ("access_key", "secret_key")},
    "gcp": {"default": (), "service_account": ("filename", "data")},
    "kubernetes": {"default": ()},
}
_KEY_OF = {
    "credentials": "creds",
    "no_default_vpcs": "default_vpcs",
    "no_nat_check": "nat_check",
    "private_ips": "public_ips",
    "cpu_image": "os_images.cpu",
    "nvidia_image": "os_images.nvidia",
}


def backend_spec(backend: Backend) -> pb.BackendSpec:
    """`backend_problems` and then `read_key` must have found nothing."""
    spec = pb.BackendSpec(type=backend.type, regions=backend.regions, tags=backend.tags)
    if backend.type in RENTING and backend.creds:
        spec.credentials.CopyFrom(_credentials(backend.creds))
    if backend.type == "aws":
        spec.aws.CopyFrom(_aws_settings(backend))
    elif backend.type == "gcp":
        spec.gcp.CopyFrom(_gcp_settings(backend))
    elif backend.type == "kubernetes":
        spec.kubernetes.CopyFrom(_kubernetes_settings(backend))
        spec.regions.extend(each["name"] if isinstance(each, dict) else each for each in backend.contexts)
        if not backend.creds:
            spec.credentials.kubeconfig = backend.kubeconfig["data"]
    return spec


def backend_problems(backend: Backend) -> Iterator[tuple[KeyPath, str]]:
    if backend.type == "kubernetes":
        yield from _cluster_problems(backend)
    if backend.creds is None:
        return
    kinds = _CREDENTIALS[backend.type]
    if (kind := str(backend.creds.get("type"))) not in kinds:
        yield ("creds", "type"), f"must be `{'` or `'.join(kinds)}`"
        return
    for key in sorted(backend.creds.keys() - {"type", *kinds[kind]}):
        yield ("creds", key), f"is not for `type: {kind}`"
    either = ["data" if backend.creds.get("data") else "filename"]
    for key in either if kind == "service_account" else kinds[kind]:
        if not isinstance(backend.creds.get(key), str):
            yield ("creds", key), "is required, as text"


def read_key(backend: Backend, folder: Path) -> list[tuple[KeyPath, str]]:
    """Puts the text of the file that `creds` or `kubeconfig` names in its `data`, or returns why it cannot."""
    key, kind = (
        ("kubeconfig", "a kubeconfig")
        if any(backend.kubeconfig.values())
        else ("creds", "the JSON key of a service account")
    )
    creds: dict[str, Any] = getattr(backend, key) or {}
    if "filename" not in creds or creds.get("data"):
        return []
    try:
        with (folder / os.path.expanduser(creds["filename"])).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_KEY_FILE + 1)
    except OSError as error:  # the name is left out, since it may be the key itself
        return [((key, "filename"), f"cannot be read: {error.strerror}")]
    except ValueError:
        text = ""
    if not 0 < len(text) <= MAX_KEY_FILE:
        return [((key, "filename"), f"must name {kind}, in UTF-8 and under 1MB")]
    creds["data"] = text
    return []


def key_of(field: str) -> KeyPath:
    """The key that a field of the spec came from."""
    head, _, tail = field.partition(".")
    first, *rest = key_path(tail if head in RENTING and tail else field)
    return (*key_path(_KEY_OF.get(str(first), str(first))), *(() if first == "credentials" else rest))


def _cluster_problems(backend: Backend) -> Iterator[tuple[KeyPath, str]]:
    if bool(any(backend.kubeconfig.values())) == bool(backend.creds):
        yield ("kubeconfig",), "or else `creds: {type: default}` is required, and not both"
    if backend.contexts and backend.regions:
        yield ("regions",), "means the same as `contexts`. Remove it"
    for index, toleration in enumerate(backend.tolerations):
        if toleration.get("operator") not in (None, "Equal" if "value" in toleration else "Exists"):
            yield ("tolerations", index, "operator"), "must be `Equal` with a `value`, and `Exists` without"
    for index, context in enumerate(backend.contexts):
        if isinstance(context, dict) and context.get("proxy_jump"):
            yield ("contexts", index, "proxy_jump"), f"is refused: {NO_JUMP}. Remove it"
        elif isinstance(context, dict) and not isinstance(context.get("name"), str):
            yield ("contexts", index, "name"), "is required, as text"


def _kubernetes_settings(backend: Backend) -> KubernetesSettings:
    same = backend.model_dump(include={"namespace", "tolerations", "helper_image"})
    for toleration in same["tolerations"]:
        toleration.pop("operator", None)  # its `value` says the same
    return KubernetesSettings(**same, schedule_timeout=seconds(backend.schedule_timeout))


def _credentials(creds: dict[str, Any]) -> pb.Credentials:
    if creds["type"] == "access_key":
        return pb.Credentials(
            access_key=pb.AccessKey(id=creds["access_key"].strip(), secret=creds["secret_key"].strip())
        )
    if creds["type"] == "service_account":
        return pb.Credentials(service_account=ServiceAccountKey(text=creds["data"]))
    return pb.Credentials(from_environment=True)


def _aws_settings(backend: Backend) -> pb.AwsSettings:
    same = {"vpc_name", "vpc_ids", "subnet_ids", "iam_instance_profile", "experimental_instance_types"}
    images: dict[str, Any] = {f"{kind}_image": image for kind, image in backend.os_images.items()}
    switches: dict[str, Any] = {"no_default_vpcs": not backend.default_vpcs, "private_ips": not backend.public_ips}
    return pb.AwsSettings(**backend.model_dump(include=same), **images, **switches)


def _gcp_settings(backend: Backend) -> GcpSettings:
    same = backend.model_dump(include=set(GcpSettings.DESCRIPTOR.fields_by_name))
    return GcpSettings(**same, private_ips=not backend.public_ips, no_nat_check=not backend.nat_check)
