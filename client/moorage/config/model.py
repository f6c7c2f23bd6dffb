"""The base of every model, and how its errors become problems."""

import difflib
from collections.abc import Callable, Collection, Iterator
from typing import Annotated, Any, ClassVar, TypeVar, get_args, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, model_validator
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from moorage.config.document import Node, lookalike_in
from moorage.config.problems import KeyPath, Problem, key_name, quoted
from moorage.errors import InvalidArgument

ModelT = TypeVar("ModelT", bound="Model")

MAX_SUGGESTIONS = 100

_PHRASES = {
    "bool_parsing": "must be `true` or `false`",
    "bool_type": "must be `true` or `false`",
    "dict_type": "must be a mapping of keys to values",
    "finite_number": "must be a number",
    "float_parsing": "must be a number",
    "float_type": "must be a number",
    "int_parsing": "must be a whole number",
    "int_parsing_size": "is too large",
    "int_type": "must be a whole number",
    "list_type": "must be a list. Start each item with `- `",
    "model_type": "must be a mapping of keys to values",
    "string_type": "must be text",
    "string_too_short": "must not be empty",
}


class Model(BaseModel):
    """A mapping in a file. A key without a value counts as left out."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    NULLABLE: ClassVar[tuple[str, ...]] = ()
    """Keys whose null is a value."""
    ALIASES: ClassVar[dict[str, str]] = {}
    """Other names for keys."""
    LIST_ALIASES: ClassVar[dict[str, str]] = {}
    """Keys that stand for another when they hold a list."""

    @classmethod
    def long_form(cls, text: str) -> Any:
        """The mapping that a short form stands for. Raises ValueError for one that is not valid."""
        return text

    @classmethod
    def rearranged(cls, mapping: dict[str, Any]) -> dict[str, Any]:
        """The long form of a mapping that may be written in another way."""
        aliases = cls.ALIASES | {
            key: name for key, name in cls.LIST_ALIASES.items() if isinstance(mapping.get(key), list)
        }
        for alias in (alias for alias, key in aliases.items() if alias in mapping and key in mapping):
            raise Conflict(alias, f"means the same as `{aliases[alias]}`. Keep one")
        return {aliases.get(key, key): value for key, value in mapping.items()}

    @model_validator(mode="before")
    @classmethod
    def _prepare(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str):
            value = cls.long_form(value)
        if not isinstance(value, dict):
            return value
        value, kept = cls.rearranged(value), cls.NULLABLE
        for key in value.keys() - cls.model_fields.keys():
            if info.context is not None and len(info.context) < MAX_SUGGESTIONS:
                info.context[key] = _suggestion(cls, key)
        return {
            key: item for key, item in value.items() if item is not None or key in kept or key not in cls.model_fields
        }


def _without_nul(value: str) -> str:
    if "\0" in value:
        raise ValueError("must not contain a NUL character")
    return value


Text = Annotated[str, AfterValidator(_without_nul)]
Dropped = Annotated[Any, Field(exclude=True, json_schema_extra={"deprecated": True})]
"""A key that dstack has given up. Its docstring says what took its place."""


def is_dropped(field: FieldInfo) -> bool:
    return bool(field.exclude)


class Conflict(ValueError):
    """A broken rule that spans a model's keys. It is reported at `key`, and `phrase` continues a sentence about it."""

    def __init__(self, key: str, phrase: str) -> None:
        super().__init__(phrase)
        self.key = key


def refuse_together(model: "Model", key: str, others: Collection[str], why: str = "") -> None:
    for other in others if getattr(model, key) else ():
        if other in model.model_fields_set and getattr(model, other):
            raise Conflict(other, f"cannot be set together with `{key}`{why}")


def models_in(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, "Model"]]:
    if isinstance(value, Model):
        yield path, value
        for key in value.model_fields_set:
            yield from models_in(getattr(value, key), (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from models_in(item, (*path, index))


def closest(word: str, known: Collection[str]) -> str:
    matches = difflib.get_close_matches(word[:100].lower(), known, 1, 0.7)
    shuffled = (name for name in known if sorted(name) == sorted(word[:100].lower()))  # too short for difflib
    return next(iter(matches), None) or next(shuffled, "")


def parts_of(annotation: Any) -> Iterator[type[Model]]:
    """The models that a key's value may hold."""
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, Model):
        yield annotation
    for argument in get_args(annotation):
        yield from parts_of(argument)


def _suggestion(model: type[Model], key: str) -> str:
    """A key that is spelt alike, or this one where more indentation would put it."""
    fields = {name: field for name, field in model.model_fields.items() if not is_dropped(field)}
    mappings = (name for name, field in fields.items() if get_origin(field.annotation) is not list)
    parents = (name for name in mappings for part in parts_of(fields[name].annotation) if key in part.model_fields)
    return next((f"{parent}.{key}" for parent in parents), "") or closest(key, fields)


def check(model: type[ModelT], data: Any, root: Node) -> tuple[ModelT | None, list[Problem], set[str]]:
    """The model or its problems, and the top-level keys that those concern. `root` gives their lines."""
    suggestions: dict[str, str] = {}
    try:
        return model.model_validate(data, context=suggestions), [], set()
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
    keys = {str(error["loc"][0]) for error in errors if error["loc"]}
    keys |= {
        cause.key
        for error in errors
        if isinstance(cause := error.get("ctx", {}).get("error"), Conflict) and not error["loc"]
    }
    keys |= {suggestions[key] for key in keys if suggestions.get(key)}
    return None, [_problem(error, root, suggestions, model.model_fields) for error in errors], keys


def check_unfiled(model: type[ModelT], data: dict[str, Any], source_of: Callable[[str], str]) -> ModelT:
    """For values from flags or variables. `source_of` names the one that a key such as `resources.gpu` came from."""

    def tree(value: Any) -> Node:
        keys = value if isinstance(value, dict) else {}
        return Node(0, {key: tree(item) for key, item in keys.items()}, dict.fromkeys(keys, 0))

    checked, problems, _ = check(model, data, tree(data))
    if checked is None:
        raise InvalidArgument("\n".join(text.replace(quoted(key), source_of(key), 1) for _, key, text in problems))
    return checked


def problem_at(root: Node, path: KeyPath, phrase: str) -> Problem:
    """`phrase` continues a sentence that starts with the key."""
    line, spelt = root.locate(path)
    key = key_name((*spelt, *path[len(spelt) :]))
    ending = "" if phrase.endswith((".", "?")) else "."
    return Problem(line, key, f"{quoted(key) if key else 'the file'} {phrase}{ending}")


def _problem(error: ErrorDetails, root: Node, suggestions: dict[str, str], top_keys: Collection[str]) -> Problem:
    path, kind = error["loc"], error["type"]
    if kind == "extra_forbidden":
        key, (line, spelt) = str(path[-1]), root.locate(path)
        hint = lookalike_in(key) or (f" Did you mean `{suggestions[key]}`?" if suggestions.get(key) else "")
        if key in top_keys:
            hint = f" `{key}` belongs at the top level. Check its indentation."
        return Problem(line, key_name(spelt), f"unknown key {quoted(key_name(spelt))}.{hint}")
    if isinstance(conflict := error.get("ctx", {}).get("error"), Conflict):
        return problem_at(root, (*path, conflict.key), str(conflict))
    if kind == "missing":
        return problem_at(root, path, "is required")
    phrase = _PHRASES.get(kind) or error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    if kind == "literal_error":
        phrase = phrase.replace("'", "`")
        if isinstance(error["input"], str) and (guess := closest(error["input"], phrase.split("`")[1::2])):
            phrase = f"cannot be {quoted(error['input'])}. Did you mean `{guess}`?"
    elif kind in ("too_short", "too_long"):
        limits = error["ctx"]
        phrase = f"may have at most {limits['max_length']:,} entries" if kind == "too_long" else "must not be empty"
    elif kind == "string_too_long":
        phrase = f"may have at most {error['ctx']['max_length']:,} characters"
    if kind == "string_type" and isinstance(error["input"], dict | list):
        phrase += ". Quote it: YAML reads `: `, `[` and `{` as structure"
    elif error["input"] is None:
        phrase = "is empty"
    elif isinstance(error["input"], str):
        phrase += "." * bool(advice := lookalike_in(error["input"])) + advice
    return problem_at(root, root.locate(path)[1], phrase)
