"""Writes the references: of the API from the protos, and of files and their keys from the models that read them."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))  # for the other scripts

from moorage.config import support
from moorage.config.backend import Backend
from moorage.config.meanings import meaning_of
from moorage.config.model import Model, is_dropped, parts_of
from moorage.config.placement import Placement, Profiles
from moorage.config.reader import TYPES
from moorage.config.runs import Run
from moorage.config.server import Settings
from scripts import api_reference

DOCS = Path(__file__).parents[1] / "docs"
REFERENCE = DOCS / "configuration.md"
COMING_FROM_DSTACK = DOCS / "dstack.md"
MARKER = "<!-- scripts/write_reference.py writes the rest of this page. -->\n"
SHARED: tuple[type[Model], ...] = (Run, Placement)


def link(model: type[Model]) -> str:
    return f"[{model.__name__}](#{model.__name__.lower()})"


def reference() -> Iterator[str]:
    pending = [*TYPES.values(), *SHARED, Profiles, Settings]
    for model in pending:
        model.model_rebuild()
        base = next((shared for shared in SHARED if issubclass(model, shared) and model is not shared), None)
        inherited = f" It also has the keys of {link(base)}." if base else ""
        yield f"\n## {model.__name__}\n\n{inspect.getdoc(model)}{inherited}\n\n| Key | Meaning |\n|---|---|\n"
        for key, field in sorted(model.model_fields.items(), key=lambda item: (not item[1].is_required(), item[0])):
            if base and key in base.model_fields and key not in model.__annotations__:
                continue
            parts = list(dict.fromkeys(parts_of(field.annotation)))
            pending.extend(part for part in parts if part not in pending)
            label = "Required. " if field.is_required() else "Dropped. " if is_dropped(field) else ""
            meaning = " ".join(meaning_of(model, key).split())
            yield f"| `{key}` | {label}{meaning}{''.join(f' See {link(part)}.' for part in parts)} |\n"


def statuses(heading: str, model: type[Model], refused: Mapping[str, str]) -> Iterator[str]:
    groups: dict[str, list[str]] = {}
    for key, field in sorted(model.model_fields.items()):
        status = f"Refused: {refused[key]}" if key in refused else "Dropped" if is_dropped(field) else "Works"
        groups.setdefault(status, []).append(f"`{key}`")
    yield f"\n### {heading}\n\n| Keys | Status |\n|---|---|\n"
    yield from (f"| {', '.join(keys)} | {status} |\n" for status, keys in sorted(groups.items(), reverse=True))


def all_statuses() -> Iterator[str]:
    for name, model in TYPES.items():
        yield from statuses(f"`type: {name}`", model, support.REFUSED_BY_TYPE[name])
    yield from statuses("The server's `config.yml`", Settings, support.REFUSED_IN_SETTINGS)
    yield from statuses("A backend in that file", Backend, support.REFUSED_WHERE_RENTING)


def pages() -> dict[Path, str]:
    generated = {REFERENCE: reference(), COMING_FROM_DSTACK: all_statuses()}
    return {path: path.read_text().partition(MARKER)[0] + MARKER + "".join(rest) for path, rest in generated.items()}


if __name__ == "__main__":
    written = {**pages(), **api_reference.pages()}
    api_reference.FOLDER.mkdir(exist_ok=True)
    for stale in {*api_reference.FOLDER.iterdir()} - {*written}:
        stale.unlink()
    for page, text in written.items():
        page.write_text(text)
