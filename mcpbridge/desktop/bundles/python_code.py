"""Reading Python files for what they import and which variables they take. None of them is run."""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mcpbridge.core.errors import ConfigError
from mcpbridge.desktop.bundles.contents import Contents, files_in, read_file
from mcpbridge.desktop.bundles.requirements import Requirements
from mcpbridge.gateway.python.imports import package_of


class PythonCode:
    """Puts Python files into a bundle, with the neighbours and the packages that they import."""

    def __init__(self, contents: Contents, requirements: Requirements) -> None:
        self._contents, self._requirements = contents, requirements
        self._seen: set[Path] = set()
        self._foreign: dict[str, Path] = {}
        """Each module that must come from a package, with a file that imports it."""

    def carry_script(self, path: Path, *, asks: bool = True) -> None:
        """Take along a file that is served or run.

        Args:
            path: The file.
            asks: Whether it runs in the bundle's own process, so that the variables it reads must be asked for.

        Raises:
            ConfigError: It, or a neighbour, cannot be read or holds a secret.
        """
        self._requirements.declare_those_of(path)
        root = import_root(path)
        if root != path.parent:
            package = root / path.relative_to(root).parts[0]
            if self._contents.base.is_relative_to(package):
                raise ConfigError(f"{path} needs its package, {package}. Move the config out of that folder.")
            self._contents.place_of(package)
            self._requirements.declare_those_in(root)
            for file in files_in(package):
                if file.suffix == ".py":
                    self._carry(file, root, asks)
        self._carry(path, path.parent, asks)

    def carry_module(self, name: str, folder: Path, *, asks: bool = True) -> None:
        """As `carry_script`, for a module that is imported from `folder` or from an installed package."""
        if _neighbours(name.partition(".")[0], folder):
            self._requirements.declare_those_in(folder)
        self._follow(name, folder, folder, asks, is_optional=False)

    def check_included(self) -> None:
        """Look for secrets in the Python files that are carried and that nothing imports.

        Raises:
            ConfigError: One holds a secret.
        """
        for path in list(self._contents.files.values()):
            if path.suffix == ".py" and path not in self._seen:
                self._checked(path)

    def require_packages(self) -> None:
        """Add the packages that are imported and not declared. Call it when all files are carried.

        Raises:
            ConfigError: It is not known which package has a module.
        """
        for module, importer in self._foreign.items():
            added = self._requirements.provide(module)
            if added:
                self._contents.notes.append(f"It installs {', '.join(added)}, which {importer.name} imports.")
            elif added is None and not self._requirements.may_provide_more:
                raise ConfigError(
                    f"{importer} imports {module}, and it is not known which package has that. Name the package with "
                    "--with, or put the module beside the file."
                )

    def _carry(self, path: Path, folder: Path, asks: bool) -> None:
        if path in self._seen:
            return
        self._seen.add(path)
        tree = self._checked(path)
        self._contents.carry(path)
        for variable, is_required, is_secret in _variables(tree) if asks else ():
            self._contents.ask_for(variable, is_required=is_required, is_secret=is_secret)
        for module, is_optional in _imports(tree, False):
            self._follow(module, folder, path, asks, is_optional=is_optional)

    def _checked(self, path: Path) -> ast.AST:
        try:
            tree = ast.parse(read_file(path), str(path))
        except SyntaxError as error:
            raise ConfigError(f"{path}, line {error.lineno}: {error.msg}.") from None
        for line, name, text in _named_texts(tree):
            self._contents.refuse_secret(f"Line {line} of {path}", name, text)
        return tree

    def _follow(self, module: str, folder: Path, importer: Path, asks: bool, *, is_optional: bool) -> None:
        top = module.partition(".")[0]
        if top == "mcpbridge":
            return
        files = _neighbours(top, folder)
        is_new = bool(files) and self._seen.isdisjoint(files)
        for file in files:
            self._carry(file, folder, asks)
        if not files and not is_optional and top not in sys.stdlib_module_names:
            self._foreign.setdefault(top, importer)
        if is_new and (folder / top).is_dir() and not all(map(self._contents.has, files_in(folder / top))):
            self._contents.notes.append(f"Only the Python files of {folder / top} are in it. --include adds others.")


def import_root(script: Path) -> Path:
    """The folder that a script is imported from: its own, or with relative imports the one above its package."""
    with suppress(OSError, SyntaxError, ValueError):  # carrying it says what is wrong
        return (package_of(script) or script).parent
    return script.parent


def _neighbours(module: str, folder: Path) -> list[Path]:
    """The files of a top-level module or package in `folder`."""
    if not module.isidentifier():
        return []
    if (folder / f"{module}.py").is_file() and not (folder / module / "__init__.py").is_file():
        return [folder / f"{module}.py"]
    if module in sys.stdlib_module_names and not (folder / module / "__init__.py").is_file():
        return []
    return [each for each in files_in(folder / module) if each.suffix == ".py"]


def _imports(node: ast.AST, is_optional: bool) -> Iterator[tuple[str, bool]]:
    """Each module, and whether the file gets by without it. A relative import stays in a package that is carried."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, is_optional) for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and not node.level:
        yield node.module or "", is_optional
    elif isinstance(node, ast.Call) and _last_name(node.func) == "import_module" and _first_text(node):
        yield _first_text(node), is_optional or _first_text(node).startswith(".")
    guarded: list[ast.stmt] = []
    if isinstance(node, ast.If) and _last_name(node.test) == "TYPE_CHECKING":
        guarded = node.body
    elif isinstance(node, ast.Try):
        caught = " ".join(ast.unparse(each.type) for each in node.handlers if each.type)
        if "ImportError" in caught or "ModuleNotFoundError" in caught:
            guarded = node.body
    for child in ast.iter_child_nodes(node):
        yield from _imports(child, is_optional or child in guarded)


def _variables(tree: ast.AST) -> Iterator[tuple[str, bool, bool]]:
    """Each environment variable that is read by name, with whether it is required and whether it is a Secret."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript) and _last_name(node.value) == "environ" and isinstance(node.ctx, ast.Load):
            if _text(node.slice):
                yield _text(node.slice), True, False
        elif isinstance(node, ast.Call) and _first_text(node):
            function = ast.unparse(node.func)
            if function.endswith(("getenv", "environ.get")):
                yield _first_text(node), False, False
            elif function.endswith("from_env_var"):
                yield _first_text(node), not any(each.arg == "strict" for each in node.keywords), True


def _named_texts(tree: ast.AST) -> Iterator[tuple[int, str, str]]:
    """Each text but docstrings, with its line and whatever the code calls it."""
    names: dict[ast.AST | None, str] = {}
    docstrings = set()
    for node in ast.walk(tree):  # a parent comes before its children
        if isinstance(node, ast.Expr):
            docstrings.add(node.value)
        elif isinstance(node, ast.Assign):
            names[node.value] = _last_name(node.targets[0])
        elif isinstance(node, ast.AnnAssign):
            names[node.value] = _last_name(node.target)
        elif isinstance(node, ast.keyword):
            names[node.value] = node.arg or ""
        elif isinstance(node, ast.Dict):
            names.update(zip(node.values, map(_text, node.keys), strict=True))
        elif isinstance(node, ast.arguments):
            parameters = [*node.posonlyargs, *node.args][::-1]
            names.update(zip(node.defaults[::-1], (each.arg for each in parameters), strict=False))
            names.update(zip(node.kw_defaults, (each.arg for each in node.kwonlyargs), strict=True))
        elif isinstance(node, ast.Call) and _last_name(node.func) == "from_token" and node.args:
            names[node.args[0]] = "token"
        elif isinstance(node, ast.Call) and _last_name(node.func) in ("get", "getenv", "setdefault") and node.args[1:]:
            names[node.args[1]] = _first_text(node)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            yield node.lineno, names.get(node, ""), node.value


def _last_name(node: ast.AST) -> str:
    if isinstance(node, ast.Subscript):
        return _text(node.slice)
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _first_text(call: ast.Call) -> str:
    return _text(call.args[0]) if call.args else ""


def _text(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
