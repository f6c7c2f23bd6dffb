"""Checks that every request from outside passes before a handler sees it."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from moorage.errors import InvalidArgument, Violation
from moorage_chassis.rpc.weighing import has_more_values

MAX_VALUES = 20_000
MAX_REPORTED_VALUES = 250_000
"""For agents and Envoys."""
# From the year 1970 to 9999 as times, and up to a century as durations: what every later step can hold.
_SECONDS = {"google.protobuf.Timestamp": range(253_402_300_800), "google.protobuf.Duration": range(3_155_760_001)}


def check_weight(raw: bytes, descriptor: Any, most: int) -> None:
    if has_more_values(raw, descriptor, most):
        raise _too_many(most)


def check_request(request: Message) -> None:
    """Refuses what no field may hold, and fields that this server does not know and so would not honour."""
    for count, (path, value) in enumerate(_walk("", request)):
        if count > MAX_VALUES:
            raise _too_many(MAX_VALUES)
        if problem := _problem(value):
            raise InvalidArgument.of(Violation(path or "request", problem))


def mend_report(message: Any) -> None:
    """An agent quotes its host's programs, and would repeat a refused report for ever. So NULs are dropped."""
    texts, parts = _fields_to_mend(message.DESCRIPTOR)
    for name in texts:
        if "\0" in (text := getattr(message, name)):
            setattr(message, name, text.replace("\0", ""))
    for name, is_repeated in parts:
        for item in getattr(message, name) if is_repeated else [getattr(message, name)] * message.HasField(name):
            if problem := _time_problem(item):
                raise InvalidArgument.of(Violation(name, problem))
            mend_report(item)


@cache
def _fields_to_mend(descriptor: Any) -> tuple[list[str], list[tuple[str, bool]]]:
    """Its texts, and its messages but for those that hold only numbers, as most of a host's samples do."""
    texts = [each.name for each in descriptor.fields if each.type == each.TYPE_STRING and not each.is_repeated]
    parts = [(each.name, each.is_repeated) for each in descriptor.fields if _may_need_mending(each.message_type)]
    return texts, parts


def _may_need_mending(descriptor: Any) -> bool:
    if descriptor is None or descriptor.GetOptions().map_entry:
        return False
    has_more = any(each.message_type or each.type == each.TYPE_STRING for each in descriptor.fields)
    return has_more or descriptor.full_name in _SECONDS


def check_span(message: Any, path: str = "") -> None:
    """For one with a `start_time` and an `end_time`."""
    if message.HasField("end_time") and message.end_time.ToNanoseconds() < message.start_time.ToNanoseconds():
        raise InvalidArgument.of(Violation(f"{path}end_time", "must not be before `start_time`"))


def _too_many(most: int) -> InvalidArgument:
    return InvalidArgument(f"A request may hold at most {most:,} values.")


def _problem(value: Any) -> str:
    if isinstance(value, str) and "\0" in value:
        return "must not contain a NUL character"
    if not isinstance(value, Message):
        return ""
    if unknown := UnknownFieldSet(value):
        return f"has a field (number {unknown[0].field_number}) that this server does not know. Upgrade the server"
    return _time_problem(value)


def _time_problem(time: Any) -> str:
    seconds = _SECONDS.get(time.DESCRIPTOR.full_name)
    if seconds and (time.seconds not in seconds or time.nanos not in range(10**9)):
        return "is negative or too large"
    return ""


def _walk(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    yield path, value
    if not isinstance(value, Message):
        return
    for field, content in value.ListFields():
        name = f"{path}.{field.name}" if path else field.name
        if field.message_type and field.message_type.GetOptions().map_entry:
            for key, item in content.items():
                yield name, key
                yield from _walk(f"{name}.{key}", item)
        elif field.is_repeated:
            for index, item in enumerate(content):
                yield from _walk(f"{name}[{index}]", item)
        else:
            yield from _walk(name, content)
