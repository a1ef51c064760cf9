"""The soak's clients. Calm ones only call; unruly ones also cancel, vanish, cut messages and stop reading."""

import asyncio
import random
import time
from contextlib import suppress
from itertools import count

from mcpbridge import MCPBridgeError, MCPToolset, SSEServerInfo, StreamableHttpServerInfo
from tests.soak.links import LOST, BadWire, HttpLink, SseLink, StdioLink
from tests.soak.stage import (
    CONNECTION_TIMEOUT,
    EDITED,
    HEALTHY_TIMEOUT,
    INTERVIEWER,
    SICK_TIMEOUT,
    STEADY,
    UPSTREAMS,
)
from tests.support.wire import envelope

LONGEST_BACKOFF = 5
SLACK = 5
"""For a caller's own pause in reading, and for a busy machine."""
PAUSE_SECONDS = 1.5


class CallFailed(Exception):
    """A typed error: an `isError` result, a JSON-RPC error, or an exception of ours."""


class Abandoned(Exception):
    """The caller itself went away."""


def deadline_of(upstream):
    return SLACK + (HEALTHY_TIMEOUT if upstream.healthy else LONGEST_BACKOFF + CONNECTION_TIMEOUT + SICK_TIMEOUT)


class Caller:
    lanes = 2
    """How many calls it keeps in flight."""
    misdeeds = ()

    def __init__(self, name, transport, modern, *, unruly, stage, book, seed):
        self.name, self.transport, self.modern, self.unruly = name, transport, modern, unruly
        self.stage, self.book = stage, book
        self._random = random.Random(f"{seed} {name}")
        self._numbers = count(1)
        self._upstreams = [each for each in UPSTREAMS if each is not INTERVIEWER or self._may_ask(each)]
        self._shares = [each.share for each in self._upstreams]

    def _may_ask(self, upstream):
        """An old server's question is refused while a cancelled call might be its source, so these are kept apart."""
        if upstream is EDITED or (upstream in STEADY and upstream.era == "legacy" and upstream.transport != "http"):
            return False
        return not (self.unruly and upstream.healthy and upstream.era == "legacy")

    def new_token(self):
        """Too long for pydantic's cache of strings, which takes 16,384 to fill and would look like a leak."""
        return f"{self.name}/{next(self._numbers)}".ljust(65, ".")

    def check_own(self, what, token):
        if not token.startswith(f"{self.name}/"):
            self.book.violation("crossed", f"{self.name} got the {what} of {token}")

    async def call_at_random(self):
        chance = self._random.random
        [upstream] = self._random.choices(self._upstreams, self._shares)
        asks = self._may_ask(upstream) and chance() < (0.2 if upstream is INTERVIEWER else 0.04)
        arguments = {"seconds": chance() / 10} if not asks and chance() < 0.05 else {}
        patience = None
        if self.unruly and chance() < 0.05:
            patience, arguments = chance() / 3, {} if asks else {"seconds": 0.5}
        await self.call(upstream, "ask" if asks else "work", arguments, patience)

    async def call(self, upstream, tool, arguments, patience=None):
        """Make one call and enter how it ended."""
        book, token, name = self.book, self.new_token(), f"{upstream.name}__{tool}"
        started = time.monotonic()
        try:
            async with asyncio.timeout(patience or deadline_of(upstream)):
                text = await self.ask_gateway(name, {"token": token, **arguments})
            if len(text) != len(token) + arguments.get("padding", 0) and text.strip() == token:
                book.violation("broken", f"{token} was cut short")
            book.answered(token, text.strip())
        except CallFailed as error:
            book.failed(token, name, str(error), healthy=upstream.healthy)
        except Abandoned:
            book.outcomes["abandoned by its caller"] += 1
        except TimeoutError:
            book.outcomes["cancelled by its caller" if patience else "lost"] += 1
            if not patience:
                book.violation("lost", f"{token} to {name} did not end within {deadline_of(upstream)} s")
        except Exception as error:
            book.outcomes["broken"] += 1
            book.violation("broken", f"{token} to {name}: {error!r}")
        book.slowest[upstream.name] = max(book.slowest[upstream.name], time.monotonic() - started)


class RawCaller(Caller):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._link, self._dropped = None, []
        self._opening = asyncio.Lock()
        self.misdeeds = ["cut a message", "stop reading"]
        if self.transport == "stdio":
            self.lanes = 16
        else:
            self.misdeeds.append("vanish")

    async def open(self):
        async with self._opening:
            if self._link is None or self._link.dropped:
                if self.transport == "stdio":
                    link = StdioLink(self, self.modern, self.stage.gateways[self.name])
                else:
                    link = (HttpLink if self.transport == "http" else SseLink)(self, self.modern, self.stage.port)
                try:
                    await link.open()
                except BaseException:
                    self._drop(link)
                    raise
                self._link = link
        return self._link

    def hear(self, message):
        params = message.get("params", {})
        if message["method"] == "notifications/progress":
            self.check_own("progress", params["message"])
            if params["message"] != params["progressToken"]:
                self.book.violation("crossed", f"{params['progressToken']} got the progress of {params['message']}")
        elif message["method"] == "elicitation/create":
            self.check_own("question", params["message"])
            return {"action": "accept", "content": {"token": params["message"]}}
        return None

    async def reach(self, upstream):
        """As one who takes no questions, and so does not wait behind a vanished caller's."""
        meta = {"_meta": envelope({})} if self.modern else {}
        await self.ask_gateway(f"{upstream.name}__work", {"token": self.new_token()}, **meta)

    async def ask_gateway(self, name, arguments, **more):
        link, params = await self.open(), {"name": name, "arguments": arguments, **more}
        if "seconds" in arguments:
            params["_meta"] = {"progressToken": arguments["token"]}
        try:
            reply = await link.request("tools/call", params)
            if questions := reply.get("result", {}).get("inputRequests"):
                answers = {key: self.hear(question) for key, question in questions.items()}
                more = {"inputResponses": answers, "requestState": reply["result"]["requestState"]}
                reply = await link.request("tools/call", params | more)
        except (*LOST, BadWire):
            if link.dropped:
                raise Abandoned from None
            raise
        if "error" in reply:
            raise CallFailed(reply["error"]["message"])
        text = reply["result"]["content"][0]["text"]
        if reply["result"].get("isError"):
            raise CallFailed(text)
        return text

    async def misbehave(self, misdeed):
        link = await self.open()
        self.book.disturbances[f"caller: {misdeed}"] += 1
        if misdeed == "vanish":
            self._drop(link)
        elif misdeed == "cut a message":
            self.book.never_sent(token := self.new_token())
            with suppress(*LOST):
                await link.cut({"name": f"{STEADY[0].name}__work", "arguments": {"token": token}})
        else:
            link.reading.clear()
            asyncio.get_running_loop().call_later(PAUSE_SECONDS, link.reading.set)
            await asyncio.gather(*(self.call(STEADY[1], "work", {"padding": 1 << 20}) for _ in range(6)))

    def _drop(self, link):
        link.drop()
        self._dropped += [link] * isinstance(link, HttpLink)

    async def rest(self):
        (await self.open()).rest()
        while self._dropped:
            await self._dropped.pop().expire()

    async def close(self):
        if self._link is not None:
            self._link.drop()


class ToolsetCaller(Caller):
    """Our own client."""

    misdeeds = ("close in mid-call",)

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        url = f"http://127.0.0.1:{self.stage.port}"
        self._closings = 0
        self._toolset = MCPToolset(
            StreamableHttpServerInfo(f"{url}/mcp") if self.transport == "http" else SSEServerInfo(f"{url}/sse"),
            protocol="auto" if self.modern else "legacy",
            invocation_timeout=None,
            elicitation_callback=self._answer,
        )

    async def _answer(self, question):
        self.check_own("question", question.params["message"])
        return {"token": question.params["message"]}

    async def open(self):
        await self._toolset.warm_up_async()
        self._tools = {each.name: each for each in self._toolset}

    async def ask_gateway(self, name, arguments):
        before = self._closings
        try:
            return await self._tools[name].invoke_async(**arguments)
        except MCPBridgeError as error:
            if "no longer offers it" in str(error) and self.stage.was_overdue(name.partition("__")[0]):
                raise Abandoned from None  # on a very busy machine; a listing does not wait for such a server
            raise Abandoned if before % 2 or before != self._closings else CallFailed(str(error)) from None

    async def misbehave(self, misdeed):
        if self._closings % 2 == 0:  # it is odd while a close is under way
            self.book.disturbances[f"caller: {misdeed}"] += 1
            self._closings += 1
            await self.close()
            self._closings += 1

    async def rest(self):
        await self.ask_gateway("local__work", {"token": self.new_token()})  # using its pool closes what has expired

    async def close(self):
        await self._toolset.close_async()


def make_callers(total, **shared):
    """Two on stdio, each with a gateway of its own, eight of our own, and the rest raw over HTTP and SSE."""
    callers = [
        RawCaller(f"stdio-{era}", "stdio", era == "modern", unruly=True, **shared) for era in ("legacy", "modern")
    ]
    for number in range(total - 2):
        modern, transport = number % 2 == 0, "sse" if number % 4 > 1 else "http"
        name = f"{transport}-{'modern' if modern else 'legacy'}-{number}"
        kind = ToolsetCaller if number < 8 else RawCaller
        callers.append(kind(name, transport, modern, unruly=number % 8 > 3, **shared))
    return callers
