"""mcpbridge list"""

from collections.abc import Sequence
from typing import Any

from mcpbridge.cli.terminal import JsonOption, TargetArgument, TimeoutOption, console, opened, print_json
from mcpbridge.core.text import printable


def list_tools(target: TargetArgument, as_json: JsonOption = False, timeout: TimeoutOption = 30) -> None:
    """Show a target's tools, resources and prompts."""
    with opened(target, timeout) as toolset:
        tools, resources, prompts = list(toolset), toolset.resources, toolset.prompts
        if as_json:
            from mcpbridge.protocol import wire

            listing = {
                "tools": [wire.encode_tool(each) for each in tools],
                "resources": [wire.encode_resource(each) for each in resources if not each.is_template],
                "resourceTemplates": [wire.encode_resource(each) for each in resources if each.is_template],
                "prompts": [wire.encode_prompt(each) for each in prompts],
            }
        rows = [(each.name, _parameters(each.parameters), each.description) for each in tools]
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


def _show(headings: Sequence[str], rows: Sequence[Sequence[str | None]]) -> None:
    from rich import box
    from rich.table import Column, Table

    if rows:
        table = Table(*(Column(heading, overflow="fold") for heading in headings), box=box.SIMPLE_HEAD, pad_edge=False)
        table.columns[0].no_wrap = all(len(row[0] or "") <= 40 for row in rows)
        for *cells, description in rows:
            summary = " ".join((description or "").strip().partition("\n\n")[0].split())
            table.add_row(*(printable(cell or "") for cell in (*cells, summary)))
        console().print(table)


def _parameters(schema: dict[str, Any]) -> str:
    required = schema.get("required", ())
    properties = schema.get("properties", {}).items()
    return "\n".join(f"{name}{'' if name in required else '?'}: {_type_of(each)}" for name, each in properties)


def _arguments(arguments: list[dict[str, Any]]) -> str:
    return "\n".join(each["name"] + ("" if each.get("required") else "?") for each in arguments)


def _type_of(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "any"
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(dict.fromkeys(map(_type_of, choices)))
    if 0 < len(schema.get("enum", ())) <= 5:
        return " | ".join(map(str, schema["enum"]))
    kind = schema.get("type", "any")
    if kind == "array":
        item = _type_of(schema.get("items"))
        return f"({item})[]" if " | " in item else f"{item}[]"
    return " | ".join(kind) if isinstance(kind, list) else str(kind)
