"""Short ways to run one call, and a caller who answers questions."""

import asyncio

from mcpbridge import Caller, Tool, ToolCall, ToolInvoker
from mcpbridge.core.callers import Channel


def returning(value, name="it", **options):
    return Tool(name, "", {"type": "object"}, lambda: value, **options)


def call(tool, arguments="", state=None, **options):
    return ToolInvoker([tool], **options).invoke([ToolCall("1", tool.name, arguments)], state)[0]


def call_as(channel, invoker, name, arguments=""):
    context = invoker.context_for("1", channel, None)
    return asyncio.run(invoker.call(ToolCall("1", name, arguments), context))


class User(Channel):
    def __init__(self, *replies, replay=None, **caller):
        self.replies, self.replay, self.caller = list(replies), replay, Caller(**caller)
        self.capabilities = {"elicitation": {}}
        self.heard = []

    def log(self, level, data, logger):
        self.heard.append((level, data))

    async def ask(self, question):
        self.heard.append(question.params)
        return self.replies.pop(0)


def accept(**content):
    return {"action": "accept", "content": content}
