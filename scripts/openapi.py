"""An OpenAPI description of the JSON routes, as Envoy's transcoder serves them with the gateway's settings."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from google.protobuf.descriptor import EnumDescriptor, FieldDescriptor
from grpc_health.v1.health_pb2 import HealthCheckResponse

from moorage_gateway.bootstrap import HEALTH_PATH
from scripts import public_api
from scripts.public_api import Route, comment_on

Json = dict[str, Any]

JSON = "application/json"
RAW_BODY = "google.api.HttpBody"
TEXT: Json = {"type": "string"}
SCALARS: dict[int, Json] = {
    FieldDescriptor.TYPE_STRING: TEXT,
    FieldDescriptor.TYPE_BYTES: {**TEXT, "format": "byte", "contentEncoding": "base64"},
    FieldDescriptor.TYPE_BOOL: {"type": "boolean"},
    FieldDescriptor.TYPE_DOUBLE: {"type": "number", "format": "double"},
    FieldDescriptor.TYPE_FLOAT: {"type": "number", "format": "float"},
    FieldDescriptor.TYPE_INT32: {"type": "integer", "format": "int32"},
    FieldDescriptor.TYPE_UINT32: {"type": "integer", "format": "uint32", "minimum": 0},
    FieldDescriptor.TYPE_INT64: {**TEXT, "format": "int64", "pattern": "^-?[0-9]+$"},
    FieldDescriptor.TYPE_UINT64: {**TEXT, "format": "uint64", "pattern": "^[0-9]+$"},
}
WELL_KNOWN: dict[str, Json] = {
    "google.protobuf.Timestamp": {**TEXT, "format": "date-time"},
    "google.protobuf.Duration": {**TEXT, "pattern": r"^-?[0-9]+(\.[0-9]{1,9})?s$"},
    "google.protobuf.FieldMask": TEXT,
    "google.protobuf.Empty": {"type": "object", "properties": {}},
}
ABOUT = """The JSON routes of Moorage's gateway.

An unknown field or query parameter is refused, and so is a field in a body that the path has already given.
A reply has every plain field, list and map, even when empty. Messages and optional fields are there only if set."""
STREAM = (
    "One message a line, each as the schema says. A failure after the first line only ends the stream, "
    "so ask again unless the last message is a final one."
)


def describe() -> Json:
    routed = [(method, route) for method in public_api.methods() if (route := public_api.route_of(method))]
    paths: dict[str, Json] = {HEALTH_PATH: {"get": _health()}}
    for method, route in routed:
        paths.setdefault(route.path, {})[route.verb] = _operation(method, route)
    # A request's own fields are spread over its path, its query and its body, so it needs no schema of its own.
    requests = {method.input_type for method, _ in routed}
    sent = set(public_api.types_within(requests))
    kinds = (sent - requests) | set(public_api.types_within(method.output_type for method, _ in routed))
    schemas = {_name(kind): _schema(kind, is_only_received=kind not in sent) for kind in kinds}
    services = dict.fromkeys(method.containing_service for method, _ in routed)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Moorage", "version": version("moorage"), "description": ABOUT},
        "servers": [{"url": "http://127.0.0.1:3700"}],
        "security": [{"token": []}],
        "tags": [{"name": service.name, "description": comment_on(service)} for service in services],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}},
            "responses": {"Failure": _failure()},
            "schemas": dict(sorted({**schemas, **_status_schemas()}.items())),
        },
    }


def _operation(method: Any, route: Route) -> Json:
    fields, permission = method.input_type.fields_by_name, public_api.permission_of(method)
    rest = [field for field in method.input_type.fields if field.name not in route.variables]
    operation: Json = {
        "operationId": method.name,
        "tags": [method.containing_service.name],
        "description": f"{comment_on(method)}\n\nWho may call it: {comment_on(permission)}",
        "x-permission": permission.name,
        "parameters": [{**_parameter(name, "path", fields[name]), "required": True} for name in route.variables],
        "responses": {"200": _reply(method), "default": {"$ref": "#/components/responses/Failure"}},
    }
    if permission.name == "PERMISSION_INVITED":
        operation["security"] = []
    if route.has_body:
        body = _object({field.name: _property(field) for field in rest})
        operation["requestBody"] = {"content": {JSON: {"schema": _array(body) if method.client_streaming else body}}}
    else:
        operation["parameters"] += _query(rest, "")
    return operation


def _query(fields: list[Any], prefix: str) -> Iterator[Json]:
    """A message's fields get dotted names. A query has no way to give a map, or a list of messages."""
    for field in fields:
        message = field.message_type
        if not message or WELL_KNOWN.get(message.full_name, {}).get("type") == "string":
            yield _parameter(prefix + field.name, "query", field)
        elif not field.is_repeated:
            yield from _query(list(message.fields), f"{prefix}{field.name}.")


def _parameter(name: str, place: str, field: Any) -> Json:
    schema = _property(field)
    return {"name": name, "in": place, "description": schema.pop("description"), "schema": schema}


def _reply(method: Any) -> Json:
    if method.output_type.full_name == RAW_BODY:
        return {"description": "The bytes themselves, and no JSON.", "content": {"*/*": {}}}
    content = {"schema": _reference(method.output_type)}
    if method.server_streaming:
        return {"description": STREAM, "content": {JSON: {**content, "x-newline-delimited": True}}}
    return {"description": comment_on(method.output_type) or "Done.", "content": {JSON: content}}


def _schema(kind: Any, *, is_only_received: bool) -> Json:
    if isinstance(kind, EnumDescriptor):
        meanings = "\n".join(f"- `{value.name}`: {comment_on(value)}" for value in kind.values)
        names = [value.name for value in kind.values]
        return {**TEXT, "enum": names, "description": f"{comment_on(kind)}\n\n{meanings}"}
    required = [field.name for field in kind.fields if is_only_received and not field.has_presence]
    return {
        **_object({field.name: _property(field) for field in kind.fields}, *required),
        "description": comment_on(kind),
    }


def _property(field: Any) -> Json:
    value = public_api.value_of(field)
    named = value.message_type or value.enum_type
    schema = _reference(named) if named else SCALARS[value.type]
    if public_api.is_map(field):
        schema = {"type": "object", "additionalProperties": schema}
    elif field.is_repeated:
        schema = _array(schema)
    return {**schema, "description": public_api.meaning_of(field)}


def _reference(kind: Any) -> Json:
    return _named(_name(kind)) if kind.full_name.startswith(public_api.OWN_PACKAGES) else WELL_KNOWN[kind.full_name]


def _name(kind: Any) -> str:
    return f"{public_api.owner(kind)}.{public_api.short_name(kind)}"


def _named(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _object(properties: Json, *required: str) -> Json:
    return {"type": "object", "properties": properties, **({"required": list(required)} if required else {})}


def _array(items: Json) -> Json:
    return {"type": "array", "items": items}


def _health() -> Json:
    status = _object({"status": {**TEXT, "enum": HealthCheckResponse.ServingStatus.keys()}}, "status")
    reply = {"description": "Whether every service answers.", "content": {JSON: {"schema": status}}}
    return {"operationId": "CheckHealth", "security": [], "responses": {"200": reply}}


def _failure() -> Json:
    return {
        "description": "A gRPC status. A query or a body that cannot be read as the request gets 400 and plain text.",
        "content": {JSON: {"schema": _named("Status")}, "text/plain": {"schema": TEXT}},
    }


def _status_schemas() -> Json:
    def detail(name: str, properties: Json) -> Json:
        return _object({"@type": {**TEXT, "const": f"type.googleapis.com/google.rpc.{name}"}, **properties}, "@type")

    code = {"type": "integer", "description": "gRPC's status code. A call that got 14 may be repeated."}
    details = _array({"oneOf": [_named("ErrorInfo"), _named("BadRequest")]})
    labels = {"type": "object", "additionalProperties": TEXT}
    violation = _object({"field": TEXT, "description": TEXT, "reason": TEXT}, "field", "description")
    return {
        "Status": _object({"code": code, "message": TEXT, "details": details}, "code", "message"),
        "ErrorInfo": detail("ErrorInfo", {"reason": TEXT, "domain": TEXT, "metadata": labels}),
        "BadRequest": detail("BadRequest", {"field_violations": _array(violation)}),
    }
