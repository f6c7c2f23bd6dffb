"""Holds requests and replies to the APIs' own discovery documents."""

import json
import re
from functools import cache
from importlib import resources
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

DOCUMENTS = {"compute": "compute.v1.json", "tpu": "tpu.v2.json"}
_TYPES = {"string": str, "boolean": bool, "integer": int, "number": int | float, "array": list, "object": dict}
_TEXTS = {"boolean": "true|false", "integer": r"\d+"}


class Mismatch(AssertionError):
    pass


class Request(NamedTuple):
    method: dict
    params: dict
    """Those of the path and of the query. The body is `body`."""

    @property
    def action(self):
        """Such as `compute.disks.get` or `tpu.nodes.get`."""
        api, *_, collection, verb = self.method["id"].split(".")
        return f"{api}.{collection}.{verb}"


class Api:
    def __init__(self, document):
        self._document = document
        self._routes = [(method, _route(document, method)) for method in _methods(document)]
        self._routes.sort(key=lambda pair: pair[1].count("(?P<"))  # a fixed word wins over a parameter

    def read(self, verb, target, body):
        """Raises Mismatch."""
        url = urlsplit(target)
        method, in_path = self._match(verb, url.path)
        query = dict(parse_qsl(url.query, strict_parsing=bool(url.query)))
        numbered_enums = query.pop("$alt", "") == "json;enum-encoding=int"
        for place, given in (("path", in_path), ("query", query)):
            for name, value in given.items():
                _check_parameter(method, place, name, value)
        params = {**in_path, **query}
        if missing := [
            name for name, rule in method["parameters"].items() if rule.get("required") and name not in params
        ]:
            raise Mismatch(f"{method['id']} lacks {missing}")
        content = json.loads(body or "{}")
        if "request" in method:
            self._check(method["request"], content, method["id"], is_request=True, numbered_enums=numbered_enums)
        elif content:
            raise Mismatch(f"{method['id']} takes no body")
        return Request(method, {**params, "body": content})

    def check_reply(self, request, content):
        self._check(request.method["response"], content, f"the reply to {request.method['id']}")

    def _match(self, verb, path):
        for method, route in self._routes:
            if method["httpMethod"] == verb and _last_word(route) in path and (match := re.fullmatch(route, path)):
                return method, {name: unquote(value) for name, value in match.groupdict().items()}
        raise Mismatch(f"no method is {verb} {path}")

    def _check(self, rule, value, where, *, is_request=False, numbered_enums=False):
        options = {"is_request": is_request, "numbered_enums": numbered_enums}
        if is_request and rule.get("readOnly") and not where.endswith("nodes.patch.name"):
            raise Mismatch(f"{where} is output only")
        rule = self._document["schemas"][rule["$ref"]] if "$ref" in rule else rule
        if rule["type"] == "any" or ("enum" in rule and numbered_enums and value in range(len(rule["enum"]))):
            return
        if not isinstance(value, _TYPES[rule["type"]]) or value not in rule.get("enum", [value]):
            raise Mismatch(f"{where} cannot be {value!r}")
        if pattern := rule.get("pattern", r"-?\d+" if rule.get("format") in ("int64", "uint64") else ""):
            for text in value if isinstance(value, list) else [value]:
                _check_pattern(pattern, text, where)
        for index, item in enumerate(value if isinstance(value, list) else ()):
            self._check(rule["items"], item, f"{where}[{index}]", **options)
        for key, item in value.items() if isinstance(value, dict) else ():
            if not (inner := rule.get("properties", {}).get(key) or rule.get("additionalProperties")):
                raise Mismatch(f"{where} has no field {key}")
            self._check(inner, item, f"{where}.{key}", **options)


@cache
def api(name):
    file = resources.files("googleapiclient") / "discovery_cache/documents" / DOCUMENTS[name]
    return Api(json.loads(file.read_bytes()))


def _methods(resource):
    yield from resource.get("methods", {}).values()
    for inner in resource.get("resources", {}).values():
        yield from _methods(inner)


def _route(document, method):
    def group(match):
        spans_segments, name = match.groups()
        inner = method["parameters"][name].get("pattern", ".+").strip("^$") if spans_segments else "[^/]+"
        return f"(?P<{name}>{inner})"

    return f"/{document['servicePath']}" + re.sub(r"\{(\+?)(\w+)}", group, method["path"])


@cache
def _last_word(route):
    """It spares compiling a thousand patterns."""
    return re.findall(r"[A-Za-z]+", re.sub(r"\(\?P<.*?\)", "", route) + " ")[-1]


def _check_parameter(method, place, name, value):
    rule, where = method["parameters"].get(name), f"{method['id']}'s {name}"
    if rule is None or rule["location"] != place:
        raise Mismatch(f"{method['id']} has no {name} in its {place}")
    if value not in rule.get("enum", [value]):
        raise Mismatch(f"{where} cannot be {value!r}")
    _check_pattern(rule.get("pattern") or _TEXTS.get(rule["type"], ".*"), value, where)


def _check_pattern(pattern, value, where):
    if not re.fullmatch(pattern, value):
        raise Mismatch(f"{where} cannot be {value!r}")
