"""A JSON Schema of what people write, for editors. It is looser than the reader, and never stricter."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from moorage.config.backend import Backend
from moorage.config.meanings import meaning_of
from moorage.config.model import Model
from moorage.config.quantities import OFF, ON
from moorage.config.reader import TYPES
from moorage.config.resources import Cpu

DIALECT = "http://json-schema.org/draft-07/schema#"
_SCALAR = {"type": ["string", "number", "boolean"]}


class _AsWritten(GenerateJsonSchema):
    """An editor's YAML has numbers where the reader has text, and the reader takes a quoted number too."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return dict(_SCALAR)

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return {"anyOf": [{"type": "boolean"}, {"enum": [*ON, *OFF]}]}

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return {**super().int_schema(schema), "type": ["integer", "string"]}

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return {**super().float_schema(schema), "type": ["number", "string"]}

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        inner = self.generate_inner(schema["schema"])
        choices = inner["anyOf"] if inner.keys() == {"anyOf"} else [inner]
        return {"anyOf": [*(choice for choice in choices if choice != {"type": "null"}), {"type": "null"}]}

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        model: type[Model] = schema["cls"]
        mapping = super().model_schema(schema)
        keys = mapping["properties"]
        for key in keys:
            if meaning := meaning_of(model, key):
                keys[key]["description"] = meaning
        for alias, key in model.ALIASES.items():
            keys[alias] = keys[key]
            mapping["required"] = [name for name in mapping["required"] if name != key]
        for alias, key in model.LIST_ALIASES.items():
            keys[alias] = {"anyOf": [keys[alias], keys[key]]}
        if model is Cpu:
            keys |= {"min": _SCALAR, "max": _SCALAR}
        if model is Backend:
            mapping["additionalProperties"] = True
            del keys["other"]
        if model.long_form.__func__ is not Model.long_form.__func__:  # type: ignore[attr-defined]
            mapping["type"] = ["object", "string", "number"]
        return mapping


def schema_of(kind: type[Model] | None = None) -> dict[str, Any]:
    """Of one kind of file, or of a configuration of any type."""
    models = [kind] if kind else list(TYPES.values())
    references, definitions = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/definitions/{model}", schema_generator=_AsWritten
    )
    shared = {"$schema": DIALECT, "definitions": definitions["$defs"]}
    if kind:
        return {**shared, "allOf": [references[kind, "validation"]]}
    branches = [
        {"if": {"properties": {"type": {"const": name}}, "required": ["type"]}, "then": references[model, "validation"]}
        for name, model in TYPES.items()
    ]
    choice = {"type": "object", "required": ["type"], "properties": {"type": {"enum": list(TYPES)}}}
    return {**shared, "title": "A Moorage configuration", **choice, "allOf": branches}
