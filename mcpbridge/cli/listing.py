"""mcpbridge list"""

from collections.abc import Sequence
from textwrap import fill
from typing import TYPE_CHECKING, Any

from mcpbridge.cli.options import (
    AsOption,
    BaseUrlOption,
    HeaderOption,
    JsonOption,
    TargetArgument,
    TimeoutOption,
    TokenEnvOption,
)
from mcpbridge.cli.terminal import console, opened, print_json, target_of
from mcpbridge.core.text import printable

if TYPE_CHECKING:
    from mcpbridge.tools.tool import Tool

_NARROWEST_DESCRIPTION = 24
_TABLE_MARGINS = 8


def list_tools(
    target: TargetArgument,
    as_json: JsonOption = False,
    timeout: TimeoutOption = None,
    header: HeaderOption = None,
    token_env: TokenEnvOption = None,
    base_url: BaseUrlOption = None,
    caller: AsOption = None,
) -> None:
    """Show a target's tools, resources and prompts."""
    with opened(target_of(target, header, token_env, base_url), timeout, caller=caller) as toolset:
        tools, resources, prompts = list(toolset), toolset.resources, toolset.prompts
        if as_json:
            from mcpbridge.protocol import wire

            listing = {
                "tools": [{**_execution(each), **wire.encode_tool(each)} for each in tools],
                "resources": [wire.encode_resource(each) for each in resources if not each.is_template],
                "resourceTemplates": [wire.encode_resource(each) for each in resources if each.is_template],
                "prompts": [wire.encode_prompt(each) for each in prompts],
            }
        rows = [(each.name, _parameters(each.parameters), _description(each)) for each in tools]
    if as_json:
        print_json(listing)
        return
    _show(("Tool", "Parameters", "Description"), rows)
    _show(
        ("Resource", "Type", "Description"),
        [(each.uri, each.mime_type, each.description or each.name) for each in resources],
    )
    _show(
        ("Prompt", "Arguments", "Description"),
        [(each.name, _arguments(each.arguments), each.description) for each in prompts],
    )
    if not (tools or resources or prompts):
        print("It offers no tools, resources or prompts.")


def _execution(tool: "Tool") -> dict[str, Any]:
    """A server's tool has its own."""
    if not tool.task or tool.unknown_fields is not None:
        return {}
    return {"execution": {"taskSupport": "required" if tool.task == "required" else "optional"}}


def _description(tool: "Tool") -> str:
    return f"(Only as a task.) {tool.description.strip()}" if tool.task == "required" else tool.description


def _show(headings: Sequence[str], rows: Sequence[Sequence[str | None]]) -> None:
    """As a table if there is room for one in which no name is split, and otherwise one item under another."""
    if not rows:
        return
    cells = []
    for name, details, description in rows:
        summary = " ".join((description or "").strip().partition("\n\n")[0].split())
        cells.append([printable(cell or "") for cell in (name, details, summary)])
    from rich import box
    from rich.cells import cell_len
    from rich.table import Column, Table

    screen = console()
    widths = [max(cell_len(line) for row in (headings, *cells) for line in row[at].split("\n")) for at in (0, 1)]
    longest_word = max(cell_len(word) for row in cells for word in row[2].split(" "))
    if sum(widths) + max(longest_word, _NARROWEST_DESCRIPTION) + _TABLE_MARGINS > screen.width:
        _show_stacked(headings[0], cells, screen.width)
        return
    columns = [Column(headings[0], no_wrap=True), Column(headings[1], no_wrap=True), Column(headings[2])]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in cells:
        table.add_row(*row)
    screen.print(table)


def _show_stacked(heading: str, cells: Sequence[Sequence[str]], width: int) -> None:
    def indented(text: str, indent: str) -> str:
        hanging = indent if indent == "  " else indent + "  "
        return fill(
            text,
            width,
            initial_indent=indent,
            subsequent_indent=hanging,
            break_long_words=False,
            break_on_hyphens=False,
        )

    print(f"{heading}s:")
    for name, details, summary in cells:
        print(f"\n{name}")
        if summary:
            print(indented(summary, "  "))
        for line in details.splitlines():
            print(indented(line, "    "))
    print()


def _parameters(schema: dict[str, Any]) -> str:
    lines = []
    for name, each in schema.get("properties", {}).items():
        mark = "" if name in schema.get("required", ()) else "?"
        lines.append(f"{name}{mark}: {_type_of(each)}")
    return "\n".join(lines)


def _arguments(arguments: list[dict[str, Any]]) -> str:
    return "\n".join(each["name"] + ("" if each.get("required") else "?") for each in arguments)


def _type_of(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "any"
    choices = schema.get("anyOf") or schema.get("oneOf")
    if choices:
        return " | ".join(dict.fromkeys(map(_type_of, choices)))
    if 0 < len(schema.get("enum", ())) <= 5:
        return " | ".join(map(str, schema["enum"]))
    kind = schema.get("type", "any")
    if kind == "array":
        item = _type_of(schema.get("items"))
        return f"({item})[]" if " | " in item else f"{item}[]"
    return " | ".join(kind) if isinstance(kind, list) else str(kind)
