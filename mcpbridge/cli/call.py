"""mcpbridge call"""

import sys
from typing import Annotated, Any

import typer

from mcpbridge.cli.terminal import JsonOption, TargetArgument, TimeoutOption, fail, opened, print_json, spinner
from mcpbridge.core.text import printable

Arguments = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Or one JSON object, or - to read that from standard input."),
]


def call(
    target: TargetArgument,
    tool: Annotated[str, typer.Argument(metavar="TOOL")],
    arguments: Arguments = None,
    as_json: JsonOption = False,
    timeout: TimeoutOption = 30,
) -> None:
    """Call one tool and print its result. Where the tool takes no string, a value is JSON: 5, true, '["a"]'."""
    parsed = _parsed(arguments or [])
    with opened(target, timeout) as toolset:
        from mcpbridge.invoker.invoker import ToolInvoker
        from mcpbridge.invoker.messages import ToolCall

        with spinner("Calling..."):
            (message,) = ToolInvoker(toolset).invoke([ToolCall("1", tool, parsed)])
    if as_json:
        from mcpbridge.protocol.wire import encode_result

        print_json(encode_result(message))
    elif not message.is_error:
        print(printable(message.text.replace("\r\n", "\n")))
    if message.is_error:
        fail(message.error or message.text)


def _parsed(arguments: list[str]) -> dict[str, Any]:
    from mcpbridge.core.schema.validation import decode_json

    parsed: dict[str, Any] = {}
    for position, argument in enumerate(arguments, 1):
        if argument == "-" or argument.lstrip().startswith("{"):
            try:
                more = decode_json(sys.stdin.buffer.read() if argument == "-" else argument)
            except ValueError as error:
                fail(f"The arguments are not valid JSON: {error}.")
            if not isinstance(more, dict):
                fail("The arguments must be a JSON object.")
        elif "=" in argument:
            more = dict([argument.split("=", 1)])
        else:
            fail(f"Argument {position} has no name. Write key=value, or give one JSON object.")
        for repeated in more.keys() & parsed.keys():
            fail(f"{repeated!r} is given twice. For a list, write {repeated}='[1, 2]'.")
        parsed |= more
    return parsed
