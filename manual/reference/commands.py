"""The command line's page, which says what `--help` says."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import typer

from manual.markdown import fenced, table
from manual.problems import report
from mcpbridge.cli.help import help_sections
from mcpbridge.cli.main import app

_CODE = re.compile(r"`[^`]*`|(?<![\w-])--[a-z][a-z-]*|\$\{\w+\}|'\[.*?\]'|\b[A-Z]+__[A-Z]+\b")
_DEFAULT = re.compile(r"\s*\[default: \(?(.*?)\)?\]$")


def commands_reference() -> str:
    group: Any = typer.main.get_command(app)
    summaries = [(f"[`{name}`](#{name})", command.short_help or "") for name, command in group.commands.items()]
    blocks = [table(["Command", "What it does"], summaries), "## Global flags"]
    blocks += _tables("mcpbridge", group)
    for name, command in group.commands.items():
        if not command.help:
            report(f"The command {name} has no docstring.")
        usage = " ".join(["mcpbridge", name, *command.collect_usage_pieces(typer.Context(command))])
        blocks += [f"## {name}", fenced(usage, "text"), _marked_up(inspect.cleandoc(command.help or ""))]
        blocks += _tables(f"mcpbridge {name}", command)
    return "\n\n".join(blocks)


def _tables(name: str, command: Any) -> Iterator[str]:
    for parameter in command.params:
        if not parameter.help:
            report(f"{name} {parameter.opts[0]} has no help text.")
    repeatable = {flag for parameter in command.params if parameter.multiple for flag in parameter.opts}
    for title, records in help_sections(command, typer.Context(command)).items():
        rows = []
        for term, text in records:
            flag = term.split()[0]
            meaning = _marked_up(_DEFAULT.sub(r" Default: `\1`.", text))
            if flag in repeatable:
                meaning += " It may be repeated."
            if flag != "--help":
                rows.append((f"`{term}`<small></small>", meaning))
        yield table([title.removesuffix("s"), "Meaning"], rows)


def _marked_up(text: str) -> str:
    """Help is plain text, for a terminal."""
    return _CODE.sub(lambda found: f"`{found[0].strip('`')}`", text)
