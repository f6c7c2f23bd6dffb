"""The API reference: a page for each package of protos, made from their comments."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.descriptor import EnumDescriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto

from moorage.api.common.v1.access_pb2 import Permission
from scripts import public_api
from scripts.public_api import OWN_PACKAGES, comment_on, owner, short_name

FOLDER = public_api.ROOT / "docs" / "api"
NOTE = "<!-- scripts/write_reference.py writes this page from the comments in protos/. -->"


def pages() -> dict[Path, str]:
    ends = [end for method in public_api.methods() for end in (method.input_type, method.output_type)]
    kinds = sorted(public_api.types_within([*ends, Permission.DESCRIPTOR]), key=short_name)
    return {FOLDER / f"{name}.md": "\n".join(_page(name, kinds)) + "\n" for name in sorted(set(map(owner, kinds)))}


def _page(name: str, kinds: list[Any]) -> Iterator[str]:
    own = [kind for kind in kinds if owner(kind) == name]
    yield f"# {own[0].file.package}\n\n{NOTE}\n\n[API and SDK](../api.md) has the conventions, and the other packages."
    for service in (service for service in public_api.services() if owner(service) == name):
        yield f"\n## {service.name}\n\n{_text(comment_on(service))}"
        for method in service.methods:
            yield from _method(method)
    yield "\n## Types"
    for kind in own:
        yield f"\n### {short_name(kind)}\n\n{_text(comment_on(kind))}"
        if isinstance(kind, EnumDescriptor):
            yield "\n| Value | Meaning |\n|---|---|"
            yield from (_row(f"`{value.name}`", _text(comment_on(value))) for value in kind.values)
        elif kind.fields:
            yield "\n| Field | Type | Meaning |\n|---|---|---|"
            yield from map(_field, kind.fields)


def _method(method: Any) -> Iterator[str]:
    route, permission = public_api.route_of(method), public_api.permission_of(method)
    yield f"\n### {method.name}\n\n{_text(comment_on(method))}"
    yield "\n| Route | Permission | Request | Reply |\n|---|---|---|---|"
    yield _row(
        f"`{route.verb.upper()} {route.path}`" if route else "gRPC only",
        _link(permission.type, permission.name.removeprefix("PERMISSION_").replace("_", " ").lower()),
        "stream of " * method.client_streaming + _link(method.input_type),
        "stream of " * method.server_streaming + _link(method.output_type),
    )


def _field(field: Any) -> str:
    kind = _type_of(public_api.value_of(field))
    if public_api.is_map(field):
        kind = f"map of {_type_of(field.message_type.fields_by_name['key'])} to {kind}"
    elif field.is_repeated:
        kind = f"list of {kind}"
    elif field.containing_oneof and not public_api.rivals_of(field):
        kind = f"optional {kind}"
    return _row(f"`{field.name}`", kind, _text(public_api.meaning_of(field)))


def _type_of(field: Any) -> str:
    named = field.message_type or field.enum_type
    return _link(named) if named else FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()


def _link(kind: Any, label: str = "") -> str:
    if not kind.full_name.startswith(OWN_PACKAGES):
        return str(kind.name)
    return f"[{label or short_name(kind)}]({owner(kind)}.md#{short_name(kind).lower().replace('.', '')})"


def _text(comment: str) -> str:
    """Outside code, Markdown would take `<` for a tag, and two `$` for a formula."""
    return re.sub(r"(`[^`]*`)|([<$*])", lambda match: match[1] or f"\\{match[2]}", comment)


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
