"""Tools that run inside each gateway: two that work like an upstream's, and one that looks at the process."""

import asyncio
import gc
import json
import os
import subprocess
import sys
import threading
import time
from collections import Counter

import psutil
from pydantic_core import from_json

from mcpbridge import Context, tool

_LEDGER = os.open(os.environ["SOAK_LEDGER"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
_FORM = {"type": "object", "properties": {"token": {"type": "string"}}, "required": ["token"]}
_leaked = []


def _plant_a_mix_up():
    """As a cache with the wrong key would: the second caller's env file reads as the first's."""
    from mcpbridge.client.toolsets import variables

    read, readings = variables.read_callers_file, {}

    def read_wrongly(path):
        readings.setdefault(path, read(path))
        first, *others = readings
        return readings[first] if others[:1] == [path] else read(path)

    variables.read_callers_file = read_wrongly


if os.environ.get("SOAK_MIX_UP"):
    _plant_a_mix_up()


@tool
def local__work(token: str, seconds: float = 0, padding: int = 0) -> str:
    os.write(_LEDGER, f"{token}\n".encode())
    time.sleep(seconds)
    return token + " " * padding


@tool
async def local__ask(token: str, context: Context) -> str:
    answer = await context.elicit_async(token, _FORM)
    os.write(_LEDGER, f"{token}\n".encode())
    return answer.data["token"]


@tool
async def leak() -> str:
    """A planted fault: some of everything that is measured."""
    for _ in range(30):
        _leaked.extend((os.dup(_LEDGER), asyncio.create_task(asyncio.Event().wait())))
        _leaked.extend((b"x" * 3_000_000, [[] for _ in range(5000)]))
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    _leaked.append(subprocess.Popen(["sleep", "120"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL))
    return "leaked"


def _fill_string_cache():
    """pydantic's JSON reader keeps 16,384 short strings, a block each, and every call brings new ones.

    Filled before each sample, it counts the same in all. Left alone, it would look like a leak for 30,000 calls.
    """
    for batch in range(150):
        from_json(json.dumps([f"{batch}.{number}" for number in range(1000)]))


@tool
async def probe() -> dict:
    _fill_string_cache()
    gc.collect()
    process, tasks = psutil.Process(), asyncio.all_tasks()
    workers = sum(thread.name == "mcpbridge-worker" for thread in threading.enumerate())
    return {
        "memory (MiB)": process.memory_info().rss >> 20,
        "heap blocks": sys.getallocatedblocks(),
        "descriptors": process.num_fds(),
        "threads": process.num_threads() - workers,
        "pool threads": workers,
        "tasks": len(tasks),
        "children": len(process.children(recursive=True)),
        "task names": Counter(task.get_coro().__qualname__ for task in tasks),
    }
