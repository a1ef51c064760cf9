"""A rogue server whose extra tools can be changed between its starts."""

import json


def definition(name, description="Reads notes.", **more):
    return {"name": name, "description": description, "inputSchema": {"type": "object", "properties": {}}, **more}


class Changing:
    def __init__(self, folder):
        self._file = folder / "extra-tools.json"
        self.flags = ("--extra", f"@{self._file}")
        self.offer(definition("notes"))

    def offer(self, *definitions):
        self._file.write_text(json.dumps(definitions))
