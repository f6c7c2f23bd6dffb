"""The OpenAPI description against what the gateway really takes and answers."""

import base64
import hashlib
import io
import json
import tarfile
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import quote, urlencode

import pytest
from jsonschema import Draft202012Validator

from scripts import openapi
from tests.support.sharing import on_sqlite_only
from tests.support.waiting import PATIENCE

pytestmark = on_sqlite_only
SAMPLES = {"string": "1", "integer": 1, "number": 1.5, "boolean": "false"}
ENDLESS = {"WatchEvents"}
NEEDING_A_SWEEP_OR_PRICES = {"ListMembers", "ListOffers", "ListGpus"}


def closed(schema):
    """The description lets replies grow. Here, a field that it lacks is a mistake."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    extra = {"additionalProperties": False} if schema.get("type") == "object" else {}
    return {**extra, **{key: closed(value) for key, value in schema.items()}}


class Described:
    """A client that knows only the description, and holds all that it sends and gets against it."""

    def __init__(self, moorage):
        self.moorage, self.description = moorage, closed(openapi.describe())
        self.operations = {
            each["operationId"]: {"path": path, "verb": verb.upper(), "parameters": [], **each}
            for path, verbs in self.description["paths"].items()
            for verb, each in verbs.items()
        }

    def check(self, value, content):
        Draft202012Validator({**content["schema"], "components": self.description["components"]}).validate(value)
        return value

    def __call__(self, operation_id, body=None, *, token=None, is_valid=True, **values):
        operation, values = self.operations[operation_id], {"project": "main", **values}
        path = operation["path"].format(**{name: quote(str(value)) for name, value in values.items()})
        query = {
            name: value
            for name, value in values.items()
            if f"{{{name}}}" not in operation["path"] and name != "project"
        }
        if is_valid:
            assert set(query) <= {each["name"] for each in operation["parameters"]}
        if is_valid and body is not None:
            self.check(body, operation["requestBody"]["content"]["application/json"])
        headers = {"authorization": f"Bearer {token or self.moorage.token}"} if operation.get("security", True) else {}
        with closing(HTTPConnection(self.moorage.address, timeout=PATIENCE)) as connection:
            data = None if body is None else json.dumps(body)
            connection.request(operation["verb"], f"{path}?{urlencode(query, doseq=True)}".rstrip("?"), data, headers)
            return self._read(operation, connection.getresponse())

    def _read(self, operation, reply):
        failure = self.description["components"]["responses"]["Failure"]
        contents = operation["responses"].get(str(reply.status), failure)["content"]
        if "*/*" in contents:
            return reply.status, reply.read()
        content = contents[reply.headers.get_content_type()]
        if content.get("x-newline-delimited"):
            lines = [reply.readline()] if operation["operationId"] in ENDLESS else reply
            return reply.status, [self.check(json.loads(line), content) for line in lines]
        text = reply.read().decode()
        return reply.status, self.check(text if content is contents.get("text/plain") else json.loads(text), content)

    def sample(self, schema):
        if "$ref" in schema:
            return self.description["components"]["schemas"][schema["$ref"].rpartition("/")[2]]["enum"][1]
        if schema["type"] == "array":
            return [self.sample(schema["items"])] * 2
        if schema.get("format") == "date-time":
            return "2020-01-01T00:00:00Z"
        return "1s" if schema.get("pattern", "").endswith("s$") else SAMPLES[schema["type"]]


@pytest.fixture
def api(moorage):
    return Described(moorage)


def test_a_run_goes_from_its_upload_to_its_deletion_as_described(api):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(tarfile.TarInfo("."))
    data = archive.getvalue()
    upload = {"digest": hashlib.sha256(data).hexdigest(), "size": str(len(data))}
    pieces = [{"data": base64.b64encode(piece).decode()} for piece in (data[:100], data[100:])]
    assert api("CreateUpload", [{"project": "main", "upload": upload, **pieces[0]}, pieces[1]]) == (200, upload)
    spec = {"commands": ["echo $A"], "env": {"A": "described"}, "files": [{"path": "a", "upload": upload["digest"]}]}
    assert api("PlanRun", {"spec": spec})[1]["candidates"]
    name = api("ApplyRun", {"spec": {**spec, "max_duration": "60s"}, "request_id": "described"})[1]["name"]
    attempt = api("WatchRun", name=name)[1][-1]["jobs"][0]["attempt"]
    assert (attempt["status"], attempt["exit_code"], attempt["log_size"]) == ("done", 0, "10")
    *chunks, last = api("ReadLogs", run=name, offset="2")[1]
    assert b"".join(base64.b64decode(each["chunk"]["data"]) for each in chunks) == b"scribed\n"
    assert last["end"] == {"size": "10", "dropped": "0", "incomplete": False}
    assert api("DeleteRun", name=name) == (200, {})


def test_every_get_answers_as_described_and_takes_each_of_its_parameters(api, moorage):
    run, _ = moorage.finish("echo hello")
    host = next(moorage.client.instances())
    answered = set()
    for name, operation in api.operations.items():
        if operation["verb"] != "GET":
            continue
        known = host.name if "Instance" in name else host.fleet if "Fleet" in name else run.name
        path = {each["name"]: known for each in operation["parameters"] if each["in"] == "path"} | {"project": "main"}
        if api(name, **path)[0] == 200:
            answered.add(name)
        for parameter in (each for each in operation["parameters"] if each["in"] == "query"):
            # Without a good token, a call that Envoy has understood ends at once, with the service's refusal.
            values = {**path, parameter["name"]: api.sample(parameter["schema"])}
            assert api(name, token="none", **values)[0] == 401, (name, parameter)
    assert answered > {"CheckHealth", "GetRun", "GetFleet", "GetInstance", "GetJobMetrics", "WatchEvents", "Scrape"}
    assert answered > {name for name in api.operations if name.startswith("List")} - NEEDING_A_SWEEP_OR_PRICES


def test_every_write_has_its_route(api):
    for name, operation in api.operations.items():
        if operation["verb"] != "GET" and operation.get("security", True):
            path = {each["name"]: "a" for each in operation["parameters"] if each["in"] == "path"}
            schema = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema")
            body = schema and ([{}] if schema["type"] == "array" else {})
            assert api(name, body, token="none", **path)[0] == 401, name


def test_failures_are_as_described(api):
    status, refusal = api("ApplyRun", {"spec": {"commands": ["true"], "priority": 101}})
    assert (status, refusal["code"], refusal["details"][1]["field_violations"][0]["field"]) == (400, 3, "spec.priority")
    assert [api(name, name="absent")[1]["code"] for name in ("GetRun", "WatchRun")] == [5, 5]
    assert api("ApplyRun", {"unknown": 1}, is_valid=False)[1]["code"] == 3
    assert api("ApplyRun", {"project": "other"}, is_valid=False)[0] == 400
    for query in ({"unknown": 1}, {"page_size": "many"}):
        status, text = api("ListRuns", is_valid=False, **query)
        assert (status, type(text)) == (400, str)
