"""How two specs differ, and what of a spec may be shown."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from moorage.api.common.v1.changes_pb2 import Change
from moorage.wire.messages import MessageT, copy_of

MAX_CHANGES = 200
MAX_VALUE = 500

_SECRET_FIELDS = ("secret_env", "username", "password", "private_key")
# Messages that mean something even if they are empty.
_SWITCHES = ("retry", "acme")


def map_secrets(spec: MessageT, replacement: Callable[[str], str]) -> MessageT:
    """A copy, with another value for each secret that it holds."""

    def visit(message: Message) -> None:
        for field, value in message.ListFields():
            is_map = field.message_type and field.message_type.GetOptions().map_entry
            if field.name in _SECRET_FIELDS and is_map:
                value.update({name: replacement(value[name]) for name in sorted(value)})
            elif field.name in _SECRET_FIELDS:
                setattr(message, field.name, replacement(value))
            elif field.message_type and not is_map:
                for part in value if field.is_repeated else [value]:
                    visit(part)

    visit(copy := copy_of(spec))
    return copy


def without_secrets(spec: MessageT) -> MessageT:
    return map_secrets(spec, lambda secret: "")


def changes(before: MessageT, after: MessageT, policy: str = "") -> list[Change]:
    old, new, old_open, new_open = map(_leaves_of, (before, after, without_secrets(before), without_secrets(after)))

    def shown(field: str, whole: dict[str, str], public: dict[str, str], secret: str) -> str:
        if (value := whole.get(field)) is None:
            return ""
        if value != public.get(field):
            return secret
        return f"content {value[:8]}" if field.endswith("].upload") else value[:MAX_VALUE] or '""'

    return [
        Change(
            field=field,
            before=shown(field, old, old_open, "(a secret)"),
            after=shown(field, new, new_open, "(a new secret)"),
            policy=policy,
        )
        for field in sorted(old.keys() | new.keys())
        if old.get(field) != new.get(field)
    ][:MAX_CHANGES]


def _leaves_of(spec: Message) -> dict[str, str]:
    def leaves(path: str, value: Any) -> Iterator[tuple[str, str]]:
        if value == {} and path.rpartition(".")[2] in _SWITCHES:
            yield path, "on"
        elif isinstance(value, dict):
            for key, item in value.items():
                yield from leaves(f"{path}.{key}" if path else key, item)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                yield from leaves(f"{path}[{index}]", item)
        else:
            yield path, value if isinstance(value, str) else json.dumps(value)

    return dict(leaves("", MessageToDict(spec, preserving_proto_field_name=True)))
