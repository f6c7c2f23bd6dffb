"""The public services as their protos describe them, for the reference, the OpenAPI description and the stubs."""

import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from google.api import annotations_pb2
from google.protobuf.descriptor import Descriptor, EnumDescriptor, EnumValueDescriptor, ServiceDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from moorage.api.common.v1 import access_pb2
from moorage.wire.contracts import public_services

ROOT = Path(__file__).parents[1]
BUF = Path(sys.executable).with_name("buf")
OWN_PACKAGES = "moorage.api."
NAMED_PARTS = ("service", "method", "message_type", "nested_type", "field", "oneof_decl", "enum_type", "value")


@dataclass(frozen=True)
class Route:
    verb: str
    path: str
    has_body: bool

    @property
    def variables(self) -> list[str]:
        return re.findall(r"\{(\w+)\}", self.path)


def services() -> list[ServiceDescriptor]:
    """Without those that Envoy defines, which have stubs and a reference of their own."""
    own = (service for service in public_services() if service.full_name.startswith(OWN_PACKAGES))
    return sorted(own, key=lambda service: service.full_name)


def methods() -> list[Any]:
    return [method for service in services() for method in service.methods]


def route_of(method: Any) -> Route | None:
    rule = method.GetOptions().Extensions[annotations_pb2.http]
    if not (verb := rule.WhichOneof("pattern")):
        return None
    path = getattr(rule, verb)
    if rule.body not in ("", "*") or rule.response_body or rule.additional_bindings or re.search(r"\{\w+[.=]", path):
        raise ValueError(f"{method.full_name} has a kind of route that scripts/public_api.py cannot describe yet.")
    return Route(verb, path, bool(rule.body))


def permission_of(method: Any) -> EnumValueDescriptor:
    return access_pb2.Permission.DESCRIPTOR.values_by_number[method.GetOptions().Extensions[access_pb2.permission]]


def is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def value_of(field: Any) -> Any:
    """The field that has a map's values. Any other field stands for itself."""
    return field.message_type.fields_by_name["value"] if is_map(field) else field


def rivals_of(field: Any) -> list[str]:
    """The other fields of its `oneof`."""
    return [other.name for other in field.containing_oneof.fields if other != field] if field.containing_oneof else []


def types_within(messages: Iterable[Descriptor]) -> list[Any]:
    """Those messages and every message and enum that they hold, but for Google's."""
    found: dict[str, Descriptor | EnumDescriptor] = {}
    pending: list[Any] = list(messages)
    for each in pending:
        if each and each.full_name.startswith(OWN_PACKAGES) and each.full_name not in found:
            found[each.full_name] = each
            values = map(value_of, getattr(each, "fields", ()))
            pending.extend(value.message_type or value.enum_type for value in values)
    return list(found.values())


def short_name(kind: Any) -> str:
    """`RunStatus`, for `moorage.api.jobs.v1.RunStatus.Enum`."""
    return str(kind.full_name.removeprefix(f"{kind.file.package}.").removesuffix(".Enum"))


def owner(kind: Any) -> str:
    """`jobs`, for the same."""
    return str(kind.full_name.removeprefix(OWN_PACKAGES).partition(".")[0])


def comment_on(part: Any) -> str:
    """On one line."""
    name = f"{part.type.full_name}.{part.name}" if isinstance(part, EnumValueDescriptor) else part.full_name
    lines = _comments().get(name, "").splitlines()
    return " ".join(word for line in lines if "buf:lint:" not in line for word in line.split())


def meaning_of(field: Any) -> str:
    rivals = " or ".join(f"`{name}`" for name in rivals_of(field))
    return f"{comment_on(field)} Not with {rivals}." if rivals else comment_on(field)


@cache
def _comments() -> dict[str, str]:
    """By full name. Compiled stubs have none, so buf reads the protos again."""
    image = subprocess.check_output([BUF, "build", "protos", "--as-file-descriptor-set", "--output", "-"], cwd=ROOT)
    comments = {}
    for file in FileDescriptorSet.FromString(image).file:
        by_path = {tuple(place.path): place.leading_comments for place in file.source_code_info.location}
        comments.update({name: by_path.get(path, "") for name, path in _parts(file, file.package, ())})
    return comments


def _parts(parent: Any, name: str, path: tuple[int, ...]) -> Iterator[tuple[str, tuple[int, ...]]]:
    for kind, parts in parent.ListFields():
        for index, part in enumerate(parts if kind.name in NAMED_PARTS else ()):
            found = f"{name}.{part.name}", (*path, kind.number, index)
            yield found
            yield from _parts(part, *found)
