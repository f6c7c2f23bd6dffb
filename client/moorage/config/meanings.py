"""What each key means, as the docstring under it says.

pydantic could read these itself, but would parse the source of every model at the start of every command.
"""

import ast
import inspect
from functools import cache
from itertools import pairwise

from moorage.config.model import Model


def meaning_of(model: type[Model], key: str) -> str:
    owners = (_docstrings(base) for base in model.__mro__ if issubclass(base, Model))
    return next((docstrings[key] for docstrings in owners if key in docstrings), "")


@cache
def _docstrings(model: type[Model]) -> dict[str, str]:
    """Of the keys that it declares itself."""
    body, found = _classes(inspect.getfile(model))[model.__name__].body, {}
    for statement, following in pairwise([*body, None]):
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
            match following:
                case ast.Expr(ast.Constant(str(text))):
                    found[statement.target.id] = inspect.cleandoc(text)
                case _:
                    found[statement.target.id] = ""
    return found


@cache
def _classes(file: str) -> dict[str, ast.ClassDef]:
    with open(file, "rb") as source:
        return {node.name: node for node in ast.parse(source.read()).body if isinstance(node, ast.ClassDef)}
