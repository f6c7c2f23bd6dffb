"""What can be said against a backend's settings without asking GCP."""

import json
import re
from collections.abc import Iterator, Mapping

from moorage.api.offers.v1.backends_pb2 import BackendSpec, Credentials
from moorage.api.offers.v1.gcp_pb2 import GcpSettings
from moorage.errors import Violation
from moorage_clouds.gcp import labels, names

MOST_EXTRA_VPCS = 8

_REGION = names.REGION, "a region, such as us-central1"
_PROJECT = names.PROJECT, "a project's id, such as research-123456"
_NETWORK = names.NAME, "the name of a network, such as ml-net"
_SUBNETWORK = names.NAME, "the name of a subnetwork, such as ml-central"
_ACCOUNT = re.compile(r"[a-z0-9._-]+@[a-z0-9.-]+\.gserviceaccount\.com"), "the email address of a service account"
_KEY_FIELDS = ("client_email", "private_key", "token_uri")


def violations(spec: BackendSpec) -> list[Violation]:
    return [
        *(found for index, name in enumerate(spec.regions) for found in _unless(f"regions[{index}]", name, _REGION)),
        *_of_credentials(spec.credentials),
        *_of_tags(spec.tags),
        *_of_project(spec.gcp),
        *_of_network(spec.gcp),
    ]


def _unless(field: str, value: str, form: tuple[re.Pattern[str], str]) -> Iterator[Violation]:
    pattern, description = form
    if not pattern.fullmatch(value):
        yield Violation(field, f"must be {description}")


def _of_credentials(credentials: Credentials) -> Iterator[Violation]:
    kind = credentials.WhichOneof("kind")
    if kind == "service_account":
        if not _is_key(credentials.service_account.text):
            yield Violation("credentials.service_account.text", "must have the JSON key of a service account")
    elif kind == "from_environment":
        if not credentials.from_environment:
            yield Violation("credentials.from_environment", "must be true, or left out")
    elif kind:
        yield Violation(f"credentials.{kind}", "is not for `type: gcp`")


def _is_key(text: str) -> bool:
    try:
        key = json.loads(text)
    except (ValueError, RecursionError):
        return False
    if not isinstance(key, dict) or key.get("type") != "service_account":
        return False
    return all(isinstance(key.get(field), str) and key[field] for field in _KEY_FIELDS)


def _of_tags(given: Mapping[str, str]) -> Iterator[Violation]:
    for key, value in sorted(given.items()):
        if key.startswith(labels.PREFIX):
            yield Violation(f"tags.{key}", f"is reserved, as are all keys that start with `{labels.PREFIX}`")
        elif not labels.KEY.fullmatch(key):
            yield Violation(f"tags.{key}", "must be a key that starts with a letter, and has no capitals")
        elif not labels.VALUE.fullmatch(value):
            yield Violation(f"tags.{key}", f"must be up to {labels.LONGEST} lower-case letters, digits, `_` and `-`")


def _of_project(settings: GcpSettings) -> Iterator[Violation]:
    if settings.project_id:
        yield from _unless("gcp.project_id", settings.project_id, _PROJECT)
    else:
        yield Violation("gcp.project_id", "is required")
    if settings.vm_service_account:
        yield from _unless("gcp.vm_service_account", settings.vm_service_account, _ACCOUNT)


def _of_network(settings: GcpSettings) -> Iterator[Violation]:
    if settings.vpc_name:
        yield from _unless("gcp.vpc_name", settings.vpc_name, _NETWORK)
    if settings.vpc_project_id:
        yield from _unless("gcp.vpc_project_id", settings.vpc_project_id, _PROJECT)
    for region, name in sorted(settings.subnetworks.items()):
        if not names.REGION.fullmatch(region):
            yield Violation(f"gcp.subnetworks.{region}", f"is not {_REGION[1]}")
        yield from _unless(f"gcp.subnetworks.{region}", name, _SUBNETWORK)
    used = {settings.vpc_name or "default"}
    for key, most in (("extra_vpcs", MOST_EXTRA_VPCS), ("roce_vpcs", 1)):
        if len(networks := getattr(settings, key)) > most:
            yield Violation(f"gcp.{key}", f"may name at most {most}")
        for index, name in enumerate(networks):
            yield from _unless(f"gcp.{key}[{index}]", name, _NETWORK)
            if name in used:
                yield Violation(f"gcp.{key}[{index}]", "is used already, and each card needs a network of its own")
            used.add(name)
