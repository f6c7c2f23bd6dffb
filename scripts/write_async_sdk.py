"""Writes the async SDK, client/moorage/sdk/aio, from the sync one.

Only what touches gRPC's own calls, threads or sockets has a twin by hand: `sdk/async_NAME.py` for `sdk/NAME.py`.
Every class that waits through those is copied with `await` and `async for` put in. Strict mypy checks the result.
"""

import ast
import shutil
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))  # for the other scripts

from scripts.sdk_waits import PREFIX, Wait, Waits, functions_in

SDK = Path(__file__).parents[1] / "client" / "moorage" / "sdk"
PACKAGE = "moorage.sdk"
BY_HAND = "async_"
SPECIAL_METHODS = {"__iter__": "__aiter__", "__enter__": "__aenter__", "__exit__": "__aexit__"}
IMPORTS = "from collections.abc import AsyncGenerator\nfrom contextlib import aclosing"


def template(code: str, **parts: ast.AST) -> Any:
    return ast.parse(code.format(**{name: ast.unparse(part) for name, part in parts.items()})).body[0]


class Awaiting(ast.NodeTransformer):
    """Rewrites one function."""

    def __init__(self, waits: Waits, symbol: str) -> None:
        self._waits = waits
        self._symbol = symbol

    def twin_of(self, function: Any) -> Any:
        kind = self._waits.kinds.get(self._symbol)
        self.generic_visit(function)
        if kind is Wait.STREAM:
            function.returns = template("AsyncGenerator[{item}, None]", item=function.returns.slice).value
        yields = any(isinstance(node, ast.Yield) for node in ast.walk(function))
        is_async = kind is Wait.ONCE or (kind and yields) or function.name in ("__enter__", "__exit__")
        function.name = SPECIAL_METHODS.get(function.name, function.name)
        return ast.AsyncFunctionDef(**vars(function)) if is_async else function

    def visit_Call(self, call: ast.Call) -> Any:
        kind = self._waits.of(call, self._symbol)
        gathers = ast.unparse(call.func) == "list" and any(map(self._is_stream, call.args))
        self.generic_visit(call)
        if gathers:
            return template("[item async for item in {stream}]", stream=call.args[0]).value
        return ast.Await(call) if kind is Wait.ONCE else call

    def visit_comprehension(self, loop: ast.comprehension) -> Any:
        loop.is_async = self._is_stream(loop.iter)
        return self.generic_visit(loop)

    def visit_For(self, loop: ast.For) -> Any:
        is_stream = self._is_stream(loop.iter)
        self.generic_visit(loop)
        if not is_stream:
            return loop
        inner = ast.AsyncFor(**vars(loop))
        if not isinstance(loop.iter, ast.Call):
            return inner
        # Leaving the loop must end the call at once, and not when the generator is collected.
        inner.iter = ast.Name(f"stream_{loop.lineno}")
        closing = template("async with aclosing({stream}) as {name}: pass", stream=loop.iter, name=inner.iter)
        closing.body = [inner]
        return closing

    def visit_Expr(self, statement: ast.Expr) -> Any:
        if not (isinstance(statement.value, ast.YieldFrom) and self._symbol in self._waits.kinds):
            return self.generic_visit(statement)
        item = ast.Name(f"item_{statement.lineno}")
        loop = template("for {item} in {items}: yield {item}", item=item, items=statement.value.value)
        return self.visit(ast.copy_location(loop, statement))

    def _is_stream(self, value: ast.expr) -> bool:
        return self._waits.of(value, self._symbol) is Wait.STREAM


class Renaming(ast.NodeTransformer):
    """Makes a module use the twins. `homes` has the module of each, by the name of its sync original."""

    def __init__(self, homes: dict[str, str]) -> None:
        self._homes = homes

    def visit_ImportFrom(self, statement: ast.ImportFrom) -> Any:
        if not (statement.module or "").startswith(PACKAGE):
            return statement
        names = (alias.name for alias in statement.names)
        return [template(f"from {self._homes.get(name, statement.module)} import {self._twin(name)}") for name in names]

    def visit_ClassDef(self, definition: ast.ClassDef) -> Any:
        definition.name = self._twin(definition.name)
        return self.generic_visit(definition)

    def visit_Name(self, name: ast.Name) -> Any:
        return ast.Name(self._twin(name.id))

    def visit_Constant(self, constant: ast.Constant) -> Any:
        """An annotation in quotes, or a docstring."""
        if isinstance(constant.value, str):
            constant.value = self._twin(constant.value).replace("`Client", f"`{PREFIX}Client")
        return constant

    def _twin(self, name: str) -> str:
        return PREFIX + name if name in self._homes and name[0].isupper() else name


def defined_by(statement: ast.stmt) -> str:
    match statement:
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            return name
    return getattr(statement, "name", "")


def translate(name: str, module: ast.Module, waits: Waits, homes: dict[str, str]) -> str:
    twins = {function: Awaiting(waits, symbol).twin_of(function) for symbol, function in functions_in(module)}
    for holder in (module, *(each for each in module.body if isinstance(each, ast.ClassDef))):
        holder.body = [twins.get(statement, statement) for statement in holder.body]
    for index, statement in enumerate(module.body):
        if (defined := defined_by(statement)) and defined not in homes:
            module.body[index] = template(f"from {PACKAGE}.{name} import {defined}")
    module.body[1:1] = ast.parse(IMPORTS).body
    code = ast.unparse(Renaming(homes).visit(module))
    compile(code, f"the async twin of {SDK / name}.py", "exec")  # a wait in a lambda or an inner function fails here
    return f"# scripts/write_async_sdk.py wrote this from ../{name}.py. Edit that.\n{code}\n"


def twin_modules() -> dict[str, str]:
    modules = {path.stem: ast.parse(path.read_bytes()) for path in sorted(SDK.glob("*.py"))}
    by_hand = {name: modules.pop(name) for name in list(modules) if name.startswith(BY_HAND)}
    homes = {}
    for name, module in by_hand.items():
        originals = set(map(defined_by, modules.pop(name.removeprefix(BY_HAND)).body))
        shared = originals & {defined_by(statement).removeprefix(PREFIX) for statement in module.body} - {""}
        homes.update(dict.fromkeys(shared, f"{PACKAGE}.{name}"))
    waits = Waits(by_hand.values(), modules.values())
    for name, module in modules.items():
        homes.update(dict.fromkeys(filter(waits.has_twin, map(defined_by, module.body)), f"{PACKAGE}.aio.{name}"))
    waiting = (name for name in modules if f"{PACKAGE}.aio.{name}" in homes.values())
    return {name: translate(name, modules[name], waits, homes) for name in waiting}


if __name__ == "__main__":
    written = {**twin_modules(), "__init__": '"""The async SDK, which scripts/write_async_sdk.py writes."""\n'}
    shutil.rmtree(SDK / "aio", ignore_errors=True)
    (SDK / "aio").mkdir()
    for stem, text in written.items():
        (SDK / "aio" / f"{stem}.py").write_text(text, "utf-8")
