"""A backend's configuration as the API's message."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from moorage.api.offers.v1 import backends_pb2 as pb
from moorage.api.offers.v1.gcp_pb2 import GcpSettings, ServiceAccountKey
from moorage.config.problems import KeyPath, key_path
from moorage.config.server import Backend

RENTING = ("aws", "gcp")
MAX_KEY_FILE = 64 << 10

_CREDENTIALS = {
    "aws": {"default": (), "access_key": ("access_key", "secret_key")},
    "gcp": {"default": (), "service_account": ("filename", "data")},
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
    return spec


def backend_problems(backend: Backend) -> Iterator[tuple[KeyPath, str]]:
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
    """Puts the text of the key file that `creds` names in their `data`, or returns why it cannot."""
    creds = backend.creds or {}
    if creds.get("type") != "service_account" or creds.get("data"):
        return []
    try:
        with (folder / os.path.expanduser(creds["filename"])).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_KEY_FILE + 1)
    except OSError as error:  # the name is left out, since it may be the key itself
        return [(("creds", "filename"), f"cannot be read: {error.strerror}")]
    except ValueError:
        text = ""
    if not 0 < len(text) <= MAX_KEY_FILE:
        return [(("creds", "filename"), "must name the JSON key file of a service account")]
    creds["data"] = text
    return []


def key_of(field: str) -> KeyPath:
    """The key that a field of the spec came from."""
    head, _, tail = field.partition(".")
    first, *rest = key_path(tail if head in RENTING and tail else field)
    return (*key_path(_KEY_OF.get(str(first), str(first))), *(() if first == "credentials" else rest))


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
