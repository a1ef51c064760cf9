"""A large table costs a gateway little more than one reading of it, which takes about eight times its size."""

import json
import sys
from pathlib import Path

import pytest

from mcpbridge import Tool, ToolResult
from tests.support.processes import CLI
from tests.support.serving import serving
from tests.support.wire import Wire, text

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]


def peak_bytes(wire):
    return int(Path(f"/proc/{wire.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def test_a_table_passes_either_way_in_at_most_14_times_its_size(tmp_path):
    table = {"rows": [{"id": number, "name": f"row {number}", "v": 1.5} for number in range(110_000)]}
    give = Tool("give", "", {"type": "object"}, lambda: ToolResult([], table))
    take = Tool("take", "", {"type": "object"}, lambda rows: str(rows == table["rows"]))
    with serving([give, take]) as url:
        (config := tmp_path / "c.json").write_text(json.dumps({"mcpServers": {"a": {"url": f"{url}/mcp"}}}))
        with Wire([*CLI, "serve", config]) as wire:
            assert text(wire.call("a__take", rows=[])) == "False"
            before = peak_bytes(wire)
            assert text(wire.call("a__take", **table)) == "True"
            assert wire.call("a__give")["result"]["structuredContent"] == table
            assert peak_bytes(wire) - before < 14 * len(json.dumps(table))
