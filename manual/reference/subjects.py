"""The order of the Python reference. Which names are public is for tests/promises to say."""

import re
from importlib import import_module
from pathlib import Path
from typing import Any

from manual.problems import report
from manual.reference.source import stand_in
from mcpbridge.core.exports import EXPORTS, load_export
from tests.promises import surface

_SUBJECTS = {
    "Tools and toolsets": "tools.from_function tools.tool tools.toolset core.context core.state core.input_requests",
    "Components and pipelines": "components",
    "Resources and prompts": "tools.resource tools.prompt",
    "Results and content": "core.result core.content",
    "Using MCP servers": "client.toolset client.single_tool client.endpoints client.oauth client.tasks core.secrets",
    "REST APIs": "openapi.toolset openapi.endpoint",
    "Running calls": "invoker.invoker invoker.messages invoker.pausing invoker.search",
    "Built-in middleware": "invoker.middleware.base invoker.middleware gateway.middleware",
    "Serving": "server.server server.limits",
    "Callers and access": "core.callers invoker.caller_view server.auth",
    "Configs and gateways": "gateway.targets gateway doctor desktop",
    "Saving, and lists of tools": "core.serialization tools.helpers",
    "Model APIs": "integrations.anthropic integrations.gemini integrations.openai",
    "Agent frameworks": "integrations.haystack integrations",
    "Errors": "core.errors",
}
"""Each subject's modules and packages. A name goes under the first that holds it."""
_FRAMEWORKS_PINNED = Path(surface.__file__).parents[1] / "frameworks" / "public_api.txt"


def names_by_subject() -> dict[str, dict[str, Any]]:
    """Each public object under the name that it is imported by, less `mcpbridge.`."""
    left = _public()
    subjects: dict[str, dict[str, Any]] = {}
    for subject, packages in _SUBJECTS.items():
        subjects[subject] = {}
        for package in packages.split():
            for name, (module, value) in list(left.items()):
                if f"{module}.".startswith(f"mcpbridge.{package}."):
                    subjects[subject][name] = value
                    del left[name]
    for name, (module, _) in left.items():
        report(f"{name} has no subject. Add {module} to manual/reference/subjects.py.")
    return subjects


def _public() -> dict[str, tuple[str, Any]]:
    found = {name: (module, load_export(name)) for name, module in EXPORTS.items()}
    for integration, names in surface.INTEGRATIONS.items():
        module = f"mcpbridge.integrations.{integration}"
        for name in names:
            found[f"integrations.{integration}.{name}"] = (module, getattr(import_module(module), name))
    for integration, name in re.findall(r"(?m)^integrations\.(\w+)\.(\w+)\(", _FRAMEWORKS_PINNED.read_text("utf-8")):
        module = f"mcpbridge.integrations.{integration}"
        found[f"integrations.{integration}.{name}"] = (module, stand_in(integration, name))
    return found
