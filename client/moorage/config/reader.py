"""A file as checked models, or as everything that is wrong with it."""

import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from moorage.config import document, to_service
from moorage.config.advice import advice_on
from moorage.config.backend import OWN_KEYS
from moorage.config.batch import stray_references
from moorage.config.document import Node, lookalike_in
from moorage.config.graph import graph_problems
from moorage.config.infrastructure import Fleet, Gateway, Volume
from moorage.config.interpolation import uses_in
from moorage.config.model import Model, check, closest, problem_at
from moorage.config.placement import Profiles
from moorage.config.problems import ConfigError, KeyPath, Problem, key_path, quoted
from moorage.config.runs import DevEnvironment, Run, Task
from moorage.config.server import Settings
from moorage.config.services import Service
from moorage.config.support import type_refusal
from moorage.config.to_spec import run_spec
from moorage.wire.service_rules import violations_of_run

TYPES: dict[str, type[Model]] = {
    "task": Task,
    "service": Service,
    "dev-environment": DevEnvironment,
    "fleet": Fleet,
    "volume": Volume,
    "gateway": Gateway,
}
MAX_DOCUMENTS = 1000


@dataclass(frozen=True)
class Document:
    model: Model
    root: Node

    def problems(self, findings: Iterable[tuple[KeyPath, str]]) -> list[Problem]:
        return [problem_at(self.root, path, phrase) for path, phrase in findings]


@dataclass
class Reading:
    file: str
    documents: list[Document] = field(default_factory=list)
    """Where there are errors, without the keys that could not be read."""
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def checked(self) -> list[Document]:
        if self.errors:
            raise ConfigError(self.file, self.errors)
        return self.documents


def read(path: str | os.PathLike[str], kind: type[Model] | None = None) -> Reading:
    try:
        return read_content(document.read_file(Path(path)), os.fspath(path), kind)
    except ConfigError as error:
        return Reading(os.fspath(path), errors=error.problems)


def read_stdin(name: str = "stdin", kind: type[Model] | None = None) -> Reading:
    return read_content(sys.stdin.buffer.read(document.MAX_FILE_SIZE + 1), name, kind)


def read_content(content: bytes, file: str, kind: type[Model] | None = None) -> Reading:
    """Without `kind`, each document's keys say what it is."""
    try:
        roots, errors = document.parse(content, file)
    except ConfigError as error:
        return Reading(file, errors=error.problems)
    reading = Reading(file, errors=errors)
    if not roots and not kind:
        errors.append(Problem(1, "", "is empty. A task needs `type: task` and `commands`."))
    if len(roots) > (most := 1 if kind else MAX_DOCUMENTS):
        errors.append(Problem(roots[most].line, "", f"has more than {most:,} document{'s' * (most > 1)}."))
    for root in roots[:most]:
        _read_document(root, kind, reading)
    runs = [(found, found.model) for found in reading.documents if isinstance(found.model, Run)]
    for index, path, phrase in graph_problems([run for _, run in runs]):
        errors += runs[index][0].problems([(path, phrase)])
    reading.errors, reading.warnings = (
        sorted(dict.fromkeys(each), key=lambda problem: problem.line) for each in (reading.errors, reading.warnings)
    )
    return reading


def _read_document(root: Node, kind: type[Model] | None, reading: Reading) -> None:
    data = root.plain()
    if not isinstance(data, dict):
        hint = lookalike_in(data) if isinstance(data, str) else ""
        example = "" if kind else ", as in `type: task`"
        reading.errors.append(Problem(root.line, "", f"must be a mapping of keys to values{example}.{hint}"))
        return
    if (kind := kind or _kind_of(data)) is None:
        reading.errors.append(_type_problem(data, root))
        return
    if isinstance(root.value, dict) and isinstance(data.get("matrix"), dict):
        data["matrix"] = root.value["matrix"].plain(null_is_text=True)
    strays = [problem_at(root, path, phrase) for path, phrase in stray_references(data)]
    model, problems, bad_keys = check(kind, data, root)
    reading.errors += problems
    while model is None and (rest := _without(data, bad_keys, problems)) != data:  # the rest may have problems too
        data = rest
        model, problems, more = check(kind, data, root)
        reading.errors += [problem for problem in problems if not _concerns(problem, bad_keys)]
        bad_keys |= more
    if model:
        reading.documents.append(found := Document(model, root))
        broken = found.problems(
            [*_broken_rules(model), *((use.path, use.problem) for use in uses_in(model) if use.problem)]
        )
        reading.errors += [problem for problem in broken if not _concerns(problem, bad_keys)]
        reading.warnings += found.problems(advice_on(model))
    stray_lines = {problem.line for problem in strays}  # whatever else is wrong there only follows from it
    reading.errors[:] = [*(problem for problem in reading.errors if problem.line not in stray_lines), *strays]


def _without(data: dict[str, Any], bad_keys: set[str], problems: list[Problem]) -> dict[str, Any]:
    """Of `resources`, only the bad members go."""
    rest = {key: value for key, value in data.items() if key not in bad_keys}
    if "resources" in bad_keys and isinstance(resources := data.get("resources"), dict):
        bad = {problem.key.split(".")[1] for problem in problems if problem.key.startswith("resources.")}
        if bad & resources.keys():
            rest["resources"] = {key: value for key, value in resources.items() if key not in bad}
    return rest


def _kind_of(data: dict[str, Any]) -> type[Model] | None:
    if "type" in data:
        return TYPES.get(str(data["type"]))
    if "profiles" in data:
        return Profiles
    own_keys = data.keys() & Settings.model_fields.keys() - {"port"}
    return Settings if own_keys or data.keys() == {"port"} else None


def _type_problem(data: dict[str, Any], root: Node) -> Problem:
    choices, given = ", ".join(f"`{name}`" for name in TYPES), data.get("type")
    if given == "preset":
        return problem_at(root, ("type",), type_refusal(given))
    if "creds" in data:
        return problem_at(root, ("creds",), "belongs to a backend. Use `moorage backend set -f FILE`")
    if isinstance(given, str) and given in OWN_KEYS:
        return problem_at(root, ("type",), "names a backend. Use `moorage backend set -f FILE`")
    if isinstance(given, str):
        hint = lookalike_in(given).strip() or (
            f"Did you mean `{guess}`?" if (guess := closest(given, TYPES)) else f"It is one of {choices}"
        )
        return problem_at(root, ("type",), f"cannot be {quoted(given)}. {hint}")
    return problem_at(root, ("type",), f"is required. It is one of {choices}.{lookalike_in(''.join(data))}")


def _broken_rules(model: Model) -> list[tuple[KeyPath, str]]:
    """The server's own rules, so that they come with a line."""
    if not isinstance(model, Run):
        return []
    spec = run_spec(model, Path(), lambda variable: "")
    return [(_key_of(model, key_path(field)), phrase) for field, phrase in violations_of_run(spec)]


def _key_of(run: Run, field: KeyPath) -> KeyPath:
    """The key that a field of the spec came from."""
    match field:
        case ("venue" | "dev_environment" | "sweep", *rest) if rest:
            return tuple(rest)
        case ("service", *rest):
            return to_service.key_of(tuple(rest))
        case ("mounts", int(index), *rest):
            return "volumes", [place for place, mount in enumerate(run.volumes) if mount.instance_path][index], *rest
        case ("volumes", int(index), *rest):
            place = [place for place, mount in enumerate(run.volumes) if mount.name][index]
            return "volumes", place, *(part for part in rest if part != "names")
        case ("mounts",):
            return ("volumes",)
        case ("commands", *_) if isinstance(run, DevEnvironment):
            return ("init",)
    return field


def _concerns(problem: Problem, keys: set[str]) -> bool:
    """Whether it may only follow from leaving out keys that could not be read."""
    named = set(re.findall(r"`(\w+)", problem.message))
    return bool(keys & named) or ("commands" in named and bool(keys & {"groups", "replicas"}))
