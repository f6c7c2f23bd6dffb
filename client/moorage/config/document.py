"""YAML as it was typed. Every scalar but null stays text, so that `22:22` and `3.10` mean what they say."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from moorage.config.problems import ConfigError, KeyPath, Problem, quoted

MAX_FILE_SIZE = 1 << 20
MAX_DEPTH = 32
# Both count an alias as a copy of what it stands for.
MAX_VALUES = 100_000
MAX_TEXT = 4 << 20

_OLDER_NAMES = {"groups": "replicas", "replicas": "count"}
_NULLS = ("", "~", "null", "Null", "NULL")
_TAGS = (None, "!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "seq", "map")))
_LOOKALIKES = {
    "\N{NO-BREAK SPACE}": "a no-break space. Type a plain space",
    "\N{ZERO WIDTH SPACE}": "a zero-width space. Delete it",
    "\N{ZERO WIDTH NO-BREAK SPACE}": "a byte-order mark. Delete it",
    "\N{IDEOGRAPHIC SPACE}": "a wide space. Type a plain space",
    "\N{FULLWIDTH COLON}": "a wide colon. Type `:`",
    "\N{EN DASH}": "a long dash. Type `-`",
    "\t": "a tab. YAML is indented with spaces",
}


@dataclass
class Node:
    line: int
    value: "str | list[Node] | dict[str, Node] | None"
    key_lines: dict[str, int] = field(default_factory=dict)
    values: int = 1
    text: int = 0
    depth: int = 0
    typed: str = ""

    def plain(self, *, null_is_text: bool = False) -> Any:
        if isinstance(self.value, list):
            return [item.plain(null_is_text=null_is_text) for item in self.value]
        if isinstance(self.value, dict):
            return {key: item.plain(null_is_text=null_is_text) for key, item in self.value.items()}
        return self.typed if null_is_text and self.typed else self.value

    def locate(self, path: KeyPath) -> tuple[int, KeyPath]:
        """The line of as much of the path as the file spells out, and that much of the path as it is spelt."""
        node, line = self, self.line
        found: list[str | int] = []
        for part in path:
            if isinstance(node.value, dict) and isinstance(part, str):
                key = part if part in node.value else _OLDER_NAMES.get(part, part)
                if key not in node.value:
                    break
                node, line = node.value[key], node.key_lines[key]
                found.append(key)
            elif isinstance(node.value, list) and isinstance(part, int) and part < len(node.value):
                node = node.value[part]
                line = node.line
                found.append(part)
            else:
                break
        return line, tuple(found)


class _Refusal(Exception):
    def __init__(self, line: int, message: str) -> None:
        self.problem = Problem(line, "", message)


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_FILE_SIZE + 1)
    except OSError as error:
        raise ConfigError(str(path), [Problem(0, "", f"cannot be read: {error.strerror}.")]) from None


def parse(content: bytes, file: str) -> tuple[list[Node], list[Problem]]:
    """The file's documents that are not empty, and the problems that did not stop the reading."""
    if len(content) > MAX_FILE_SIZE:
        raise ConfigError(file, [Problem(1, "", "is over the limit of 1 MiB. Send large values with `files`.")])
    composer = _Composer(content)
    try:
        return [node for node in composer.documents() if node.value is not None], composer.problems
    except _Refusal as refusal:
        problem = refusal.problem
    except yaml.reader.ReaderError as error:
        problem = _encoding_problem(error, content)
    except yaml.MarkedYAMLError as error:
        problem = _syntax_problem(error, content)
    raise ConfigError(file, [*composer.problems, problem])


def lookalike_in(text: str) -> str:
    """Advice on a character that only looks like YAML's, as text from a web page or a chat has."""
    return next((f" It has {advice}." for char, advice in _LOOKALIKES.items() if char in text), "")


class _Composer:
    def __init__(self, content: bytes) -> None:
        self._events: Iterator[Any] = yaml.parse(content, yaml.CSafeLoader)
        self._anchors: dict[str, Node] = {}
        self._total = Node(0, None)
        self.problems: list[Problem] = []

    def documents(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield self._node(next(self._events), 0)

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _Refusal(line, f"{quoted(f'*{event.anchor}')} has no anchor above it. If it is text, quote it.")
            return self._counted(self._anchors[str(event.anchor)], line, depth)
        if event.tag not in _TAGS:
            raise _Refusal(line, f"the YAML tag {quoted(event.tag)} means nothing here. If it is text, quote it.")
        if isinstance(event, yaml.ScalarEvent):
            is_null = event.implicit[0] and event.value in _NULLS
            text = f"! {event.value}" if event.tag == "!" and not event.style else event.value  # a negated command
            node = self._counted(Node(line, None if is_null else text, text=len(text), typed=text), line, depth)
        else:
            node = self._collection(self._counted(Node(line, None), line, depth), event, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _collection(self, node: Node, start: Any, depth: int) -> Node:
        items = []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            items.append(item := self._node(event, depth + 1))
            node.values, node.text = node.values + item.values, node.text + item.text
            node.depth = max(node.depth, item.depth + 1)
        node.value = items if isinstance(start, yaml.SequenceStartEvent) else self._mapping(items, node.key_lines)
        return node

    def _mapping(self, items: list[Node], lines: dict[str, int]) -> dict[str, Node]:
        mapping: dict[str, Node] = {}
        merged: list[Node] = []
        for key, item in zip(items[::2], items[1::2], strict=True):
            if not isinstance(key.value, str):
                raise _Refusal(key.line, "a key must be a plain word. If this is text, put it in quotes.")
            if key.value == "<<":
                merged += item.value if isinstance(item.value, list) else [item]
            elif key.value in mapping:
                message = f"{quoted(key.value)} is already set on line {lines[key.value]}. Keep one."
                self.problems.append(Problem(key.line, key.value, message))
            else:
                mapping[key.value], lines[key.value] = item, key.line
        for source in merged:
            if not isinstance(source.value, dict):
                raise _Refusal(source.line, "`<<` takes a mapping, or a list of mappings.")
            for name, item in source.value.items():
                mapping.setdefault(name, item)
                lines.setdefault(name, source.key_lines[name])
        return mapping

    def _counted(self, node: Node, line: int, depth: int) -> Node:
        self._total.values += node.values
        self._total.text += node.text
        if depth + node.depth > MAX_DEPTH:
            raise _Refusal(line, f"is nested more than {MAX_DEPTH} levels deep.")
        if self._total.values > MAX_VALUES or self._total.text > MAX_TEXT:
            raise _Refusal(line, f"holds more than {MAX_VALUES:,} values or 4 MiB of text, its aliases included.")
        return node


def _encoding_problem(error: yaml.reader.ReaderError, content: bytes) -> Problem:
    line = content.count(b"\n", 0, error.position) + 1
    if "control" in str(error.reason) and error.character:
        return Problem(line, "", f"has the control character U+{error.character:04X}. Delete it.")
    return Problem(line, "", "is not text in UTF-8, or in UTF-16 with a byte-order mark. Save it as UTF-8.")


def _syntax_problem(error: yaml.MarkedYAMLError, content: bytes) -> Problem:
    unclosed = error.context and any(word in error.context for word in ("quoted", "flow", "simple key"))
    mark = error.context_mark if unclosed else error.problem_mark
    lines = content.decode("utf-8-sig", errors="replace").splitlines() or [""]
    index = min(mark.line if mark else 0, len(lines) - 1)
    advice = lookalike_in("".join(lines[max(0, index - 1) : index + 1]))
    if lines[index].startswith(("<<<<<<<", "=======", ">>>>>>>")):
        advice = " It has a merge conflict's marker."
    elif lines[index].startswith("```"):
        advice = " It has a Markdown fence. Delete that line."
    elif not advice and ("alias" in str(error.context) or re.search(r"[:-] +@", lines[index])):
        advice = " Quote text that starts with `*` or `@`."
    elif not advice and "flow" in str(error.context) and "${{" in lines[index]:
        advice = " Between `[` and `]`, quote text that has `${{ }}`."
    elif not advice and "mapping values" in str(error.problem):
        advice = " Check its indentation, and quote text that has a colon and a space."
    elif not advice and error.context and "block" in error.context:
        advice = " Check its indentation and quotes."
    cause = " ".join(filter(None, (error.problem, error.context)))
    return Problem(index + 1, "", f"is not valid YAML: {cause}.{advice}")
