"""Servers that a file builds only when it is run, as in `main()`. An import finds none, but their guards were meant."""

import ast
import inspect
import traceback
from pathlib import Path
from types import ModuleType

from mcpbridge.core.callers import Audience
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.tools.toolset import Item, Toolset

GUARDS = ("auth", "middlewares", "mask_errors", "limits")
_SETTINGS = (*GUARDS, "lifespan", "state", "instructions", "tasks")
_UNSET = ("None", "False", "[]", "()", "{}", "Limits()")


class ToolsWithoutTheirAuth(Toolset):
    """They work in this process and on stdio, where the auth would have checked nobody."""

    def __init__(self, members: list[Item | Toolset], refusal: str) -> None:
        super().__init__(members)
        self._refusal = refusal

    def serve_to(self, audience: Audience) -> None:
        if audience.is_shared:
            raise ConfigError(self._refusal)
        super().serve_to(audience)

    @property
    def skips_auth(self) -> bool:
        return True

    def to_dict(self) -> Json:
        return Toolset(self.members).to_dict()


def settings_in_source(module: ModuleType) -> dict[int, list[str]]:
    """By line, the settings that each `ToolServer(...)` in the module's text is given. `**name` stands for itself."""
    file = getattr(module, "__file__", None) or ""
    if not file.endswith(".py") or not Path(file).is_file() or _is_running(file):
        return {}
    nodes = list(ast.walk(ast.parse(Path(file).read_bytes(), file)))
    names = _server_classes(module, nodes)
    subclasses = [node for node in nodes if isinstance(node, ast.ClassDef) and node.name in names]
    in_subclass = {node for each in subclasses for node in ast.walk(each)}
    found = {}
    for node in nodes:
        if not isinstance(node, ast.Call):
            continue
        called = ast.unparse(node.func)
        if called.rpartition(".")[2] in names or (called == "super().__init__" and node in in_subclass):
            given = [each for each in node.keywords if ast.unparse(each.value) not in _UNSET]
            found[node.lineno] = [each.arg or ast.unparse(each) for each in given if each.arg in (*_SETTINGS, None)]
    return found


def _is_running(file: str) -> bool:
    """Then the file asks for its own tools, to give them to the server that it is about to build."""
    running = {frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe())}
    return Path(file).resolve() in {Path(each).resolve() for each in running}


def _server_classes(module: ModuleType, nodes: list[ast.AST]) -> set[str]:
    """The file's names for ToolServer and its subclasses."""
    names = {"ToolServer"}
    for name, value in vars(module).items():
        if issubclass(type(value), type) and any(base.__name__ == "ToolServer" for base in value.__mro__):
            names.add(name)
    for node in nodes:  # an import inside `main()` has not run
        if isinstance(node, ast.alias) and node.name in names and node.asname:
            names.add(node.asname)
    return names
