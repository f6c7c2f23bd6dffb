"""Looks for a secret wherever an installation could give it away."""

import base64
import itertools

import grpc
from google.api import annotations_pb2
from google.protobuf.message_factory import GetMessageClass

from moorage.wire.contracts import public_services

GLANCE = 1.0


def forms_of(secret):
    """Itself, and the part of its base64 that is the same whatever surrounds it."""
    raw = secret.encode()
    for lead, encode in itertools.product(range(3), (base64.b64encode, base64.urlsafe_b64encode)):
        yield encode(bytes(lead) + raw)[4:-4]
    yield raw


def read_methods():
    for service in public_services():
        for method in service.methods:
            if method.GetOptions().Extensions[annotations_pb2.http].get and method.name != "DownloadBundle":
                yield method


def replies(moorage, names):
    """What every read RPC answers about each of `names`, errors included, and the RPCs that have answered."""
    found, answered, calls = {}, set(), []
    with grpc.insecure_channel(moorage.address) as channel:
        for method in read_methods():
            fields = method.input_type.fields_by_name
            keys = [key for key in ("name", "run") if key in fields]
            path = f"/{method.containing_service.full_name}/{method.name}"
            for name in names if keys else [""]:
                values = dict.fromkeys(keys, name) | ({"project": "main"} if "project" in fields else {})
                request = GetMessageClass(method.input_type)(**values).SerializeToString()
                options = {"metadata": [("authorization", f"Bearer {moorage.token}")]}
                options["timeout"] = GLANCE if method.name.startswith("Watch") else 60
                calls.append((method.name, name, channel.unary_stream(path)(request, **options)))
        for rpc, name, call in calls:
            found[f"{rpc} {name}"] = b""
            try:
                for reply in call:
                    found[f"{rpc} {name}"] += reply
                    answered.add(rpc)
            except grpc.RpcError as error:
                found[f"{rpc} {name}"] += str(error).encode()
    return found, answered


def server_files(moorage):
    """All but the folder of its own host, which runs the jobs."""
    paths = (path for path in moorage.home.rglob("*") if not path.is_relative_to(moorage.home / "hosts"))
    found = {}
    for path in paths:
        try:
            found[str(path.relative_to(moorage.home))] = path.read_bytes() if path.is_file() else b""
        except FileNotFoundError:
            continue
    return found


def places_with(secret, contents):
    return [place for place, content in contents.items() if any(form in content for form in forms_of(secret))]


def assert_kept_secret(moorage, secret, names):
    found, answered = replies(moorage, names)
    files = server_files(moorage)
    assert answered >= {"GetRun", "ListRuns", "ExplainRun", "ReadLogs", "ListEvents", "ListSecrets", "GetSecret"}
    assert files["db/jobs.db"]
    assert files["logs/server.log"]
    assert places_with(secret, found | files) == []
