"""A backend's configuration as the API's message."""

from collections.abc import Iterator
from typing import Any

from moorage.api.offers.v1 import backends_pb2 as pb
from moorage.config.problems import KeyPath, key_path
from moorage.config.server import Backend

RENTING = ("aws",)

_CREDENTIALS = {"default": (), "access_key": ("access_key", "secret_key")}
_KEY_OF = {
    "credentials": "creds",
    "no_default_vpcs": "default_vpcs",
    "private_ips": "public_ips",
    "cpu_image": "os_images.cpu",
    "nvidia_image": "os_images.nvidia",
}


def backend_spec(backend: Backend) -> pb.BackendSpec:
    """`backend_problems` must have found nothing."""
    spec = pb.BackendSpec(type=backend.type, regions=backend.regions, tags=backend.tags)
    if backend.type not in RENTING:
        return spec
    if backend.creds and backend.creds["type"] == "default":
        spec.credentials.from_environment = True
    elif backend.creds:
        key = pb.AccessKey(id=backend.creds["access_key"].strip(), secret=backend.creds["secret_key"].strip())
        spec.credentials.access_key.CopyFrom(key)
    same = {"vpc_name", "vpc_ids", "subnet_ids", "iam_instance_profile", "experimental_instance_types"}
    images: dict[str, Any] = {f"{kind}_image": image for kind, image in backend.os_images.items()}
    switches: dict[str, Any] = {"no_default_vpcs": not backend.default_vpcs, "private_ips": not backend.public_ips}
    spec.aws.CopyFrom(pb.AwsSettings(**backend.model_dump(include=same), **images, **switches))
    return spec


def backend_problems(backend: Backend) -> Iterator[tuple[KeyPath, str]]:
    if backend.creds is None:
        return
    if (kind := str(backend.creds.get("type"))) not in _CREDENTIALS:
        yield ("creds", "type"), f"must be `{'` or `'.join(_CREDENTIALS)}`"
        return
    for key in sorted(backend.creds.keys() - {"type", *_CREDENTIALS[kind]}):
        yield ("creds", key), f"is not for `type: {kind}`"
    for key in _CREDENTIALS[kind]:
        if not isinstance(backend.creds.get(key), str):
            yield ("creds", key), "is required, as text"


def key_of(field: str) -> KeyPath:
    """The key that a field of the spec came from."""
    first, *rest = key_path(field.removeprefix("aws."))
    return (*key_path(_KEY_OF.get(str(first), str(first))), *(() if first == "credentials" else rest))
