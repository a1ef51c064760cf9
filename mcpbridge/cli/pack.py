"""mcpbridge pack"""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from mcpbridge.cli.terminal import print_text, spinner


def pack(
    target: Annotated[str, typer.Argument(metavar="TARGET", help="tools.py, tools.py:name or a config file.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Where to write it. By default, NAME.mcpb in the current folder."
        ),
    ] = None,
    name: Annotated[str | None, typer.Option(help="The bundle's name. By default, the target's.")] = None,
    version: Annotated[str, typer.Option(help="The bundle's version.")] = "0.1.0",
    description: Annotated[
        str | None,
        typer.Option(
            metavar="SENTENCE", help="What its user is told of it. By default, the first line of the file's docstring."
        ),
    ] = None,
    author: Annotated[str | None, typer.Option(metavar="NAME", help="Who made it. By default, Unknown.")] = None,
    include: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Another file or folder to carry. A folder's hidden files are left out."),
    ] = None,
    packages: Annotated[
        list[str] | None, typer.Option("--with", metavar="PACKAGE", help="Another package to install.")
    ] = None,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Another variable to ask its user for.")] = None,
    not_secret: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A name in your files that only looks like a secret's.")
    ] = None,
) -> None:
    """Make a .mcpb bundle for Claude Desktop.

    It carries the target, the files that it imports and mcpbridge. It holds no secret: its user is asked for those.
    """
    with redirect_stdout(sys.stderr), spinner("Packing..."):
        from mcpbridge.desktop.bundles import pack as packer

        bundle = packer.pack(
            target,
            output=output,
            name=name,
            version=version,
            description=description,
            author=author,
            include=include or (),
            packages=packages or (),
            env=env or (),
            not_secret=not_secret or (),
        )
    lines = [f"Packed {bundle.path}"]
    if bundle.files:
        lines.append(f"It carries {', '.join(each.name for each in bundle.files)}.")
    if bundle.variables:
        lines.append(f"It asks its user for {', '.join(bundle.variables)}.")
    print_text("\n".join([*lines, *bundle.notes, "To install it, open it with Claude Desktop."]))
