"""The SDK against the protos, and its two clients against each other."""

import ast
import inspect
import subprocess
import sys
from functools import cached_property

import pytest

from moorage import AsyncClient, Client
from moorage.sdk.async_tunnels import AsyncTunnel
from moorage.sdk.profile import Profile
from moorage.sdk.tunnels import Tunnel
from scripts import public_api, write_async_sdk
from scripts.write_async_sdk import SDK

NOT_FOR_USERS = {"PERMISSION_AGENT", "PERMISSION_SERVICE", "PERMISSION_ENVOY"}
FOR_USERS = [
    method
    for method in public_api.methods()
    if public_api.permission_of(method).name not in NOT_FOR_USERS
    and not method.containing_service.name.endswith("AgentService")
]
NOWHERE = Profile("127.0.0.1:9", "token")
ASYNC_NAMES = write_async_sdk.SPECIAL_METHODS


def uses_in(paths):
    """By stub and method: the other attributes that stand in the functions that use it."""
    uses = {}
    for module in (ast.parse(path.read_text()) for path in paths):
        stubs = {node.id for node in ast.walk(module) if isinstance(node, ast.Name) and node.id.endswith("Stub")}
        for function in (node for node in ast.walk(module) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)):
            names = {node.attr for node in ast.walk(function) if isinstance(node, ast.Attribute)}
            for use in ((stub, name) for stub in stubs for name in names):
                uses.setdefault(use, set()).update(names)
    return uses


@pytest.mark.parametrize("is_async", [False, True])
def test_the_sdk_calls_every_rpc_that_users_may_and_walks_every_list(is_async):
    twins = {*SDK.glob("async_*.py"), *SDK.glob("aio/*.py")}
    uses = uses_in(twins if is_async else {*SDK.glob("*.py")} - twins)
    beside = {method: uses.get((f"{method.containing_service.name}Stub", method.name)) for method in FOR_USERS}
    assert len(beside) > 70
    assert [method.full_name for method, names in beside.items() if not names] == [], "These need a method in the SDK"
    lists = (method for method in FOR_USERS if "page_token" in method.input_type.fields_by_name)
    assert [method.full_name for method in lists if not beside[method] & {"pages", "_pages", "page_token"}] == []


def methods_of(kind):
    return {
        name: member
        for name, member in vars(kind).items()
        if inspect.isfunction(member) and (not name.startswith("_") or name in {*ASYNC_NAMES, *ASYNC_NAMES.values()})
    }


def parts_of(client):
    lazy = (name for name, member in vars(type(client)).items() if isinstance(member, cached_property))
    found = {name: getattr(client, name) for name in (*vars(client), *lazy) if not name.startswith("_")}
    return {"": client, **{name: part for name, part in found.items() if hasattr(part, "_stub") or name == "services"}}


def shape_of(method):
    signature = inspect.signature(method)
    parameters = [(each.name, each.kind, each.default) for each in signature.parameters.values()]
    return [(name, kind, None if callable(default) else default) for name, kind, default in parameters]


def test_both_clients_have_the_same_methods_and_every_async_one_is_awaited_or_iterated():
    with Client(NOWHERE) as client:
        ours, theirs = parts_of(client), parts_of(AsyncClient(NOWHERE))
    assert ours.keys() == theirs.keys() > {"fleets", "queue", "secrets", "services"}
    pairs = [(type(ours[name]), type(theirs[name])) for name in ours]
    for kind, twin in (*pairs, (Tunnel, AsyncTunnel)):
        methods, twins = methods_of(kind), methods_of(twin)
        assert {ASYNC_NAMES.get(name, name) for name in methods} == set(twins), twin
        for name, method in methods.items():
            other = twins[ASYNC_NAMES.get(name, name)]
            assert shape_of(method) == shape_of(other), other
            result, other_result = (str(each.__annotations__["return"]) for each in (method, other))
            if "Iterator[" in result:
                assert other_result == result.replace("Iterator[", "AsyncGenerator[")[:-1] + ", None]", other
                assert not inspect.iscoroutinefunction(other), other
            else:
                assert inspect.iscoroutinefunction(other) or other is AsyncTunnel.close, other


def test_the_async_sdk_is_current():
    for name, text in write_async_sdk.twin_modules().items():
        assert (SDK / "aio" / f"{name}.py").read_text() == text, "Run `make setup`"


def test_the_sync_client_loads_nothing_of_the_async_one():
    code = "import sys; from moorage import Client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "moorage.sdk.client" in loaded
    assert [name for name in loaded if name.startswith(("moorage.sdk.aio", "moorage.sdk.async_"))] == []
