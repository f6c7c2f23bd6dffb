"""Tells how a shell would read what stands at a place in a command."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator, Sequence
from enum import Enum, auto

POSIX_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh")
PLAIN = re.compile(r"[\w@%+=:,./-]+", re.ASCII)
"""Text that a shell neither splits nor expands."""


class Quoting(Enum):
    NONE = auto()
    DOUBLE = auto()
    """In double quotes, or in a here-document that expands variables."""
    SINGLE = auto()
    DOLLAR_SINGLE = auto()
    """In `$'...'`."""
    LITERAL = auto()
    """In a here-document that expands nothing."""
    ARITHMETIC = auto()
    ESCAPED = auto()
    """Right after a backslash or a `$`, which would act on its first character."""


_GAP = "\0"
_NEARBY = 200
_HERE_DOCUMENT = re.compile(r"""<<(-?)[ \t]*((?:'[^'\n]*'|"[^"\n]*"|[^\s;&|<>()'"`\0])+)""")
_TOKEN = re.compile(
    r"""\\.|\$?\0|<<<?|\$?\(\(?|\$?'|[)"`\n]|(?<![^\s;&|(`])(?:\#|case(?=\s)|esac\b)""", re.DOTALL | re.ASCII
)
_COMMAND_START = re.compile(r"(?:^|[;&|(){!`\n]|\b(?:if|elif|while|until|do|then|else)\s)\s*\Z")
_IN_DOUBLE = {
    "$(": [(")", Quoting.NONE)],
    "$((": [(")", Quoting.ARITHMETIC)] * 2,
    "`": [("`", Quoting.NONE)],
}
_OPENERS = {
    Quoting.DOUBLE: _IN_DOUBLE,
    Quoting.ARITHMETIC: {**_IN_DOUBLE, "(": [(")", Quoting.ARITHMETIC)], "((": _IN_DOUBLE["$(("]},
    Quoting.NONE: {
        **_IN_DOUBLE,
        "(": _IN_DOUBLE["$("],
        "((": _IN_DOUBLE["$(("],
        '"': [('"', Quoting.DOUBLE)],
        "'": [("'", Quoting.SINGLE)],
        "$'": [("'", Quoting.DOLLAR_SINGLE)],
        "#": [("\n", Quoting.SINGLE)],  # a comment, in which nothing acts either
        "case": [("esac", Quoting.NONE)],  # the `)` of its patterns closes nothing
    },
}


def quotings(pieces: Sequence[str]) -> list[Quoting]:
    """For each gap between the pieces of a command."""
    return list(_scan(_GAP.join(piece.replace(_GAP, " ") for piece in pieces), Quoting.NONE))


def is_inert(value: str, quoting: Quoting, before: str, after: str) -> bool:
    """Whether it stays mere text if it is written out between the two."""
    if not PLAIN.fullmatch(value):
        return False
    before = before[-_NEARBY:]
    if quoting in (Quoting.SINGLE, Quoting.DOLLAR_SINGLE, Quoting.LITERAL):
        return True
    if re.search(r"\$\w+\Z", before):  # it would lengthen a variable's name
        return False
    if quoting != Quoting.NONE:
        return not re.search(r"\n\t*\Z", before)  # it might end a here-document
    is_descriptor = value.isdigit() and re.match(r"\d*[<>]", after)
    is_alternatives = "," in value and re.search(r"\{\S*\Z", before)
    return not (is_descriptor or is_alternatives or _COMMAND_START.search(before))  # there, `if` and `a=b` are syntax


def _scan(text: str, outermost: Quoting) -> Iterator[Quoting]:
    awaited = [("", outermost)]
    documents: list[re.Match[str]] = []
    at = 0
    while token := _TOKEN.search(text, at):
        (closer, quoting), word, at = awaited[-1], token[0], token.end()
        if quoting in (Quoting.SINGLE, Quoting.DOLLAR_SINGLE) and word[0] == "$":
            at = token.start() + 1
        elif quoting == Quoting.SINGLE and word[0] == "\\":
            at = token.start() + 1  # it escapes nothing there
        elif word.endswith(_GAP):
            yield quoting if word == _GAP else Quoting.ESCAPED
        elif word == closer:
            awaited.pop()
        elif word == "<<" and quoting == Quoting.NONE:
            if outermost == Quoting.NONE and (opening := _HERE_DOCUMENT.match(text, token.start())):
                documents.append(opening)
                at = opening.end()
        elif word != "case" or _COMMAND_START.search(text[max(0, token.start() - _NEARBY) : token.start()]):
            awaited += _OPENERS.get(quoting, {}).get(word, ())
        if word == "\n" and awaited[-1][1] == Quoting.NONE:
            for opening in documents:
                at = yield from _scan_document(text, at, opening)
            documents.clear()


def _scan_document(text: str, start: int, opening: re.Match[str]) -> Generator[Quoting, None, int]:
    """Returns where the here-document ends."""
    indent, word = r"\t*" * bool(opening[1]), re.sub(r"""['"\\]""", "", opening[2])
    last_line = re.compile(rf"^{indent}{re.escape(word)}$", re.MULTILINE).search(text, start)
    body = text[start : last_line.end() if last_line else None]
    yield from _scan(body, Quoting.DOUBLE) if word == opening[2] else [Quoting.LITERAL] * body.count(_GAP)
    return start + len(body)
