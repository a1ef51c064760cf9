"""Whole programs that end in every way. Warnings are on, and none may write to stderr or leave a process."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress

import pytest

from tests.lifecycle.upstreams import over
from tests.support.processes import PATIENCE, eventually
from tests.support.systems import WINDOWS

pytestmark = pytest.mark.slow
each_transport = over("stdio modern", "http legacy", "sse legacy")

PRELUDE = """
import asyncio, atexit, io, json, os, signal, sys, threading, time, warnings
at_exit = []
atexit.register(lambda: [deed() for deed in at_exit])
from mcpbridge import *

warnings.filterwarnings("ignore", ".*use of fork")  # Python's own, in any program that has threads
endpoint = from_dict(json.loads(sys.argv[1]))
tools = MCPToolset(endpoint)
"""
# A test has no console to press it in. Windows handles the key on a new thread, as this does.
CTRL_C_FROM_A_FILE = """
def press_when_told():
    while not os.path.exists(sys.argv[2]):
        time.sleep(0.02)
    signal.raise_signal(signal.SIGINT)

threading.Thread(target=press_when_told, daemon=True).start()
"""


class Program:
    def __init__(self, endpoint, source, key_file):
        self._key_file = key_file
        source = PRELUDE + (CTRL_C_FROM_A_FILE if WINDOWS else "") + textwrap.dedent(source)
        self._process = subprocess.Popen(
            [sys.executable, "-W", "default", "-c", source, json.dumps(endpoint.to_dict()), key_file],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def press_ctrl_c(self):
        if WINDOWS:
            self._key_file.touch()
        else:
            self._signal(signal.SIGINT)

    def _signal(self, number):
        """To its whole group, as a terminal does."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def read_line(self):
        return self._process.stdout.readline().strip()

    def output(self, code=0):
        printed, stray = self._process.communicate(timeout=60 * PATIENCE)
        assert (stray, self._process.returncode) == ("", code)
        return printed.splitlines()

    def end(self):
        with self._process:
            if WINDOWS:
                self._process.kill()
            elif self._process.returncode is None:
                self._signal(signal.SIGKILL)


@pytest.fixture
def program(tmp_path):
    started = []

    def start(endpoint, source):
        started.append(Program(endpoint, source, tmp_path / "ctrl-c"))
        return started[-1]

    yield start
    for each in started:
        each.end()


def until_ctrl_c(statement):
    return f"try:\n    {statement}\nexcept KeyboardInterrupt:\n    print('interrupted')\n"


@pytest.mark.parametrize("statement", ["tools.warm_up()", "with tools: pass", "asyncio.run(tools.warm_up_async())"])
def test_ctrl_c_during_warm_up(program, rogue, statement):
    running = program(rogue.endpoint("--slow-start", 60, "--child"), until_ctrl_c(statement))
    assert eventually(lambda: len(rogue.running()) == 2, 60)
    running.press_ctrl_c()
    assert running.output() == ["interrupted"]
    assert not rogue.running()


@each_transport
def test_ctrl_c_cancels_a_call_and_the_connection_goes_on(program, upstream):
    source = until_ctrl_c("tools['work'].invoke(token='long', seconds=60)")
    running = program(upstream.endpoint, source + "sys.stdin.read()\nprint(tools['work'].invoke(token='next'))")
    assert upstream.runs("long")
    running.press_ctrl_c()
    assert upstream.runs("long cancelled")
    assert running.output() == ["interrupted", "next"]


@pytest.mark.parametrize(
    "statement",
    ["invoker.invoke(calls)", "list(invoker.stream(calls))", "asyncio.run(invoker.invoke_async(calls))"],
)
@over("stdio legacy")
def test_ctrl_c_ends_a_batch_with_a_stuck_local_tool(program, upstream, statement):
    source = """
        @tool
        def stuck() -> str:
            threading.Event().wait()

        invoker = ToolInvoker(tools + stuck)
        calls = [ToolCall("1", "stuck"), ToolCall("2", "work", {"token": "long", "seconds": 60})]
    """
    running = program(upstream.endpoint, textwrap.dedent(source) + until_ctrl_c(statement))
    assert upstream.runs("long")
    running.press_ctrl_c()
    assert running.output() == ["interrupted"]
    assert not upstream.connections()


def test_ctrl_c_while_exit_waits_for_a_server_kills_it(program, rogue):
    source = """
        def tell_when_closing():
            while tools.connection.live:
                time.sleep(0.01)
            print("closing", flush=True)

        tools.warm_up()
        threading.Thread(target=tell_when_closing, daemon=True).start()
    """
    running = program(rogue.endpoint("--stubborn", "--child"), source)
    assert running.read_line() == "closing"
    running.press_ctrl_c()
    running.output()
    assert eventually(lambda: not rogue.running())


def test_exit_without_close_ends_a_stubborn_tree(program, rogue):
    running = program(rogue.endpoint("--stubborn", "--child"), "print(tools['echo'].invoke(text='a'))\nsys.exit(5)")
    assert running.output(code=5) == ["a"]
    assert not rogue.running()


@each_transport
def test_exit_while_daemon_threads_keep_calling(program, upstream):
    source = """
        def keep_calling():
            while True:
                try:
                    work.invoke(token="again", seconds=0.01)
                    answered.set()
                except MCPBridgeError:
                    pass

        work, answered = tools["work"], threading.Event()
        for _ in range(4):
            threading.Thread(target=keep_calling, daemon=True).start()
        print(answered.wait(30))
    """
    assert program(upstream.endpoint, source).output() == ["True"]
    assert eventually(lambda: not upstream.connections())


def test_no_server_is_started_once_exit_has_begun(program, rogue):
    source = """
        def keep_calling():
            while True:
                try:
                    echo.invoke(text="again")
                except MCPBridgeError:
                    pass

        echo = tools["echo"]
        threading.Thread(target=keep_calling, daemon=True).start()
    """
    program(rogue.endpoint("--stubborn"), source).output()
    assert not rogue.running()


@over("stdio modern")
def test_an_exit_handler_that_runs_after_ours_may_still_call_and_close_at_exit(program, upstream):
    source = """
        at_exit.extend([lambda: print(tools["work"].invoke(token="bye")), tools.close])
        tools.warm_up()
    """
    assert program(upstream.endpoint, source).output() == ["bye"]
    assert not upstream.connections()


@pytest.mark.posix
@each_transport
def test_a_forked_child_gets_its_own_connection_and_spares_the_parents(program, upstream):
    source = """
        @tool
        def here() -> str:
            return "here"

        invoker = ToolInvoker(tools + here)

        def report(token):
            calls = [ToolCall("1", "work", {"token": token}), ToolCall("2", "here")]
            print(*(each.text for each in invoker.invoke(calls)), flush=True)

        report("before")
        session = tools.connection.live
        for deed in ("nothing", "call", "close"):
            if os.fork() == 0:
                if deed == "call":
                    report("child")
                if deed == "close":
                    tools.close()
                sys.exit()
            assert os.wait()[1] == 0
        report("after")
        assert tools.connection.live is session
    """
    assert program(upstream.endpoint, source).output() == ["before here", "child here", "after here"]
    assert eventually(lambda: not upstream.connections())


@pytest.mark.posix
@over("stdio legacy")
def test_a_fork_during_a_call_and_a_warm_up_neither_repeats_nor_hangs(program, upstream):
    source = """
        import multiprocessing

        class Model:
            def warm_up(self):
                if os.getpid() == parent:
                    warming.set()
                    threading.Event().wait()

            def run(self) -> dict:
                return {"ready": True}

        def in_child():
            print(model.invoke(), tools["work"].invoke(token="child"), flush=True)

        parent, warming, calling, model = os.getpid(), threading.Event(), threading.Event(), ComponentTool(Model())
        tools = MCPToolset(endpoint, progress_callback=lambda *_: calling.set())
        threading.Thread(target=model.warm_up, daemon=True).start()
        call = threading.Thread(target=lambda: print(tools["work"].invoke(token="parent", seconds=1), flush=True))
        call.start()
        assert warming.wait(30) and calling.wait(30)
        child = multiprocessing.get_context("fork").Process(target=in_child)
        child.start()
        child.join()
    """
    assert sorted(program(upstream.endpoint, source).output()) == ["parent", "{'ready': True} child"]
    assert sorted(upstream.ran()) == ["child", "parent"]
    assert eventually(lambda: not upstream.connections())


@pytest.mark.parametrize("stand_in", ["io.StringIO()", "None"])
def test_a_notebook_has_a_running_loop_and_no_descriptor_for_stderr(program, rogue, stand_in):
    source = f"""
        async def cell():
            print(tools["flood"].invoke(), await tools["echo"].invoke_async(text="awaited"))
            try:
                MCPToolset(StdioServerInfo(endpoint.command, [*endpoint.args, "--die-on-start"])).warm_up()
            except MCPConnectionError as error:
                print(str(error).splitlines()[-1].strip())
            tools.close()

        sys.stderr = {stand_in}
        asyncio.run(cell())
        print(sys.stderr.getvalue() if sys.stderr else "", end="")
    """
    assert program(rogue.endpoint(), source).output() == ["flooded awaited", "WEATHER_KEY is not set"]
    assert not rogue.running()


@pytest.mark.timeout(300)
@over("stdio modern", "http legacy", "http modern", "sse legacy")
def test_hundreds_of_cycles_leak_nothing(program, upstream):
    source = """
        import gc, psutil, urllib.parse

        def cycle(number):
            toolset = tools if number % 2 else MCPToolset(endpoint)
            assert toolset["work"].invoke(token=str(number)) == str(number)
            toolset.close() if number % 4 < 2 else asyncio.run(toolset.close_async())

        def measure():
            time.sleep(0.5)  # for the last threads and timers to end
            urllib.parse.clear_cache()  # of 128 URLs, which SSE sessions fill
            gc.collect()
            process, tasks = psutil.Process(), asyncio.all_tasks(tools.connection.loop)
            descriptors = process.num_handles() if sys.platform == 'win32' else process.num_fds()
            counts = [descriptors, process.num_threads(), threading.active_count(), len(process.children()), len(tasks)]
            print(json.dumps([counts, len(gc.get_objects())]), flush=True)

        for number in range(CYCLES):
            cycle(number)
            if number in (19, CYCLES - 1):
                measure()
    """
    cycles = 60 if WINDOWS and upstream.listener is None else 200  # under Wine, each process takes half a second
    running = program(upstream.endpoint, source.replace("CYCLES", str(cycles)))
    (warm, warm_objects), (last, last_objects) = (json.loads(running.read_line() or "null") for _ in range(2))
    running.output()
    assert last == warm
    assert last_objects - warm_objects < cycles - 20  # less than one a cycle
    assert len(upstream.ran()) == cycles
