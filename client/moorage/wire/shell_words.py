"""Tells how a shell would read what stands at a place in a command."""

import re
from enum import Enum, auto


class Quoting(Enum):
    NONE = auto()
    DOUBLE = auto()
    """In double quotes, or in a here-document that expands variables."""
    SINGLE = auto()
    LITERAL = auto()
    """In a here-document that expands nothing."""


_HERE_DOCUMENT = re.compile(r"<<-?[ \t]*(['\"\\]?)([A-Za-z_][\w-]*)['\"]?")
_TOKEN = re.compile(r"\\.|<<<|<<|\$\(|(?<!\S)#|[()'\"`\n]", re.DOTALL)
_CLOSERS = {"$(": ")", "(": ")", "`": "`", '"': '"', "'": "'", "#": "\n"}


def quotings(command: str, places: list[int]) -> list[Quoting]:
    """For each of the offsets, which are in order."""
    found: list[Quoting] = []
    awaited: list[str] = []
    documents: list[re.Match[str]] = []

    def reach(offset: int, quoting: Quoting) -> None:
        while len(found) < len(places) and places[len(found)] < offset:
            found.append(quoting)

    at = 0
    while token := _TOKEN.search(command, at):
        reach(token.end(), _quoting(awaited))
        inside, text, at = awaited[-1] if awaited else "", token[0], token.end()
        if text == inside:
            awaited.pop()
        elif inside in ("'", "\n"):
            at = token.start() + 1  # a backslash escapes nothing there
        elif text in (("$(", "`") if inside == '"' else _CLOSERS):
            awaited.append(_CLOSERS[text])
        elif text == "<<" and inside != '"' and (opening := _HERE_DOCUMENT.match(command, token.start())):
            documents.append(opening)
            at = opening.end()
        while text == "\n" and documents and _quoting(awaited) == Quoting.NONE:
            quoted, word = documents.pop(0).groups()
            last_line = re.compile(rf"^\t*{re.escape(word)}$", re.MULTILINE).search(command, at)
            at = last_line.end() if last_line else len(command)
            reach(at, Quoting.LITERAL if quoted else Quoting.DOUBLE)
    reach(len(command), _quoting(awaited))
    return found


def _quoting(awaited: list[str]) -> Quoting:
    return {'"': Quoting.DOUBLE, "'": Quoting.SINGLE}.get(awaited[-1] if awaited else "", Quoting.NONE)
