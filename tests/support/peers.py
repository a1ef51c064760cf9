"""Other people's programs, as `make peers` installs them. Tests that use them are marked `interop`."""

from tests.support.processes import ROOT

PEERS = ROOT / ".peers"
NODE_MODULES = PEERS / "node" / "node_modules"
NODE = str(NODE_MODULES / ".bin" / "node")
OLD_SDK_PYTHON = str(PEERS / "sdk1" / "bin" / "python")


def node_program(name, *arguments):
    """The command line of @modelcontextprotocol/NAME, such as server-everything or conformance."""
    return [NODE, str(NODE_MODULES / "@modelcontextprotocol" / name / "dist" / "index.js"), *map(str, arguments)]


def python_server(name, *arguments):
    """The command line of mcp-server-NAME: time or git."""
    return [str(PEERS / name / "bin" / f"mcp-server-{name}"), *map(str, arguments)]


def entry(command):
    return {"command": command[0], "args": command[1:]}
