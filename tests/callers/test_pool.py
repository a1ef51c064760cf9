import asyncio
import gc
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcpbridge import Caller, MCPConnectionError, StdioServerInfo, ToolCall, ToolInvocationError, ToolInvoker
from mcpbridge.client.toolsets import pool
from mcpbridge.tools.callers import identity
from tests.support.accounts import token_of
from tests.support.processes import CLI, alive, eventually

ADA, BOB, EVE = Caller("ada"), Caller("bob"), Caller("eve")


def test_warming_up_connects_nobody_and_closing_ends_everyone(accounts, per_caller):
    with per_caller(eager_connect=True) as tools:
        views = [tools.for_caller(ADA), tools.for_caller(BOB)]
        assert accounts.seen == []
        assert [view["whoami"].invoke() for view in views] == ["ada", "bob"]
        assert accounts.connected() == ["ada", "bob"]
        assert asyncio.run(tools.health())[tools.name]["connections"] == 2
    assert accounts.connected() == []
    assert views[0]["whoami"].invoke() == "ada"


def test_closing_a_view_leaves_the_connection_in_the_pool(accounts, per_caller):
    tools = per_caller()
    for _ in range(3):
        with tools.for_caller(Caller("ada")) as view:
            view["whoami"].invoke()
    assert accounts.owners == {"s1": "ada"}
    assert accounts.connected() == ["ada"]


@pytest.mark.parametrize(
    ("other", "sessions"),
    [
        (Caller("ada", client="another program", scopes=("b", "a"), claims={"iss": "one", "exp": 2, "jti": "y"}), 1),
        (Caller("ada", scopes=("a", "b"), claims={"iss": "one"}, allowed={"tools": ["who*"]}), 1),
        (Caller("ada", scopes=("a", "b"), claims={"iss": "two"}), 2),
        (Caller("ada", scopes=("a", "b"), claims={"iss": "one", "tenant": "t"}), 2),
        (Caller("ada", scopes=("a",), claims={"iss": "one"}), 2),
        (Caller("Ada", scopes=("a", "b"), claims={"iss": "one"}), 2),
    ],
)
def test_which_callers_share_a_session(accounts, per_caller, other, sessions):
    tools = per_caller()
    for caller in (Caller("ada", scopes=("a", "b"), claims={"iss": "one", "exp": 1, "jti": "x"}), other):
        tools.for_caller(caller)["whoami"].invoke()
    assert len(accounts.owners) == sessions


def test_an_idle_connection_closes_and_the_next_reading_lists_afresh(accounts, per_caller):
    view = per_caller(idle_timeout=0.05).for_caller(ADA)
    view.warm_up()
    eventually(lambda: accounts.connected() == [])
    accounts.granted["ada"].append("meanwhile")
    assert "meanwhile" in view


def test_the_longest_idle_makes_room_and_a_kept_tool_counts_to_the_limit(accounts, per_caller):
    tools = per_caller(max_connections=2)
    ada, bob = (tools.for_caller(caller)["whoami"] for caller in (ADA, BOB))
    ada.invoke()
    tools.for_caller(EVE).warm_up()
    assert accounts.connected() == ["ada", "eve"]
    assert bob.invoke() == "bob"
    assert (accounts.connected(), accounts.most_open) == (["bob", "eve"], 2)


def test_a_call_in_flight_is_not_evicted_and_the_next_caller_waits_for_it(accounts, per_caller):
    tools = per_caller(max_connections=1, idle_timeout=0.05)
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(tools.for_caller(ADA)["wait"].invoke)
        assert accounts.waiting.acquire(timeout=10)
        queued = threads.submit(lambda: tools.for_caller(BOB)["whoami"].invoke())
        with pytest.raises(TimeoutError):
            queued.result(0.15)
        accounts.release.set()
        assert (slow.result(), queued.result(), accounts.most_open) == ("ada", "bob", 1)


def test_a_caller_whose_calls_always_overlap_takes_turns(accounts, per_caller, monkeypatch):
    monkeypatch.setattr(pool, "_TURN_SECONDS", 0.05)
    tools = per_caller(max_connections=1, connection_timeout=10)
    wait = tools.for_caller(ADA)["wait"]

    async def main():
        done = asyncio.Event()

        async def keep_busy(seconds):
            while not done.is_set():
                assert await wait.invoke_async(seconds=seconds) == "ada"

        busy = asyncio.gather(*(keep_busy(0.03 + number / 100) for number in range(4)))
        await asyncio.to_thread(accounts.waiting.acquire)
        try:
            return await ToolInvoker(tools).invoke_async([ToolCall("1", "whoami")], caller=BOB)
        finally:
            done.set()
            await busy

    assert (asyncio.run(main())[0].text, accounts.most_open) == ("bob", 1)


def test_a_full_pool_says_so(accounts, per_caller):
    tools = per_caller(max_connections=1)
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(tools.for_caller(ADA)["wait"].invoke)
        assert accounts.waiting.acquire(timeout=10)
        tools.connection.options.timeout = 0.1  # only now, since a busy machine may need longer to connect
        with pytest.raises(MCPConnectionError, match=r"all 1 connections were busy.*raise max_connections"):
            tools.for_caller(BOB).warm_up()
        accounts.release.set()
        assert slow.result() == "ada"


def test_a_failed_connection_gives_its_slot_back(accounts, per_caller):
    tools = per_caller(max_connections=1)
    accounts.expired.add(token_of(ADA))
    with pytest.raises(MCPConnectionError, match="401"):
        tools.for_caller(ADA).warm_up()
    assert tools.for_caller(BOB)["whoami"].invoke() == "bob"


def test_a_subscriber_is_not_idle_and_goes_last(accounts, per_caller):
    tools = per_caller(max_connections=2)
    tools.for_caller(ADA).subscribe("notes://inbox", print)
    tools.for_caller(BOB).warm_up()
    tools.for_caller(EVE).warm_up()
    assert accounts.connected() == ["ada", "eve"]


def test_disconnect_ends_one_caller_with_their_calls(accounts, per_caller):
    tools = per_caller()
    tools.for_caller(BOB).warm_up()
    tools.for_caller(Caller("ada", scopes=("admin",))).warm_up()
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(tools.for_caller(ADA)["wait"].invoke)
        assert accounts.waiting.acquire(timeout=10)
        tools.disconnect(ADA)
        with pytest.raises(ToolInvocationError, match="closed"):
            slow.result()
    assert accounts.connected() == ["bob"]
    assert tools.for_caller(ADA)["whoami"].invoke() == "ada"


def test_a_call_that_is_fetching_its_token_does_not_outlive_a_disconnect(accounts, per_caller):
    async def token(caller):
        if logs_out:
            await tools.disconnect_async(caller)
        return token_of(caller)

    logs_out, tools = False, per_caller(token)
    whoami, logs_out = tools.for_caller(ADA)["whoami"], True
    with pytest.raises(ToolInvocationError, match="closed"):
        whoami.invoke()
    assert (accounts.calls(), accounts.connected()) == ([], [])


@pytest.mark.slow
def test_the_pool_holds_processes_as_it_holds_sessions(connect, tmp_path):
    class OneEach(StdioServerInfo):
        has_connection_per_caller = True

    (tmp_path / "pid.py").write_text(
        "import os\nfrom mcpbridge import tool\n@tool\ndef pid() -> int: return os.getpid()"
    )
    tools = connect(OneEach(CLI[0], [*CLI[1:], "serve", tmp_path / "pid.py"]), max_connections=2)
    ada, bob, again, eve = (tools.for_caller(caller)["pid"].invoke() for caller in (ADA, BOB, ADA, EVE))
    assert (again, [alive(each) for each in (ada, bob, eve)]) == (ada, [True, False, True])
    tools.disconnect(ADA)
    assert (alive(ada), alive(eve)) == (False, True)


@pytest.mark.slow
def test_callers_who_have_gone_are_forgotten(per_caller, monkeypatch):
    monkeypatch.setattr(identity, "_KEPT_CALLERS", 2)
    tools = per_caller(max_connections=2)
    invoker = ToolInvoker(tools)
    for number in range(8):
        assert invoker.invoke([ToolCall("1", "whoami")], caller=Caller(f"u{number}"))[0].text == f"u{number}"

    def remembered():
        gc.collect()
        return len(tools._pool.members())

    eventually(lambda: remembered() == 2)


@pytest.mark.posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker_has_all_the_slots_again(per_caller):
    tools = per_caller(max_connections=1, connection_timeout=5)
    tools.for_caller(ADA).warm_up()
    if (pid := os.fork()) == 0:
        status = 1
        try:
            status = int(tools.for_caller(BOB)["whoami"].invoke() != "bob")
        finally:
            os._exit(status)
    assert os.waitpid(pid, 0)[1] == 0


def crowd(tools, users, rounds):
    """Each user has two tasks, on two threads. Returns what anyone was told that was not their own."""
    invoker, wrong = ToolInvoker(tools), []

    async def work(caller, chance):
        for _ in range(rounds):
            name = chance.choice(["whoami", f"only_{caller.name}"])
            call = ToolCall("1", name, {"by": caller.name})
            if chance.random() < 0.5:
                (message,) = await invoker.invoke_async([call], caller=caller)
            else:
                view = tools.for_caller(caller)
                (message,) = await ToolInvoker(view).invoke_async([call])
                own = [each.name for each in view.loaded() if each.name.startswith("only_")]
                wrong.extend(name for name in own if name != f"only_{caller.name}")
            if message.text != caller.name:
                wrong.append(message.text)
            await asyncio.sleep(chance.random() / 100)

    async def everyone(seed):
        await asyncio.gather(*(work(Caller(f"u{n}"), random.Random(f"{seed}-{n}")) for n in range(users)))

    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda seed: asyncio.run(everyone(seed)), range(2)))
    return wrong


async def rotating(caller):
    await asyncio.sleep(random.random() / 500)
    return f"{caller.name}.{random.getrandbits(64):x}"


@pytest.mark.parametrize(("users", "limit", "rounds"), [(9, 6, 4), pytest.param(30, 15, 10, marks=pytest.mark.slow)])
def test_under_load_nothing_of_one_callers_serves_another(accounts, per_caller, users, limit, rounds):
    tools = per_caller(rotating, max_connections=limit, protocol="legacy")
    assert crowd(tools, users, rounds) == []
    assert accounts.mix_ups() == []
    assert len(accounts.calls()) == users * rounds * 2
    assert accounts.most_open <= limit < users <= len(accounts.owners)
    tools.close()
    assert accounts.connected() == []


def test_the_load_test_catches_two_callers_on_one_connection(accounts, per_caller, monkeypatch):
    for module in (identity, pool):
        monkeypatch.setattr(module, "identity_of", lambda caller: caller.name.replace("u1", "u0"))
    assert crowd(per_caller(rotating, protocol="legacy"), 2, 6) != []
    assert accounts.mix_ups() != []


def test_the_load_test_catches_a_token_that_is_another_callers(accounts, per_caller):
    latest = []

    async def racy(caller):
        latest.append(caller)
        await asyncio.sleep(0.002)
        return token_of(latest[-1])

    assert crowd(per_caller(racy, protocol="legacy"), 4, 4) != []
    assert accounts.mix_ups() != []
