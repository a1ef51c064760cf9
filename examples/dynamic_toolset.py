"""A Toolset of one's own, which finds its tools at warm-up: one for each CSV file in a folder."""

import csv
import tempfile
from pathlib import Path

from mcpbridge import Tool, ToolCall, ToolInvoker, Toolset, create_tool_from_function


class TableTools(Toolset):
    def __init__(self, folder: str):
        super().__init__()
        self.folder = folder  # kept under the argument's name, so `to_dict` saves it

    def warm_up(self):
        self.tools = [lookup_tool(path) for path in sorted(Path(self.folder).glob("*.csv"))]


def lookup_tool(path: Path) -> Tool:
    def lookup(text: str) -> list[dict[str, str]]:
        with path.open(newline="", encoding="utf-8-sig") as file:
            return [row for row in csv.DictReader(file) if text in row.values()]

    return create_tool_from_function(lookup, f"find_{path.stem}", f"Find the rows of {path.name} that hold a value.")


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cities.csv").write_text("city,country\nOslo,Norway\nLyon,France\n")
        Path(folder, "rivers.csv").write_text("river,country\nLoire,France\n")
        tables = TableTools.from_dict(TableTools(folder).to_dict())
        print([tool.name for tool in tables])
        print(ToolInvoker(tables).invoke([ToolCall("1", "find_cities", {"text": "France"})])[0].text)


if __name__ == "__main__":
    main()
