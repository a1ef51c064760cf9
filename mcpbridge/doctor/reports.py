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
    kind: str
    message: str
    """The cause and the fix."""


@dataclass
class Report:
    """On one server, local target or chain, or on a config file itself."""

    name: str
    source: str | None = None
    """The config file that names it."""
    transport: str | None = None
    protocol: str | None = None
    start_seconds: float | None = None
    tools: int | None = None
    tokens: int | None = None
    findings: list[Finding] = field(default_factory=list)
    requiring_tasks: list[str] = field(default_factory=list)
    """The names of the tools that run only as a task."""
    caller: str | None = None
    """Whom it was reached as, if it takes `${caller:NAME}` or `${caller.name}`."""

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
