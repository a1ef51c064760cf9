"""The three files that make a folder a bundle: its manifest, its pyproject.toml and its entry point."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import tomlkit

from mcpbridge.config.edits.secrets import unused_name
from mcpbridge.core.content import Json
from mcpbridge.desktop.bundles.contents import APP, Variable
from mcpbridge.desktop.bundles.portable_config import LIBRARY_VARIABLE, PYTHON_VARIABLE
from mcpbridge.desktop.bundles.requirements import Requirements

LIBRARY = "lib"
"""The folder of a bundle that has mcpbridge."""
_ENTRY_POINT = "main.py"
_PROGRAM = '''\
"""Serves this bundle's target with the mcpbridge that it carries."""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    bundle = Path(__file__).resolve().parent
    for name in {optional!r}:
        if os.environ.get(name) == "":  # a field that the user has left empty
            del os.environ[name]
    os.environ[{python_variable!r}] = sys.executable
    os.environ[{library_variable!r}] = sys.path[0] = str(bundle / {library!r})
    os.chdir(bundle / {app!r})
    sys.argv[1:] = ["serve", {name_option!r}, "--", {target!r}]

    from mcpbridge.cli.main import main

    main()
'''


@dataclass(frozen=True)
class About:
    """What the installing user is shown."""

    name: str
    version: str
    description: str
    author: str


def frame(about: About, target: str, variables: Mapping[str, Variable], requirements: Requirements) -> dict[str, str]:
    """The text of each of the three files, by its name.

    Args:
        about: What the bundle says of itself.
        target: What to serve, from the bundle's own folder for it.
        variables: What to ask the user for.
        requirements: What the host must install.
    """
    program = _PROGRAM.format(
        optional=[name for name, variable in variables.items() if not variable.is_required],
        python_variable=PYTHON_VARIABLE,
        library_variable=LIBRARY_VARIABLE,
        library=LIBRARY,
        app=str(APP),
        name_option=f"--name={about.name}",
        target=target,
    )
    manifest = json.dumps(_manifest(about, variables), indent=2) + "\n"
    return {"manifest.json": manifest, "pyproject.toml": _pyproject(requirements), _ENTRY_POINT: program}


def _manifest(about: About, variables: Mapping[str, Variable]) -> Json:
    user_config: Json = {}
    env = {}
    for name, variable in variables.items():
        key = unused_name(name.lower(), user_config)
        env[name] = f"${{user_config.{key}}}"
        user_config[key] = {
            "type": "string",
            "title": name,
            "description": f"The value of the environment variable {name}.",
            "required": variable.is_required,
            "sensitive": variable.is_secret,
        }
        if not variable.is_required:
            user_config[key]["default"] = ""  # or the host would pass the reference on as text
    command = {"command": "uv", "args": ["run", "--directory", "${__dirname}", _ENTRY_POINT], "env": env}
    return {
        "manifest_version": "0.4",
        "name": about.name,
        "version": about.version,
        "description": about.description,
        "author": {"name": about.author},
        "server": {"type": "uv", "entry_point": _ENTRY_POINT, "mcp_config": command},
        "tools_generated": True,
        "prompts_generated": True,
        "compatibility": {"runtimes": {"python": ">=3.11"}},
        "user_config": user_config,
    }


def _pyproject(requirements: Requirements) -> str:
    project = {
        "name": "mcpbridge-bundle",  # the bundle's own name might be that of a package which it needs
        "version": "0",
        "requires-python": ",".join(requirements.python),
        "dependencies": tomlkit.item(requirements.lines).multiline(True),
    }
    # Should a dependency ask for mcpbridge, PyPI must not answer.
    settings = {"package": False, "override-dependencies": ["mcpbridge; sys_platform == 'never'"]}
    return tomlkit.dumps({"project": project, "tool": {"uv": settings}})
