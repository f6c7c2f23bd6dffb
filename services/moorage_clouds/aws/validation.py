"""What can be said against a backend's settings without asking AWS."""

import re
from collections.abc import Iterator, Mapping

from moorage.api.offers.v1.backends_pb2 import AwsSettings, BackendSpec, Credentials, OsImage
from moorage.errors import Violation
from moorage_clouds.aws import tags

_REGION = r"[a-z]{2,4}(-[a-z]+)+-\d+", "a region, such as us-east-1"
_VPC = r"vpc-([0-9a-f]{8}|[0-9a-f]{17})", "a VPC's id, such as vpc-0a1b2c3d"
_SUBNET = r"subnet-([0-9a-f]{8}|[0-9a-f]{17})", "a subnet's id, such as subnet-0a1b2c3d"
_PROFILE = r"[\w+=,.@-]{1,128}", "the name of an instance profile"
_TYPE = r"(?i)[a-z][a-z0-9-]*\.[a-z0-9-]+", "a type of machine, such as i4i.large"
_OWNER = r"self|\d{12}", "`self` or the 12 digits of an account"
_USER = r"[a-z_][a-z0-9_.-]{0,31}", "a user's name, such as ubuntu"
_KEY_ID = r"\w+", "the id of an access key"


def violations(spec: BackendSpec) -> list[Violation]:
    return [
        *(found for index, name in enumerate(spec.regions) for found in _unless(f"regions[{index}]", name, _REGION)),
        *_of_credentials(spec.credentials),
        *_of_tags(spec.tags),
        *_of_network(spec.aws),
        *_of_machines(spec.aws),
    ]


def _unless(field: str, value: str, form: tuple[str, str]) -> Iterator[Violation]:
    pattern, description = form
    if not re.fullmatch(pattern, value, re.ASCII):
        yield Violation(field, f"must be {description}")


def _of_credentials(credentials: Credentials) -> Iterator[Violation]:
    if credentials.HasField("access_key"):
        yield from _unless("credentials.access_key.id", credentials.access_key.id, _KEY_ID)
        if not credentials.access_key.secret.strip():
            yield Violation("credentials.access_key.secret", "must not be empty")
    elif credentials.HasField("from_environment") and not credentials.from_environment:
        yield Violation("credentials.from_environment", "must be true, or left out")
    elif (kind := credentials.WhichOneof("kind")) not in (None, "from_environment"):
        yield Violation(f"credentials.{kind}", "is not for `type: aws`")


def _of_tags(given: Mapping[str, str]) -> Iterator[Violation]:
    if len(given) > tags.ROOM:
        yield Violation("tags", f"must be at most {tags.ROOM}, which is what AWS allows beside Moorage's own")
    for key, value in sorted(given.items()):
        if not 0 < len(key) <= 128:
            yield Violation("tags", "must have keys of 1 to 128 characters")
        elif key == tags.NAME or key.lower().startswith(("aws:", tags.PREFIX)):
            yield Violation(f"tags.{key}", "is reserved, as are `Name` and all keys under `aws:` and `moorage:`")
        elif len(value) > 256:
            yield Violation(f"tags.{key}", "must have at most 256 characters")


def _of_network(settings: AwsSettings) -> Iterator[Violation]:
    if settings.vpc_name and settings.vpc_ids:
        yield Violation("aws.vpc_name", "cannot be used with `vpc_ids`")
    if settings.no_default_vpcs and not (settings.vpc_name or settings.vpc_ids):
        yield Violation("aws.no_default_vpcs", "leaves no VPC to use. Name one with `vpc_name` or `vpc_ids`")
    for region, vpc in sorted(settings.vpc_ids.items()):
        if not re.fullmatch(_REGION[0], region):
            yield Violation(f"aws.vpc_ids.{region}", "is not a region, such as us-east-1")
        yield from _unless(f"aws.vpc_ids.{region}", vpc, _VPC)
    for index, subnet in enumerate(settings.subnet_ids):
        yield from _unless(f"aws.subnet_ids[{index}]", subnet, _SUBNET)


def _of_machines(settings: AwsSettings) -> Iterator[Violation]:
    if settings.iam_instance_profile:
        yield from _unless("aws.iam_instance_profile", settings.iam_instance_profile, _PROFILE)
    if settings.HasField("cpu_image"):
        yield from _of_image("aws.cpu_image", settings.cpu_image)
    if settings.HasField("nvidia_image"):
        yield from _of_image("aws.nvidia_image", settings.nvidia_image)
    for index, name in enumerate(settings.experimental_instance_types):
        yield from _unless(f"aws.experimental_instance_types[{index}]", name, _TYPE)


def _of_image(field: str, image: OsImage) -> Iterator[Violation]:
    if not image.name:
        yield Violation(f"{field}.name", "must not be empty")
    if image.owner:
        yield from _unless(f"{field}.owner", image.owner, _OWNER)
    yield from _unless(f"{field}.user", image.user, _USER)
