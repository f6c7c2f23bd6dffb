"""`${{ secrets.NAME }}` and `${{ env.NAME }}` in a spec's texts, which stay there until a job starts.

Right before `{{ secrets.NAME }}`, each `$$` stands for one `$`, and only a `$` that is left over makes a reference.
So any text can be written down, and none turns into a reference by being joined to another.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple


class Reference(NamedTuple):
    name: str


Piece = str | Reference


class References:
    def __init__(self, namespace: str, name: str) -> None:
        self._namespace = namespace
        self._pattern = re.compile(rf"(?<!\$)(\$+)(\{{\{{ *{namespace}\.({name}) *}}}})")

    def split(self, text: str) -> list[Piece]:
        """Plain texts and references, by turns."""
        return list(_joined(self._pieces(text)))

    def join(self, pieces: Iterable[Piece]) -> str:
        written = [""]
        for piece in _joined(pieces):
            if isinstance(piece, Reference):
                dollars = len(written[-1]) - len(written[-1].rstrip("$"))
                written.append(f"{'$' * dollars}${{{{ {self._namespace}.{piece.name} }}}}")
            else:
                written.append(self._pattern.sub(r"\1\1\2", piece))
        return "".join(written)

    def names_in(self, text: str) -> list[str]:
        return [piece.name for piece in self._pieces(text) if isinstance(piece, Reference)]

    def fill(self, text: str, values: Mapping[str, str]) -> str:
        """The final text. Values are not looked into."""
        return "".join(values[piece.name] if isinstance(piece, Reference) else piece for piece in self._pieces(text))

    def _pieces(self, text: str) -> Iterator[Piece]:
        end = 0
        for match in self._pattern.finditer(text):
            pairs, is_reference = divmod(len(match[1]), 2)
            yield text[end : match.start()] + "$" * pairs
            yield Reference(match[3]) if is_reference else match[2]
            end = match.end()
        yield text[end:]


def _joined(pieces: Iterable[Piece]) -> Iterator[Piece]:
    for is_text, group in groupby(pieces, lambda piece: isinstance(piece, str)):
        alike = list(group)
        yield from ["".join(map(str, alike))] if is_text else alike


SECRETS = References("secrets", r"[\w-]+")
"""In the values of `env`, and in `registry_auth`."""
VARIABLES = References("env", r"\w+")
"""In a probe's URL, body and headers."""
