"""Help texts without Python's types, and with whole sentences at any width."""

import inspect
import re
from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperCommand

_PYTHON_TYPE = re.compile(r" <[^|]*>$")  # a choice, such as <stdio|http>, says something
_RANGE = re.compile(r"(; |  \[)[\d.<=]*x[<>=\d.]*\]$")


class _Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [each for each in self.params if each.param_type_name == "argument"]
        return ["[OPTIONS]", *(each.metavar or str(each.name).upper() for each in arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, records in help_sections(self, ctx).items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


def help_sections(command: Any, ctx: Any) -> dict[str, list[tuple[str, str]]]:
    """A command's arguments and its options, each as it is typed and with its help."""
    sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
    for parameter in command.get_params(ctx):
        record = parameter.get_help_record(ctx)
        if record is None:
            continue
        term, text = record
        text = _RANGE.sub(lambda found: "]" if found[1] == "; " else "", text)
        if parameter.param_type_name == "argument":
            sections["Arguments"].append((parameter.metavar or term, text.removesuffix("[required]").strip()))
        else:
            last_word = str(parameter.name).rpartition("_")[2]
            sections["Options"].append((_PYTHON_TYPE.sub(f" {last_word.upper()}", term), text))
    return sections


def add_command(app: typer.Typer, name: str, function: Callable[..., None]) -> None:
    """Register a command. The list of commands shows the first line of its docstring, whole."""
    app.command(name, cls=_Command, short_help=(inspect.getdoc(function) or "").partition("\n")[0])(function)
