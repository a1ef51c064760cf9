"""The soak's second part: a team's gateway, whose upstreams log the credential of each call."""

import asyncio
import json
import os
import random
import secrets
import signal
import subprocess
import sys
import time
import traceback
from collections import Counter, defaultdict
from contextlib import asynccontextmanager, suppress

import psutil

from tests.soak.checks import Book, grown
from tests.soak.people import SHARES, Person
from tests.soak.stage import HERE, send_signal, until, unused_ports
from tests.support.processes import CLI, alive, listening

PEOPLE, CAP, LANES = 30, 6, 2
FULL = {"rounds": 4, "calls": 5_000, "passes": 5, "seconds": 600}
SHORT = {"rounds": 1, "calls": 1_000, "passes": 2, "seconds": 180}
QUIET_SECONDS = 5.5
"""Longer than the gateway keeps a connection to an upstream for reuse."""
_LISTENERS = {"http_legacy": ("http", "legacy"), "http_modern": ("http", "modern"), "sse_legacy": ("sse", "legacy")}
_PARAMETER = {"name": "token", "in": "path", "required": True, "schema": {"type": "string"}}
_API = {
    "openapi": "3.1.0",
    "info": {"title": "Work", "version": "1"},
    "paths": {"/work/{token}": {"get": {"operationId": "work", "parameters": [_PARAMETER], "responses": {}}}},
}


class TeamSoak:
    def __init__(self, folder, seed, plants, size=PEOPLE):
        self.folder, self.book, self._plants, self._random = folder, Book(), plants, random.Random(seed)
        self._ports = dict(zip([*_LISTENERS, "gateway"], unused_ports(), strict=False))
        self.people = [Person(number, self._ports["gateway"], self.book, seed) for number in range(size)]
        self._processes, self._seen, self._secrets = [], set(), set()
        self.samples, self.waits, self.figures = [], defaultdict(list), {}

    async def run(self, rounds, calls, passes, seconds):
        started = time.monotonic()
        try:
            async with asyncio.timeout(seconds):
                await self._start()
                for number in range(1, rounds + 1):
                    await self._round(calls, passes)
                    await self._use_everything()
                    if rounds > 1:
                        self.samples.append(await self._sample_at_rest())
                    made, took = self.book.outcomes.total(), time.monotonic() - started
                    print(f"The team's round {number} of {rounds}: {made:,} calls in {took:.0f} s.", flush=True)
            if self.samples:
                self.book.check_flat("team", self.samples[0]["team"], self.samples[-1]["team"])
        except TimeoutError:
            self.book.violation("unfinished", f"the run, or a step of it, ran out of time: {traceback.format_exc()}")
        except Exception:
            self.book.violation("unfinished", traceback.format_exc())
        finally:
            await self._stop()
        self._check_records()

    def _upstream(self, name, transport, era):
        ledgers = [str(self.folder / "ledger"), "--credentials", str(self.folder / "credentials")]
        return ["-S", str(HERE / "upstream.py"), name, transport, era, *ledgers]

    def _save(self, name, text):
        """In place, as most editors do."""
        (self.folder / name).write_text(text)

    def _save_auth(self):
        def program(name, era, **options):
            arguments = self._upstream(f"{name}.${{caller.name}}", "stdio", era)
            return {"command": sys.executable, "args": arguments, "env": {"KEY": "${caller:KEY}"}, **options}

        servers = {"own_legacy": program("own", "legacy"), "capped": program("capped", "modern", max_connections=CAP)}
        for name, (transport, _) in _LISTENERS.items():
            url = f"http://127.0.0.1:{self._ports[name]}/mcp"
            servers[name] = {"type": transport, "url": url, "token": "${caller:KEY}"}
        api = {"spec": "api.json", "base_url": f"http://127.0.0.1:{self._ports['http_modern']}"}
        admitted = [each.name for each in self.people if each.is_admitted]
        tokens = [{"env": f"{name}_TOKEN", "name": name, "envFile": f"{name}.env"} for name in admitted]
        config = {
            "auth": {"envFile": "tokens.env", "tokens": tokens},
            "local": [str(HERE / "local_tools.py")],
            "mcpServers": servers,
            "openapi": {"api": {**api, "token": "${caller:KEY}"}},
        }
        self._secrets.update(each.token for each in self.people)
        self._save("tokens.env", "".join(f"{each.name}_TOKEN={each.token}\n" for each in self.people))
        self._save("team.json", json.dumps(config))

    def _give_credential(self, person):
        self._secrets.add(credential := person.new_credential())
        self._save(f"{person.name}.env", f"KEY={credential}\n")

    async def _start(self):
        self._save("api.json", json.dumps(_API))
        self._save_auth()
        for person in self.people:
            self._give_credential(person)
        for name, kind in _LISTENERS.items():
            command = [sys.executable, *self._upstream(name, *kind), "--port", str(self._ports[name])]
            self._processes.append(await asyncio.create_subprocess_exec(*command, stdin=subprocess.PIPE))
        environment = {
            "KEY": "gateway.0",  # which no call may fall back to
            "SOAK_LEDGER": str(self.folder / "ledger"),
            "SOAK_MIX_UP": "1" * ("mix-up" in self._plants),
            "PYTHONWARNINGS": "default::ResourceWarning",
        }
        flags = ["--watch", "--transport", "http", "--port", str(self._ports["gateway"])]
        with (self.folder / "team.log").open("w") as log:
            command = [*CLI, "serve", str(self.folder / "team.json"), *flags]
            self._gateway = await asyncio.create_subprocess_exec(*command, stderr=log, env=os.environ | environment)
        self._processes.append(self._gateway)
        await until(lambda: all(map(listening, self._ports.values())))
        await asyncio.gather(*(each.connect() for each in self.people))

    async def _round(self, calls, passes):
        """Disturbances fall due by the count of calls, which go on until the last is over."""
        kinds = [self._rotate_credential, self._rotate_token, self._revoke, self._kill, self._take_variable]
        waiting = self._random.sample(kinds * passes, len(kinds) * passes)
        step, made, disturbing = 0.7 * calls / len(waiting), 0, []

        async def disturb(kind, person):
            async with person.busy:
                await kind(person)
            self.book.disturbances[kind.__name__.strip("_").replace("_", " ")] += 1

        async def lane(person):
            nonlocal made
            while made < calls or not all(each.done() for each in disturbing):
                made += 1
                if waiting and made >= (len(disturbing) + 1) * step:
                    disturbing.append(group.create_task(disturb(waiting.pop(), self._random.choice(self.people))))
                await person.call_at_random()

        async with asyncio.TaskGroup() as group:
            for person in self.people * LANES:
                group.create_task(lane(person))
            while made < calls:
                await asyncio.sleep(0.5)
                if (capped := len(self._running("capped."))) > CAP:
                    self.book.violation("over the cap", f"{capped} processes")

    @asynccontextmanager
    async def _in_trouble(self, person):
        person.troubles += 1
        yield
        person.troubles += 1

    async def _timed(self, what, began, is_done):
        async with asyncio.timeout(60):
            while not await is_done():
                await asyncio.sleep(0.05)
        self.waits[what].append(time.monotonic() - began)

    async def _rotate_credential(self, person):
        """It may cost no call, and each that begins afterwards must carry the new one."""
        person.restarts += 1
        self._give_credential(person)
        await asyncio.sleep(0.5)

    async def _rotate_token(self, person):
        """Their process lives on."""
        async with self._in_trouble(person):
            old, person.token = person.token, secrets.token_hex(16)
            self._save_auth()
            await self._until_refused(person, old, time.monotonic())
            await person.connect()

    async def _revoke(self, person):
        async def have_ended():
            return not self._running(f".{person.name}")

        async with self._in_trouble(person):
            person.restarts += 1
            person.is_admitted, began = False, time.monotonic()
            self._save_auth()
            await self._until_refused(person, person.token, began)
            await self._timed("a revoked caller's processes have ended", began, have_ended)
            if await person.call("own_legacy") is None or not await have_ended():
                self.book.violation("not revoked", f"{person.name} was served on their old connection")
            person.is_admitted, person.token = True, secrets.token_hex(16)
            self._save_auth()
            await self._timed("a new token is admitted", time.monotonic(), lambda: person.is_let_in(person.token))
            await person.connect()

    async def _until_refused(self, person, token, began):
        async def is_refused():
            return not await person.is_let_in(token)

        await self._timed("an old token is refused", began, is_refused)

    async def _kill(self, person):
        async with self._in_trouble(person):
            person.restarts += 1
            send_signal(self._running(f"own.{person.name}"), signal.SIGKILL)
            await asyncio.sleep(0.5)
            await person.call("own_legacy")

    async def _take_variable(self, person):
        async with self._in_trouble(person):
            person.restarts += 1
            self._save(f"{person.name}.env", "OTHER=1\n")
            for upstream in SHARES:
                if "needs their own KEY" not in (said := str(await person.call(upstream))):
                    self.book.violation("not told", f"{person.name} lacked KEY, and {upstream} said {said[:200]}")
            self._give_credential(person)

    def _running(self, part_of_name):
        found = []
        with suppress(psutil.Error):
            children = psutil.Process(self._gateway.pid).children()
            self._seen.update(children)
            for child in children:
                with suppress(psutil.Error):
                    found += [child] * any(part_of_name in word for word in child.cmdline()[3:4])
        return found

    async def _use_everything(self):
        """Everyone must be served again, whatever was done to them."""

        async def use(person, upstreams):
            for upstream in upstreams:
                await person.call(upstream)

        await asyncio.gather(*(use(each, SHARES.keys() - {"capped"}) for each in self.people))
        await asyncio.gather(*(use(each, ["capped"]) for each in self.people[:CAP]))

    def _end_input_requests(self):
        """One whose caller was cut off can be answered for ten minutes, and keeps even an outdated process alive.

        The upstreams end those calls, and it is left to the gateway to end the processes.
        """
        listeners = self._processes[: len(_LISTENERS)]
        send_signal([*self._running("own."), *listeners], signal.SIGHUP)

    async def _sample_at_rest(self):
        self._end_input_requests()
        for _ in range(3):  # a busy machine may need longer to come to rest; a leak stays
            await asyncio.sleep(QUIET_SECONDS)
            await self._use_everything()
            for person in self.people:
                person.link.rest()
            await asyncio.sleep(0.5)
            reply = await self.people[0].link.request("tools/call", {"name": "probe", "arguments": {}})
            sample = json.loads(reply["result"]["content"][0]["text"])
            if not self.samples or not grown(self.samples[0]["team"], sample):
                break
        return {"team": sample}

    async def _stop(self):
        for person in self.people:
            person.leave()
        if len(self._processes) > len(_LISTENERS):
            self._running("")
            with suppress(psutil.Error):
                self.figures["the gateway's CPU seconds"] = round(
                    sum(psutil.Process(self._gateway.pid).cpu_times()[:2])
                )
            with suppress(ProcessLookupError, TimeoutError):
                self._gateway.terminate()
                await until(lambda: self._gateway.returncode is not None, 30)
            if self._gateway.returncode != 0:
                self.book.violation("unclean end", f"the team gateway's exit code is {self._gateway.returncode}")
        left = [each for each in self._seen if each.is_running() and alive(each.pid)]
        for process in left:
            self.book.violation("process left", " ".join(process.cmdline()))
        send_signal(left, signal.SIGKILL)
        for process in self._processes:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()

    def _check_records(self):
        book, log = self.book, (self.folder / "team.log").read_text()
        book.check_log("team", log.splitlines())
        book.check_ledger((self.folder / "ledger").read_text().splitlines())
        lines = (self.folder / "credentials").read_text().splitlines()
        callers = book.check_credentials(lines)
        own = {process: names for process, names in callers.items() if process.startswith(("own.", "capped."))}
        for process, names in own.items():
            if names != {process.partition(".")[2].partition(":")[0]}:
                book.violation("mix-up", f"{process} served {sorted(names)}")
        starts = Counter(process.partition(":")[0] for process in own)
        for person in self.people:
            if starts[f"own.{person.name}"] > 1 + person.restarts:
                book.violation("needless restart", f"{person.name} had {starts[f'own.{person.name}']} processes")
        for secret in self._secrets:
            if secret in log:
                book.violation("secret in the log", secret[:6])
        self.figures |= {
            "credentials logged": len(lines),
            "of them another caller's": len(book.violations.get("mix-up", ())),
            "processes that served calls": len(own),
        }

    def report(self):
        print("\nThe team's records")
        for name, number in self.figures.items():
            print(f"  {name:<32}{number:>9,}")
        print("\nSeconds from saving the file until..., the median and the longest")
        for what, waits in self.waits.items():
            print(f"  {what:<42}{sorted(waits)[len(waits) // 2]:>6.1f}{max(waits):>6.1f}")
