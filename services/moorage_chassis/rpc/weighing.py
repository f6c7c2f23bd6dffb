"""Counts a request's values in its bytes, since two bytes can become hundreds once they are parsed."""

from contextlib import suppress
from typing import Any

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_LONGEST_VARINT = 10


def has_more_values(raw: bytes, descriptor: Any, most: int) -> bool:
    """It looks at no more than that many. Whether the bytes are well formed is for the parser to say."""
    if len(raw) <= 2 * most:
        return False
    at, within = 0, [(len(raw), descriptor)]
    with suppress(IndexError):  # the bytes have ended, or make no sense
        for _ in range(most + 1):
            while at >= within[-1][0]:
                within.pop()
            tag, at = _varint(raw, at)
            if tag & 7 == _VARINT:
                _, at = _varint(raw, at)
            elif tag & 7 == _DELIMITED:
                length, at = _varint(raw, at)
                field = within[-1][1].fields_by_number.get(tag >> 3 & 0x1FFFFFFF)
                if field and field.message_type:
                    within.append((at + length, field.message_type))
                else:
                    at += length
            else:
                at += _FIXED_SIZES.get(tag & 7, 0)
        return True
    return False


def _varint(raw: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(_LONGEST_VARINT):
        value |= (raw[at + shift] & 127) << 7 * shift
        if raw[at + shift] < 128:
            return value, at + shift + 1
    raise IndexError
