"""Awkward values, and where they go in a message, in its bytes and in its JSON."""

import json
import math

from google.protobuf.descriptor import FieldDescriptor as Field

from moorage.wire import page_tokens

# No text here names a host but this one, or a command.
TEXTS = (
    *("", " ", "\n", "\0", "a\0b", "\r\nX-Odd: 1", "\x1b[31m", "\u202e", "\ufeff", "\U0001f9ea", "İß", "٣", "²"),
    *("-", "-1", "0", "1e999", "9" * 30, "9" * 5000, ".", "..", "../../x", "/", "//", "a/b", "a/", "~", "~x", "a.b"),
    *("a.0", "a.-1", "a." + "9" * 30, "a.²", "a:b", ":", "[", "[::1", "%", "%s%n", "%zz", "_", "\\", "'", '"', "*"),
    *("{", "{0}", "{}", "[]", "null", "a: [", "' OR ''='", "${{", "${{ secrets.none }}", "${{ env.NONE }}"),
    *("${{ groups[9].nodes[9].IP_ADDRESS }}", "${{ groups[" + "9" * 5000 + "].nodes[0].IP_ADDRESS }}"),
    *("http://", "http://[", "http://127.0.0.1:99999/", "http://127.0.0.1:9/\n", "* * * * *", "0 0 31 2 *"),
    *("*/0 * * * *", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n", "[" * 5000),
    *map(page_tokens.encode, (0, -1, 1 << 61, 1 << 64, 1.5, math.nan, True, None, "", "\0", "\ud800", [1], {})),
)
LENGTHS = (42, 64, 129, 257, 1025, 3000, 9000, 110_000)
INT32 = (0, 1, -1, 2, 100, 101, 1000, 65_535, 65_536, 10**6, 2**31 - 1, -(2**31))
INT64 = (*INT32, 2**31, 3_155_760_000, 253_402_300_799, 253_402_300_800, 2**62, 2**63 - 1, -(2**63))
FLOATS = (0.0, -0.0, -1.0, 0.5, 1e-9, 5e-324, 1e6, 1e19, 1e300, 1.7e308, math.inf, -math.inf, math.nan)
NUMBERS = {
    Field.CPPTYPE_INT32: INT32,
    Field.CPPTYPE_INT64: INT64,
    Field.CPPTYPE_UINT32: (0, 1, 2**32 - 1),
    Field.CPPTYPE_UINT64: (0, 1, 2**63, 2**64 - 1),
    Field.CPPTYPE_DOUBLE: FLOATS,
    Field.CPPTYPE_FLOAT: FLOATS,
    Field.CPPTYPE_BOOL: (True, False),
}
JSON_VALUES = ("null", "true", "1e999", "-1", "9" * 400, '""', '"NaN"', '"\\ud800"', '"\\u0000"', "[]", "[[]]", "{}")
DEPTHS = (90, 110, 20_000)


def is_map(field):
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


class Mutator:
    def __init__(self, chance, known):
        """`known` are names, ids and cursors that the server has given out."""
        self._chance = chance
        self._known = known

    def change(self, message):
        """One field of it, at any depth."""
        chance, present = self._chance, [field for field, _ in message.ListFields()]
        fields = present if present and chance.random() < 0.5 else message.DESCRIPTOR.fields
        if not fields:
            return
        (field,) = chance.choices(fields, [self._weight(each) for each in fields])
        content = getattr(message, field.name)
        if chance.random() < 0.05:
            message.ClearField(field.name)
        elif is_map(field):
            key_field, value_field = field.message_type.fields
            key = chance.choice(sorted(content)) if content and chance.random() < 0.5 else self.value(key_field)
            if value_field.message_type:
                self.change(content[key])
            else:
                content[key] = self.value(value_field)
        elif field.is_repeated:
            self._change_list(field, content)
        elif field.message_type:
            content.SetInParent()
            self.change(content)
        else:
            setattr(message, field.name, self.value(field))

    def value(self, field):
        chance = self._chance
        if field.enum_type:
            return chance.choice([*field.enum_type.values_by_number, -1, 99, 2**31 - 1])
        if field.type == Field.TYPE_BYTES:
            return chance.randbytes(chance.choice((0, 1, *LENGTHS)))
        return self.text() if field.type == Field.TYPE_STRING else chance.choice(NUMBERS[field.cpp_type])

    def text(self):
        chance = self._chance
        match chance.randrange(8):
            case 0:
                return chance.choice(self._known)
            case 1:
                return chance.choice(self._known) + chance.choice(("", ".", ":", "/")) + chance.choice(TEXTS)
            case 2:  # random, since PostgreSQL compresses what it indexes
                return "a" + chance.randbytes(chance.choice(LENGTHS) // 2).hex()
        return chance.choice(TEXTS)

    def spoil_bytes(self, data):
        chance, at = self._chance, self._chance.randint(0, len(data))
        match chance.randrange(5):
            case 0:
                return data[:at]
            case 1:
                return data[:at] + chance.randbytes(1) + data[at + 1 :]
            case 2:
                return data + data
            case 3:  # groups, which any message may nest without end
                depth = chance.choice(DEPTHS)
                return data + b"\x7b" * depth + b"\x7c" * depth
        return chance.randbytes(chance.choice((1, 2, 8, 200)))

    def spoil_json(self, document):
        chance, text = self._chance, json.dumps(document).encode()
        match chance.randrange(4):
            case 0:
                return self.spoil_bytes(text)
            case 1:
                odd = chance.choice(("[", '{"a":', '{"spec":')) * chance.choice(DEPTHS)
            case _:
                odd = chance.choice(JSON_VALUES)
        return json.dumps(self._marked(document)).replace('"<here>"', odd).encode()

    def _marked(self, value):
        if not (isinstance(value, dict | list) and value and self._chance.random() < 0.85):
            return "<here>"
        copy, place = value.copy(), self._chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        copy[place] = self._marked(value[place])
        return copy

    def _change_list(self, field, items):
        chance = self._chance
        if items and chance.random() < 0.15:
            items.extend([items[0]] * chance.choice((1, 1, 20, 110)))
        elif field.message_type:
            self.change(chance.choice(items) if items and chance.random() < 0.8 else items.add())
        elif items and chance.random() < 0.5:
            items[chance.randrange(len(items))] = self.value(field)
        else:
            items.append(self.value(field))

    @staticmethod
    def _weight(field):
        """A bad project is refused before any handler sees it, and a spec has much to get wrong."""
        if field.name in ("project", "request_id"):
            return 0.2
        return 1 + len(field.message_type.fields) / 3 if field.message_type else 1
