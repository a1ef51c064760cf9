"""The rules of docs/explanations/architecture.md that import-linter does not hold."""

import ast
import re
import sys
import textwrap

from mcpbridge.core.adapters import ADAPTERS
from tests.support.processes import ROOT, run

PACKAGE = ROOT / "mcpbridge"
SOURCES = {path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}
TREES = {name: ast.parse(source) for name, source in SOURCES.items()}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_own(node.value):
            yield node.attr


def is_own(owner):
    return ast.unparse(owner) in ("self", "cls", "super()")


def test_no_folder_has_more_than_16_modules():
    sizes = {folder: len(list(folder.glob("*.py"))) for folder in (PACKAGE, *PACKAGE.rglob("*/"))}
    assert {folder.name: size for folder, size in sizes.items() if size > 16} == {}


def test_no_module_reads_anothers_private_names():
    private = {name: set(filter(is_private, defined_in(tree))) for name, tree in TREES.items()}
    ours = set().union(*private.values())
    found = []
    for name, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("mcpbridge"):
                found += [f"{name}: {each.name}" for each in node.names if is_private(each.name)]
            elif isinstance(node, ast.Attribute) and node.attr in ours - private[name] and not is_own(node.value):
                found.append(f"{name}: {ast.unparse(node)}")
    assert found == []


def test_only_the_two_tables_import_our_modules_by_name():
    by_name = re.compile(r"""import_module\(f?["']mcpbridge""")
    assert [name for name, source in SOURCES.items() if by_name.search(source)] == []


def test_only_its_own_folder_and_the_tables_name_a_framework():
    allowed = {"__init__.py", "core/adapters.py", "core/exports.py", "tools/toolset.py"}  # for `to_haystack`
    in_prose = {"fastapi", "fastmcp"}  # a docstring may tell users that FastAPI or FastMCP works
    for library in ADAPTERS.keys() - {"mcp", "mcp_types"}:  # the SDK is also what we are built on
        mention = re.compile(library, 0 if library in in_prose else re.IGNORECASE)
        naming = {name for name, source in SOURCES.items() if mention.search(source)}
        assert {name for name in naming - allowed if not name.startswith("integrations/")} == set()


def test_importing_all_of_it_changes_no_other_logger():
    code = """
        import importlib, logging, pkgutil
        import mcp, httpx2, uvicorn, mcpbridge

        def settings():
            loggers = {"": logging.root, **logging.root.manager.loggerDict}
            return {
                name: (each.level, list(each.filters), list(each.handlers))
                for name, each in loggers.items()
                if isinstance(each, logging.Logger) and not name.startswith("mcpbridge")
            }

        before = settings()
        for name in mcpbridge.__all__:
            getattr(mcpbridge, name)
        for module in pkgutil.walk_packages(mcpbridge.__path__, "mcpbridge."):
            if module.name.split(".")[1] in ("client", "server", "gateway", "invoker"):
                importlib.import_module(module.name)
        for name, (level, filters, handlers) in settings().items():
            if filters or (name in before and before[name] != (level, filters, handlers)):
                print(name)
    """
    done = run(sys.executable, "-c", textwrap.dedent(code))
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
