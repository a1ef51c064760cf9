"""mcpbridge call, read and prompt"""

import sys
from base64 import b64decode
from typing import Annotated, Any

import typer

from mcpbridge.cli.options import (
    AsOption,
    BaseUrlOption,
    HeaderOption,
    JsonOption,
    TargetArgument,
    TimeoutOption,
    TokenEnvOption,
)
from mcpbridge.cli.terminal import fail, opened, print_json, print_text, spinner, target_of

Arguments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[KEY=VALUE]...", help="The arguments. Or give one JSON object, or - to read that from standard input."
    ),
]


def call(
    target: TargetArgument,
    tool: Annotated[str, typer.Argument(metavar="TOOL", help="The tool's name, as `list` shows it.")],
    arguments: Arguments = None,
    as_json: JsonOption = False,
    timeout: TimeoutOption = None,
    header: HeaderOption = None,
    token_env: TokenEnvOption = None,
    base_url: BaseUrlOption = None,
    caller: AsOption = None,
) -> None:
    """Call one tool and print its result.

    Where the tool takes no string, a value is JSON: 5, true, '["a"]'.
    """
    parsed = _parsed(arguments or [])
    source = target_of(target, header, token_env, base_url)
    with opened(source, timeout, needed=("tools", tool), caller=caller) as toolset:
        from mcpbridge.invoker.invoker import ToolInvoker
        from mcpbridge.invoker.messages import ToolCall

        # A server's toolset has the timeout already, unless its entry sets another.
        request = ToolCall("1", tool, parsed, timeout=timeout if source.is_python else None)
        with spinner("Calling..."):
            (message,) = ToolInvoker(toolset).invoke([request])
    if as_json:
        from mcpbridge.protocol.wire import encode_result

        print_json(encode_result(message))
    elif not message.is_error:
        print_text(message.text)
    if message.is_error:
        fail(message.error or message.text)


def read(
    target: TargetArgument,
    uri: Annotated[
        str,
        typer.Argument(
            metavar="URI", help="The resource's URI as `list` shows it, with a template's variables filled in."
        ),
    ],
    as_json: JsonOption = False,
    timeout: TimeoutOption = None,
    header: HeaderOption = None,
    token_env: TokenEnvOption = None,
    caller: AsOption = None,
) -> None:
    """Read one resource and print it.

    Binary contents are written as they are, so send them to a file.
    """
    with (
        opened(target_of(target, header, token_env), timeout, needed=("resources", uri), caller=caller) as toolset,
        spinner("Reading..."),
    ):
        from mcpbridge.gateway.single_requests import read_resource

        contents = read_resource(toolset, uri)
    if as_json:
        from mcpbridge.protocol.wire import encode_contents

        print_json({"contents": [encode_contents(each) for each in contents]})
        return
    for each in contents:
        if each.blob is None:
            print_text((each.text or "").removesuffix("\n"))
        elif sys.stdout.isatty():
            fail(
                f"It is binary ({each.mime_type or 'of no known type'}). Send it to a file with > FILE, or use --json."
            )
        else:
            sys.stdout.flush()
            sys.stdout.buffer.write(b64decode(each.blob))


def prompt(
    target: TargetArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The prompt's name, as `list` shows it.")],
    arguments: Arguments = None,
    as_json: JsonOption = False,
    timeout: TimeoutOption = None,
    header: HeaderOption = None,
    token_env: TokenEnvOption = None,
    caller: AsOption = None,
) -> None:
    """Fill in one prompt and print its messages."""
    parsed = _parsed(arguments or [])
    with (
        opened(target_of(target, header, token_env), timeout, needed=("prompts", name), caller=caller) as toolset,
        spinner("Asking..."),
    ):
        from mcpbridge.gateway.single_requests import get_prompt

        result = get_prompt(toolset, name, parsed)
    if as_json:
        from mcpbridge.protocol.wire import encode_prompt_result

        print_json(encode_prompt_result(result))
        return
    from mcpbridge.core.result import ToolResult

    with_roles = [message.role for message in result.messages] != ["user"]
    for message in result.messages:
        text = ToolResult([message.content]).text
        print_text(f"{message.role}: {text}" if with_roles else text)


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
