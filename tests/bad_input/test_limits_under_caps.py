"""Input far past each stated limit, given to a process that the kernel holds to little memory and processor time."""

import json
import resource
import sys
import textwrap

import pytest

from tests.support.processes import ROOT, cli, run
from tests.support.wire import text

pytestmark = pytest.mark.slow
MEGABYTE = 2**20
DEEP = "[" * 200_000 + "]" * 200_000
FLOODING_SERVER = """
    import os
    from mcpbridge import tool
    from mcpbridge.server.descriptors import claim_stdio

    def flood(descriptor):
        os.set_blocking(descriptor, True)
        for _ in range(1000):
            os.write(descriptor, b"x" * 2**20)

    @tool
    def on_stderr() -> str:
        flood(2)
        return "done"

    @tool
    def on_stdout() -> str:
        flood(wire := claim_stdio()[1])
        os.write(wire, b"\\n")
        return "done"
"""


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (500 * MEGABYTE, 500 * MEGABYTE))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def python(source):
    return run(sys.executable, "-c", textwrap.dedent(source), preexec_fn=capped, cwd=ROOT)


def test_the_cap_holds():
    assert "MemoryError" in python("bytearray(600 * 2**20)").stderr


def test_a_server_refuses_huge_and_deep_messages_and_too_many_calls_then_goes_on(serve):
    source = """
        import asyncio

        @tool
        async def wait(seconds: float = 0, padding: list | str = "") -> str:
            await asyncio.sleep(seconds)
            return "done"
    """
    wire = serve(source, preexec_fn=capped)
    start = b'{"jsonrpc":"2.0","id":"big","method":"tools/call","params":{"name":"wait","arguments":{"padding":'
    for part in (start, b'"', *[b"x" * MEGABYTE] * 1000, b'"}}}\n'):
        wire.write_raw(part)
    assert "max_message_bytes" in wire.receive()["error"]["message"]
    wire.write_raw(start + DEEP.encode() + b"}}}\n")
    assert "max_depth" in wire.receive()["error"]["message"]
    assert text(wire.call("wait")) == "done"

    sent = [wire.send("tools/call", name="wait", arguments={"seconds": 60}) for _ in range(5000)]
    assert all("max_calls" in wire.receive()["error"]["message"] for _ in sent[1024:])
    for each in sent:
        wire.write({"method": "notifications/cancelled", "params": {"requestId": each}})
    assert wire.request("ping")["result"] == {}
    assert text(wire.call("wait")) == "done"


@pytest.mark.parametrize("name", ["on_stdout", "on_stderr"])
def test_a_client_outlasts_a_gigabyte_with_no_line_end(name, tmp_path):
    (tmp_path / "flooding.py").write_text(textwrap.dedent(FLOODING_SERVER))
    server = f"{sys.executable} -m mcpbridge serve flooding.py"
    done = cli("call", server, name, "--timeout", 70, cwd=tmp_path, preexec_fn=capped)
    assert done.stdout == "done\n", done.stderr
    assert len(done.stderr) < 2000


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))
SERVERS = '{"mcpServers": {"a": {"command": "a"}}}'
FILES = {
    "deep JSON": {"c.json": f'{{"mcpServers": {DEEP}}}'},
    "deep YAML": {"c.yaml": f"mcpServers: {DEEP}"},
    "deep TOML": {"c.toml": f"mcpServers = {DEEP}"},
    "YAML aliases that multiply": {"c.yaml": LAUGHS + "mcpServers: {a: {command: a, args: *a30}}"},
    "a huge config": {"c.json": 4000 * MEGABYTE},
    "a deep lock": {"c.json": SERVERS, "c.json.lock": f'{{"version": 1, "servers": {DEEP}}}'},
    "a long expression": {
        "c.json": json.dumps({"pipelines": {"p": {"steps": {"s": {"tool": "t", "with": {"a": {"from": DEEP}}}}}}})
    },
}


@pytest.mark.parametrize("case", FILES)
def test_a_file_past_its_limits_is_refused_in_a_few_lines(case, tmp_path):
    for name, content in FILES[case].items():
        with (tmp_path / name).open("w") as file:
            file.truncate(content) if isinstance(content, int) else file.write(content)
    done = cli("list", next(iter(FILES[case])), cwd=tmp_path, preexec_fn=capped)
    assert done.returncode == 1
    assert name in done.stderr
    assert len(done.stderr) < 1000
    assert not any(word in done.stderr for word in ("Traceback", "MemoryError", "RecursionError")), done.stderr


def test_the_tool_layer_refuses_runaway_nesting():
    done = python("""
        from functools import reduce
        from mcpbridge import Context, Tool, from_dict, tool
        from tests.support.calls import call

        @tool
        async def again(context: Context, value: list | None = None) -> str:
            return (await context.call_tool_async("again")).text

        def refusal(work):
            try:
                work()
            except ValueError as error:
                return str(error)[:300]

        def deep(wrap):
            return reduce(lambda inner, _: wrap(inner), range(20_000), {})

        print(call(again).text)
        print(call(again, '{"value":' + "[" * 200_000).text)
        print(refusal(lambda: Tool("t", "", deep(lambda inner: {"not": inner}), dict)))
        print(refusal(lambda: from_dict(deep(lambda inner: {"type": "mcpbridge.Toolset", "data": {"tools": [inner]}}))))
    """)
    calls, argument_text, schema, descriptor = done.stdout.splitlines() or pytest.fail(done.stderr)
    assert "32" in calls
    assert "nested too deeply" in argument_text
    assert "200 levels" in schema
    assert "cannot be loaded" in descriptor
