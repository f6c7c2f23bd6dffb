"""Protobuf messages as values."""

from __future__ import annotations

import base64
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

MessageT = TypeVar("MessageT", bound=Message)


def copy_of(message: MessageT) -> MessageT:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def as_word(message: Message) -> str:
    """For people to paste."""
    return base64.urlsafe_b64encode(message.SerializeToString()).decode().rstrip("=")


def from_word(kind: type[MessageT], text: str) -> MessageT:
    """Empty if it cannot be read."""
    try:
        return kind.FromString(base64.urlsafe_b64decode("".join(text.split()) + "=="))
    except (ValueError, DecodeError):
        return kind()
