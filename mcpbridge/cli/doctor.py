"""mcpbridge doctor"""

import logging
import sys
from collections import Counter
from contextlib import redirect_stdout
from itertools import groupby
from textwrap import indent
from typing import TYPE_CHECKING, Annotated

import typer

from mcpbridge.cli.options import AsOption, BaseUrlOption, HeaderOption, JsonOption, TokenEnvOption
from mcpbridge.cli.terminal import fail, print_json, require_config_for, spinner, target_of
from mcpbridge.core.text import counted, printable, shorten
from mcpbridge.server.monitoring.logs import wants_traceback

if TYPE_CHECKING:
    from mcpbridge.doctor.diagnosis import Diagnosis
    from mcpbridge.doctor.reports import Report


def doctor(
    target: Annotated[
        str | None, typer.Argument(metavar="[TARGET]", help="Any target. By default, the installed clients' files.")
    ] = None,
    as_json: JsonOption = False,
    timeout: Annotated[
        float | None,
        typer.Option(
            min=0.001,
            metavar="SECONDS",
            help="How long each server has to start. By default, its connection_timeout or 30.",
        ),
    ] = None,
    header: HeaderOption = None,
    token_env: TokenEnvOption = None,
    base_url: BaseUrlOption = None,
    caller: AsOption = None,
) -> None:
    """Start each server and say what is wrong with it.

    No tool is called. The exit code is 1 if anything is broken, and 0 if there are only warnings.
    """
    if target is None and (header or token_env or base_url):
        fail("--header and --token-env are for a URL, and --base-url for a description. Give one as the target.")
    if not wants_traceback.is_set():
        logging.getLogger("mcpbridge").setLevel(logging.ERROR)  # the report has the warnings
    with redirect_stdout(sys.stderr), spinner("Starting the servers..."):
        from mcpbridge.doctor.diagnosis import diagnose

        parsed = None if target is None else target_of(target, header, token_env, base_url)
        require_config_for(caller, parsed)
        diagnosis = diagnose(parsed, timeout=timeout, caller=caller)
    if as_json:
        print_json(diagnosis.to_dict())
    else:
        print(printable(_text(diagnosis, with_files=target is None)))
    raise typer.Exit(0 if diagnosis.ok else 1)


def _text(diagnosis: "Diagnosis", with_files: bool) -> str:
    if not diagnosis.servers:
        files = ", ".join(map(str, diagnosis.files))
        return f"There are no servers in {files}." if files else "No client's file was found. Name a target."
    lines = []
    width = min(max(len(report.name) for report in diagnosis.servers), 30)
    for source, reports in groupby(diagnosis.servers, lambda report: report.source):
        if with_files:
            lines.append(str(source))
        for report in reports:
            lines.append(f"{report.status:7}  {report.name:{width}}  {_figures(report)}".rstrip())
            lines += [indent(finding.message, " " * 9) for finding in report.findings]
            if report.requiring_tasks:
                lines.append(indent(_note_on_tasks(report), " " * 9))
        lines.append("")
    counts = Counter(report.status for report in diagnosis.servers)
    return "\n".join([*lines, f"{counts['ok']} ok, {counts['warning']} with warnings, {counts['broken']} broken"])


def _note_on_tasks(report: "Report") -> str:
    way = "With tasks.detach_after" if report.transport == "python" else "Through a gateway"
    return f"Only as a task: {shorten(', '.join(report.requiring_tasks), 200)}. {way}, any client can call it."


def _figures(report: "Report") -> str:
    figures = [report.transport, report.protocol]
    if report.tools is not None:
        tools = counted(report.tools, "tool")
        figures += [f"{report.start_seconds:.2f} s", tools, f"~{report.tokens:,} tokens"]
    if report.caller is not None:
        figures.append(f"as {report.caller}")
    return "  ".join(filter(None, figures))
