"""What doctor says of one server, Python target, chain or file."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from mcpbridge.core.redaction import redact
from mcpbridge.tools.tool import Tool

DEADLINE_SECONDS = 30
_CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong."""

    level: Literal["error", "warning"]
    """An error stops it from being served, and a warning does not."""
    kind: str
    """A word that scripts can match, such as "connection", "config", "lock" or "secret"."""
    message: str
    """The cause and the fix."""


@dataclass
class Report:
    """What `diagnose` found about one server, Python target, chain or config file. An unknown figure is None."""

    name: str
    """The name of what was examined."""
    source: str | None = None
    """The config file that names it."""
    transport: str | None = None
    """How it was reached, such as "stdio", "http" or "sse". It is "python" for Python code."""
    protocol: str | None = None
    """The protocol version that the server spoke."""
    start_seconds: float | None = None
    """How long it took to start."""
    tools: int | None = None
    """How many tools it offers."""
    tokens: int | None = None
    """Roughly how many tokens those tools' definitions cost a model."""
    findings: list[Finding] = field(default_factory=list)
    """What is wrong with it."""
    requiring_tasks: list[str] = field(default_factory=list)
    """The names of the tools that run only as a task."""
    caller: str | None = None
    """The caller that it was reached as, if it takes `${caller:NAME}` or `${caller.name}`."""

    @property
    def status(self) -> Literal["ok", "warning", "broken"]:
        """The level of its worst finding."""
        if any(each.level == "error" for each in self.findings):
            return "broken"
        return "warning" if self.findings else "ok"

    def warn(self, kind: str, message: str) -> None:
        """Add a finding that does not stop it from being served."""
        self.findings.append(Finding("warning", kind, redact(message)))

    def fail(self, kind: str, message: str) -> None:
        """Add a finding that does."""
        self.findings.append(Finding("error", kind, redact(message)))

    def measure(self, tools: Iterable[Tool]) -> None:
        """Count these tools, and roughly the tokens that they cost."""
        tools = list(tools)
        self.requiring_tasks = [tool.name for tool in tools if tool.task == "required"]
        specs = [json.dumps(tool.tool_spec, ensure_ascii=False, separators=(",", ":")) for tool in tools]
        self.tools, self.tokens = len(specs), sum(map(len, specs)) // _CHARACTERS_PER_TOKEN
