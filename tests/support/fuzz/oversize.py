"""Requests past the stated limits, built as bytes."""

from moorage.wire.channels import MAX_REQUEST_SIZE


def too_large():
    return bytes(MAX_REQUEST_SIZE + 1)


def crowds(descriptor, seen=()):
    """For each list in a message, at any depth: its name, and the message with as many empty entries as fit."""
    for field in descriptor.fields:
        if field.is_repeated and (field.message_type or field.type == field.TYPE_STRING):
            entry = _wrapped(field, b"")
            yield field.name, entry * ((MAX_REQUEST_SIZE - 100) // len(entry))
        if field.message_type and field.message_type not in seen:
            for name, inner in crowds(field.message_type, (*seen, descriptor)):
                yield f"{field.name}.{name}", _wrapped(field, inner)


def _wrapped(field, content):
    return _varint(field.number << 3 | 2) + _varint(len(content)) + content


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
