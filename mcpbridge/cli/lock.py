"""mcpbridge lock"""

from typing import Annotated

import typer

from mcpbridge.cli.terminal import spinner
from mcpbridge.core.text import printable


def lock(
    config: Annotated[str, typer.Argument(metavar="CONFIG", help="A config file.")],
    check: Annotated[bool, typer.Option("--check", help="Write nothing; exit 1 if any tool has changed.")] = False,
) -> None:
    """Approve a config's tools as they are now, so that later changes are withheld."""
    with spinner("Listing the servers' tools..."):
        from mcpbridge.gateway.locking import check_lock, lock_config

        report = check_lock(config) if check else lock_config(config)
    for drift in report.drift:
        print(drift)
    tools = f"{_counted(sum(report.tools.values()), 'tool')} of {_counted(len(report.tools), 'server')}"
    name = printable(report.path.name)
    if not check:
        print(f"Locked {tools} in {name}.")
    elif not report.drift:
        print(f"No change: {tools}, as in {name}.")
    else:
        print(f"{_counted(len(report.drift), 'difference')} from {name}. To approve, run this again without --check.")
        raise typer.Exit(1)


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
