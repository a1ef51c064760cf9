"""What only the source says: attributes' docstrings, and functions whose framework is not installed."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

from mcpbridge.integrations import bridge


def attribute_docstring(owner: type | ModuleType, name: str) -> str:
    """The string under an assignment in a module, or in a class, its constructor or its bases."""
    for each in owner.__mro__ if isinstance(owner, type) else [owner]:
        is_ours = getattr(each, "__module__", each.__name__).startswith("mcpbridge.")
        if is_ours and name in _attribute_docstrings(each):
            return _attribute_docstrings(each)[name]
    return ""


@cache
def _attribute_docstrings(owner: Any) -> dict[str, str]:
    return dict(_documented_assignments(ast.parse(textwrap.dedent(inspect.getsource(owner)))))


def _documented_assignments(tree: ast.Module) -> Iterator[tuple[str, str]]:
    for node in ast.walk(tree):
        if not isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            continue
        for statement, following in pairwise(node.body):
            match statement, following:
                case (
                    ast.AnnAssign(target=target) | ast.Assign(targets=[target]),
                    ast.Expr(value=ast.Constant(value=str(docstring))),
                ):
                    yield ast.unparse(target).removeprefix("self."), inspect.cleandoc(docstring)


def stand_in(integration: str, name: str) -> Callable[..., Any]:
    """A function with the signature and the docstring of an integration's, made without importing that."""
    folder = Path(bridge.__file__).parent
    for path in [*folder.glob(f"{integration}.py"), *folder.glob(f"{integration}/*.py")]:
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.FunctionDef) and node.name == name:
                result = ast.unparse(node.returns) if node.returns else "Any"
                namespace = dict(vars(bridge))  # the types that the integrations' parameters share
                exec(f"def {name}({ast.unparse(node.args)}) -> {result!r}: {ast.get_docstring(node)!r}", namespace)
                function: Callable[..., Any] = namespace[name]
                return function
    raise LookupError(f"mcpbridge.integrations.{integration} does not define {name}.")
