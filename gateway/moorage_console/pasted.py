"""Reads a configuration that a visitor has pasted. Nothing on the server's machine may stand in for theirs."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from moorage.config.infrastructure import Fleet, Gateway
from moorage.config.loading import Choices, Spec, specs_of
from moorage.config.model import Model
from moorage.config.problems import ConfigError, KeyPath, Problem, quoted
from moorage.config.reader import Document, read_content
from moorage.units import format_bytes

MAX_SIZE = 128 << 10
MAX_DOCUMENTS = 20
_USE_THE_CLI = "which a browser cannot send. Use `moorage apply`"
_NOTHING_LOCAL = Choices(use_profile=False, use_repo=False, look_for_unsent=False, variables={})


class Pasted(NamedTuple):
    parts: list[tuple[Document, Spec]]
    errors: list[Problem]
    warnings: list[Problem]


def read(text: str) -> Pasted:
    content = text.encode()
    if len(content) > MAX_SIZE:
        message = f"The file is over the console's limit of {format_bytes(MAX_SIZE)}. Use `moorage apply`."
        return Pasted([], [Problem(0, "", message)], [])
    reading = read_content(content, "The file")
    errors = [problem for found in reading.documents for problem in found.problems(_local_keys(found.model))]
    for found in reading.documents[MAX_DOCUMENTS:][:1]:
        errors += found.problems([((), f"has more than {MAX_DOCUMENTS} documents. Use `moorage apply`")])
    if errors:  # before anything would look for those files
        return Pasted([], sorted(errors + reading.errors), reading.warnings)
    try:
        specs = specs_of(reading, Path(), _NOTHING_LOCAL, warn=lambda text: None)
    except ConfigError as error:
        return Pasted([], error.problems, reading.warnings)
    return Pasted(list(zip(reading.documents, specs, strict=True)), [], reading.warnings)


def _local_keys(model: Model) -> Iterator[tuple[KeyPath, str]]:
    for key in ("files", "repos"):
        if getattr(model, key, None):
            yield (key,), f"is read or cloned on your machine, {_USE_THE_CLI}"
    for name, value in getattr(model, "env", {}).items():
        if value is None:
            yield ("env",), f"takes {quoted(name)} from your shell, {_USE_THE_CLI}, or give it a value or a secret"
    if isinstance(model, Fleet | Gateway):
        for path in _paths_in(model.model_dump(), ()):
            yield path, f"names a file on your machine, {_USE_THE_CLI}"


def _paths_in(value: object, path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _paths_in(item, (*path, key))
    elif value and path[0] in ("ssh_config", "certificate") and path[-1] in ("identity_file", "path", "key_path"):
        yield path
