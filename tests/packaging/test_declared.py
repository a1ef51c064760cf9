"""pyproject.toml names what the source imports, and nothing else."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.processes import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
USED_THROUGH_ANOTHER = {"httptools": "uvicorn", "cryptography": "pyjwt", "socksio": "httpx2"}
# Extras that are not always installed, and whose package has another name.
NOT_INSTALLED = {
    "agents": ["openai-agents"],
    "docket": ["pydocket"],
    "google": ["google-adk"],
    "pydantic_ai": ["pydantic-ai-slim"],
}


def names(requirements):
    return {canonicalize_name(Requirement(each).name) for each in requirements}


def imports():
    """Each file, with each outside module that it imports anywhere, by a statement or by a literal name."""
    for path in (ROOT / "mcpbridge").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Import(names=aliases):
                    modules = [alias.name for alias in aliases]
                case ast.ImportFrom(module=module, level=0):
                    modules = [module]
                case ast.Call(
                    func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                    args=[ast.Constant(value=module)],
                ):
                    modules = [module]
                case _:
                    modules = []
            for package in {module.partition(".")[0] for module in modules}:
                if package != "mcpbridge" and package not in sys.stdlib_module_names:
                    yield path.relative_to(ROOT), package


def test_what_is_imported_is_declared_and_what_is_declared_is_used():
    plain = names(PROJECT["dependencies"])
    extras = names(
        each for extra, listed in PROJECT["optional-dependencies"].items() if extra != "dev" for each in listed
    )
    providers = {**packages_distributions(), **NOT_INSTALLED}
    used = set(USED_THROUGH_ANOTHER)
    for path, package in imports():
        is_optional = "integrations" in path.parts or path.match("search/model.py") or path.match("tasks/redis/*")
        allowed = plain | extras if is_optional else plain
        # One that is not installed here is for another platform.
        declared = allowed.intersection(map(canonicalize_name, providers.get(package, [package])))
        assert declared, f"{path} imports {package}, which pyproject.toml does not declare."
        used |= declared
    assert plain - used == set()
