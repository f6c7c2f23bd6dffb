"""Finds the SDK's functions that wait for the server, by following calls down to the hand-written async modules."""

import ast
from collections.abc import Iterable, Iterator
from enum import Enum, auto

PREFIX = "Async"
Function = ast.FunctionDef | ast.AsyncFunctionDef


class Wait(Enum):
    ONCE = auto()
    """Its async twin is awaited."""
    STREAM = auto()
    """Its async twin is an async generator."""


class Waits:
    """Things are known by their symbols: `function`, `Class`, `Class.member` and `Class.method/variable`."""

    def __init__(self, by_hand: Iterable[ast.Module], modules: Iterable[ast.Module]) -> None:
        self.kinds: dict[str, Wait] = {}
        self._meanings: dict[str, str] = {}
        for symbol, function in (found for module in by_hand for found in functions_in(module)):
            if head_of(function.returns) == "AsyncGenerator":
                self.kinds[symbol.removeprefix(PREFIX)] = Wait.STREAM
            elif isinstance(function, ast.AsyncFunctionDef):
                self.kinds[symbol.removeprefix(PREFIX)] = Wait.ONCE
        functions = dict(found for module in modules for found in functions_in(module))
        for symbol, function in functions.items():
            self._note_names(symbol, function)
        while found := [name for name, each in functions.items() if name not in self.kinds and self._waits(name, each)]:
            for name in found:
                self.kinds[name] = Wait.STREAM if head_of(functions[name].returns) == "Iterator" else Wait.ONCE

    def has_twin(self, name: str) -> bool:
        """For a function or a class."""
        return any(symbol.partition(".")[0] == name for symbol in self.kinds)

    def of(self, value: ast.AST, scope: str) -> Wait | None:
        """How the expression waits, in the function `scope`."""
        if isinstance(value, ast.Call):
            return self.kinds.get(self._symbol(value.func, scope))
        return self.kinds.get(f"{self._symbol(value, scope)}.__iter__")

    def _waits(self, symbol: str, function: Function) -> bool:
        loops = (node.iter for node in ast.walk(function) if isinstance(node, ast.For | ast.comprehension))
        calls = (node for node in ast.walk(function) if isinstance(node, ast.Call))
        return any(self.of(value, symbol) for value in (*loops, *calls))

    def _note_names(self, symbol: str, function: Function) -> None:
        for argument in (*function.args.args, *function.args.kwonlyargs):
            self._meanings[f"{symbol}/{argument.arg}"] = head_of(argument.annotation)
        self._meanings[f"{symbol}/self"] = symbol.partition(".")[0]
        if any(head_of(decorator).endswith("property") for decorator in function.decorator_list):
            self._meanings[symbol] = head_of(function.returns)
        for node in ast.walk(function):
            if isinstance(node, ast.Assign):
                self._note_assignment(node.targets[0], node.value, symbol)

    def _note_assignment(self, target: ast.expr, value: ast.expr, scope: str) -> None:
        match target, value:
            case ast.Tuple(targets), ast.Tuple(values):
                for pair in zip(targets, values, strict=False):
                    self._note_assignment(*pair, scope)
            case ast.Name(name), _:
                self._meanings[f"{scope}/{name}"] = self._symbol(value, scope)
            case ast.Attribute(ast.Name("self"), name), _:
                self._meanings[f"{scope.partition('.')[0]}.{name}"] = self._symbol(value, scope)

    def _symbol(self, value: ast.AST, scope: str) -> str:
        """An instance has the symbol of its class."""
        match value:
            case ast.Name(name):
                return self._meanings.get(f"{scope}/{name}", name)
            case ast.Attribute(holder, name):
                symbol = f"{self._symbol(holder, scope)}.{name}"
                return self._meanings.get(symbol, symbol)
            case ast.Call(ast.Name(name)) if name[0].isupper():
                return name
            case ast.IfExp(body=first):
                return self._symbol(first, scope)
        return ""


def functions_in(module: ast.Module) -> Iterator[tuple[str, Function]]:
    for node in module.body:
        if isinstance(node, Function):
            yield node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from ((f"{node.name}.{each.name}", each) for each in node.body if isinstance(each, Function))


def head_of(annotation: ast.expr | None) -> str:
    """`Iterator`, for `Iterator[Run]`."""
    return ast.unparse(annotation).strip("'").partition("[")[0] if annotation else ""
