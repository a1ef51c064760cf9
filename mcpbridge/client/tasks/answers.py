"""Answering the input requests of a 2026-07-28 task, while it is still polled."""

import asyncio
from collections.abc import Iterable

from mcpbridge.client.connection.exchange import Exchange
from mcpbridge.core.content import Json
from mcpbridge.core.input_requests import Question
from mcpbridge.core.runtime.concurrency import mark_retrieved
from mcpbridge.core.runtime.deadlines import Deadline
from mcpbridge.protocol.wire import decode_input_requests


class TaskAnswers:
    """Each request is put once, however often the server shows it. `answered` has the keys of earlier round trips."""

    def __init__(self, call: Exchange, answered: Iterable[str]) -> None:
        self._call = call
        self.answered = set(answered)
        self._asking: dict[str, asyncio.Task[Json]] = {}
        self._callback_turn = asyncio.Lock()  # a callback may hold a terminal

    async def collect(self, task: Json, seconds: float, deadline: Deadline) -> Json:
        """Put the task's new requests, and wait that long for any answer.

        Raises:
            InputRequired: The caller answers by calling again.
            ToolInvocationError: Nobody can answer.
        """
        shown = decode_input_requests(task["inputRequests"]) if task["status"] == "input_required" else {}
        for key in self._asking.keys() - shown.keys():  # withdrawn, or answered by another
            self._asking.pop(key).cancel()
        new = {key: each for key, each in shown.items() if key not in self.answered and key not in self._asking}
        context = self._call.context
        if context.channel.replay is not None and context.channel.task_id is None:
            answers = await context.relay({key: each for key, each in new.items() if self._call.is_for_caller(each)})
            if answers:
                self.answered.update(answers)
                return answers
        for key, question in new.items():
            self._asking[key] = asyncio.create_task(self._ask(key, question, deadline))
            self._asking[key].add_done_callback(mark_retrieved)
        if not self._asking:
            await asyncio.sleep(seconds)
            return {}
        await asyncio.wait(self._asking.values(), timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        answers = {key: self._asking.pop(key).result() for key, each in list(self._asking.items()) if each.done()}
        self.answered.update(answers)
        return answers

    async def _ask(self, key: str, question: Question, deadline: Deadline) -> Json:
        with deadline.paused():
            if self._call.is_for_caller(question):
                return (await self._call.context.relay({key: question}))[key]
            async with self._callback_turn:
                return await self._call.connection.options.callbacks.answer(question)

    def close(self) -> None:
        for asking in self._asking.values():
            asking.cancel()
