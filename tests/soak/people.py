"""One person on the team's gateway, who calls their own servers while their credentials come and go."""

import asyncio
import random
import secrets
from itertools import count

from tests.soak.links import LOST, BadWire, HttpLink, SseLink

SHARES = {"own_legacy": 10, "capped": 0.3, "http_legacy": 2, "http_modern": 2, "sse_legacy": 2, "api": 1}
"""The upstreams, each with its weight among the calls."""
WAYS = [(HttpLink, True), (HttpLink, False), (SseLink, False)]
DEADLINE_SECONDS = 60


class Person:
    def __init__(self, number, port, book, seed):
        self.name, self.port, self._book = f"p{number:02}", port, book
        self._way, self._random = WAYS[number % len(WAYS)], random.Random(f"{seed} {number}")
        self._calls = count(1)
        self.token, self.generation = secrets.token_hex(16), 0
        self.is_admitted = True
        self.link = None
        self.busy = asyncio.Lock()
        """Held while something is done to them."""
        self.troubles = 0
        """Rises as a disturbance that may fail their calls begins, and as it ends."""
        self.restarts = 0
        """How often their process has had a reason to start again."""

    @property
    def book(self):
        """For their links, whose streams are rightly cut while they are in trouble."""
        return self

    def violation(self, kind, detail):
        if kind != "broken" or self.troubles % 2 == 0:
            self._book.violation(kind, detail)

    def new_credential(self):
        self.generation += 1
        return f"{self.name}.{self.generation}.{secrets.token_hex(12)}"

    def new_link(self, token):
        kind, modern = self._way
        link = kind(self, modern, self.port)
        link.authorization = {"Authorization": f"Bearer {token}"}
        return link

    async def connect(self):
        link = self.new_link(self.token)
        await link.open()
        self.leave()
        self.link = link

    def leave(self):
        if self.link is not None:
            self.link.drop()

    async def is_let_in(self, token):
        link = HttpLink(self, True, self.port)
        link.authorization = {"Authorization": f"Bearer {token}"}
        try:
            await link.request("tools/call", {"name": "none", "arguments": {}})
        except BadWire as error:
            return " 401 " not in str(error)
        except LOST:
            pass  # the revocation has cut it
        finally:
            link.drop()
        return True

    def hear(self, message):
        if message["method"] == "elicitation/create":
            return self._answer(message["params"])
        if message["method"] == "notifications/progress":
            self._check_is_mine(message["params"]["message"])
        return None

    def _answer(self, question):
        self._check_is_mine(question["message"])
        return {"action": "accept", "content": {"token": question["message"]}}

    def _check_is_mine(self, token):
        if not token.startswith(f"{self.name}-"):
            self._book.violation("crossed", f"{self.name} heard of {token}")

    async def call_at_random(self):
        (upstream,) = self._random.choices(list(SHARES), SHARES.values())
        asks = upstream != "api" and self._random.random() < 0.1
        seconds = self._random.choice([0] * 9 + [0.1])
        if await self.call(upstream, "ask" if asks else "work", seconds=seconds) is not None:
            await asyncio.sleep(0.1)

    async def call(self, upstream, tool="work", **arguments):
        """Returns why it failed, if it did."""
        token, troubles, link = f"{self.name}-{next(self._calls)}", self.troubles, self.link
        self._book.began(token, self.generation)
        arguments = {"token": token} if upstream == "api" else {"token": token, **arguments}
        params = {"name": f"{upstream}__{tool}", "arguments": arguments, "_meta": {"progressToken": token}}
        try:
            async with asyncio.timeout(DEADLINE_SECONDS):
                reply = await link.request("tools/call", params)
                while (result := reply.get("result", {})).get("resultType") == "input_required":
                    answers = {key: self._answer(each["params"]) for key, each in result["inputRequests"].items()}
                    again = {**params, "inputResponses": answers, "requestState": result["requestState"]}
                    reply = await link.request("tools/call", again)
            failure = str(reply) if "error" in reply or result.get("isError") else None
        except TimeoutError:
            self._book.violation("lost", f"{token} to {upstream} was never answered")
            return "lost"
        except (BadWire, *LOST) as error:
            failure = repr(error)
        if failure is None:
            self._book.answered(token, result["content"][0]["text"])
        elif troubles % 2 or troubles != self.troubles:
            self._book.outcomes["failed while revoked, killed or lacking"] += 1
            if "needs their own KEY" in failure and tool == "work":
                self._book.never_sent(token)
        else:
            self._book.failed(token, params["name"], failure, healthy=True)
        return failure
