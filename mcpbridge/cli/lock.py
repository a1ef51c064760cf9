"""mcpbridge lock"""

from typing import Annotated

import typer

from mcpbridge.cli.options import AsOption, ConfigArgument
from mcpbridge.cli.terminal import spinner, tell_whose
from mcpbridge.core.text import counted, printable


def lock(
    config: ConfigArgument,
    check: Annotated[
        bool,
        typer.Option("--check", help="Only print what differs from the lock file, and exit with 1 if anything does."),
    ] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GLOB", help="Approve or check only the tools with these served names. The rest stays as it was."
        ),
    ] = None,
    caller: AsOption = None,
) -> None:
    """Approve a config's tools as they are now.

    It prints what has changed, and writes CONFIG.lock. A tool that changes later is withheld until it is approved
    again. If a server cannot be reached, nothing is written and the exit code is 1.
    """
    with spinner("Listing the servers' tools..."):
        from mcpbridge.gateway.locking import check_lock, lock_config

        run = check_lock if check else lock_config
        report = run(config, only=only or None, caller=caller)
    tell_whose({} if caller else report.callers)
    for drift in report.drift:
        print(drift)
    tools = f"{counted(sum(report.tools.values()), 'tool')} of {counted(len(report.tools), 'server')}"
    name = printable(report.path.name)
    if not check:
        print(f"Locked {tools} in {name}.")
    elif not report.drift:
        print(f"No change: {tools}, as in {name}.")
    else:
        print(f"{counted(len(report.drift), 'difference')} from {name}. To approve, run this again without --check.")
        raise typer.Exit(1)
    if report.other_drift:
        print(f"Still not approved: {counted(report.other_drift, 'other difference')}.")
