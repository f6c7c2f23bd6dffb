"""The keys that make a sweep or a pipeline."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from moorage.config.model import Model, Text
from moorage.config.problems import KeyPath, quoted
from moorage.wire.queue_rules import MAX_MEMBERS

_REFERENCE = re.compile(r"\$\{\{\s*matrix\b[^{}]{0,200}\}\}")


def _one_run(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name):
        raise ValueError(f"has {quoted(name)}, which is not a run's name. Write several as a list, such as `[a, b]`")
    return name


def _no_range(count: Any) -> Any:
    if isinstance(count, str) and re.match(r"\d+(-|\.\.)\d", count):
        raise ValueError("is how many members there are, and not a range. `array: 10` has the indexes 0 to 9")
    return count


class Dependency(Model):
    """A run's name, or a mapping that also says how that run must end."""

    ALIASES = {"true": "on"}  # as a tool that rewrites YAML leaves it

    run: Annotated[str, AfterValidator(_one_run)]
    """A run of this file, or else of the project."""
    on: Literal["success", "failure", "either"] = "success"
    """`success`, which is the default, `failure` or `either`. A run that is stopped meets none."""

    @classmethod
    def long_form(cls, text: str) -> Any:
        return {"run": text}


Dependencies = Annotated[
    list[Dependency],
    BeforeValidator(
        lambda value: value if isinstance(value, list) else [value],
        json_schema_input_type=Dependency | list[Dependency],
    ),
]
Matrix = Annotated[dict[str, Annotated[list[Text], Field(min_length=1)]], Field(min_length=1)]
MemberCount = Annotated[int, Field(ge=1, le=MAX_MEMBERS), BeforeValidator(_no_range)]


def stray_references(data: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    """Those in a document as it was typed that stand where no member's value would be put."""
    match path, data:
        case ("commands" | "env", _) | ("groups", _, "commands", _), _:
            pass
        case _, str() if match := _REFERENCE.search(data):
            yield path, f"has {quoted(match[0])}, which works only in `commands` and in the values of `env`"
        case _, dict():
            for key, value in data.items():
                yield from stray_references(key, path)
                yield from stray_references(value, (*path, key))
        case _, list():
            for index, item in enumerate(data):
                yield from stray_references(item, (*path, index))
