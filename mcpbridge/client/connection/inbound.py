"""What a server asks of us and tells us, on its way to the caller or the callback that it is for."""

from collections.abc import Callable
from contextlib import ExitStack, suppress

from mcp import MCPError
from mcp_types import INVALID_REQUEST, METHOD_NOT_FOUND

from mcpbridge.client.connection.options import Options
from mcpbridge.client.connection.results import drop_misfits
from mcpbridge.client.connection.roots import DeferredRoots
from mcpbridge.client.connection.server_requests import ServerRequestRouter, current_call
from mcpbridge.core.callers import LOG_LEVELS, Channel
from mcpbridge.core.content import Json
from mcpbridge.core.errors import MCPBridgeError, ToolInvocationError
from mcpbridge.core.input_requests import CAPABILITY_OF, Question
from mcpbridge.core.redaction import get_logger
from mcpbridge.core.runtime.callbacks import tell
from mcpbridge.core.text import printable, shorten
from mcpbridge.protocol.errors import RemoteError
from mcpbridge.tasks.designs import related_task, related_to, without_related_task

logger = get_logger("mcpbridge.client")
APPS_EXTENSION = {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}
_FOR_ANY_CALLER = {
    "elicitation": {"form": {}, "url": {}},
    "sampling": {},
    "roots": {"listChanged": True},
    "extensions": APPS_EXTENSION,
}
_LEVEL_NAMES = {"warn": "warning", "trace": "debug", "fatal": "critical"}
_MOST_ELICITATIONS = 1024


def capabilities_to_declare(options: Options, caller: Channel | None) -> Json:
    """What a server is told of us when it starts. `caller` is the one caller, if there is only one."""
    own = options.callbacks.capabilities
    if caller is not None:
        return {**own, **options.relayed(caller.capabilities), **caller.extensions}
    if options.audience is not None:
        return {**own, **options.relayed(_FOR_ANY_CALLER)}
    names = [*own, "elicitation"] if options.offers_elicitation else own
    return {name: _FOR_ANY_CALLER[name] for name in names}


class Inbound:
    """One session's side of that.

    Args:
        caller: The one caller of a gateway on stdio, or the one whose own connection this is, or None.
        is_listing: Whether we are waiting for the server to list something.
    """

    def __init__(
        self,
        options: Options,
        caller: Channel | None,
        router: ServerRequestRouter,
        roots: DeferredRoots,
        is_listing: Callable[[], bool],
    ) -> None:
        self._name, self._callbacks, self._caller = options.name, options.callbacks, caller
        self._relays_roots = options.relay_roots
        self._router, self._roots, self._is_listing = router, roots, is_listing
        self._elicitations: dict[str, Channel] = {}

    @property
    def asks_directly(self) -> bool:
        """Whether there is one caller who can be asked at any time, so that no request needs tracing to its call."""
        return self._caller is not None and self._caller.replay is None

    async def answer(self, method: str, params: Json) -> Json:
        """Raises MCPError, which is for the server."""
        if method == "ping":
            return {}
        if method not in CAPABILITY_OF and not self.asks_directly:
            raise MCPError(METHOD_NOT_FOUND, "Method not found", method)
        task_id = related_task(params)
        try:
            reply = await self._ask(Question(method, without_related_task(params)), task_id)
        except RemoteError as error:
            raise MCPError(error.code, error.reason, error.data) from None
        except MCPBridgeError as error:
            raise MCPError(INVALID_REQUEST, str(error)) from None
        return reply if task_id is None else related_to(task_id, reply)

    async def _ask(self, question: Question, task_id: str | None) -> Json:
        caller = self._caller
        if question.method == "roots/list" and not self._relays_roots:
            return await self._callbacks.answer(question)
        if caller is not None and self.asks_directly:
            waiter = None if task_id is None else await self._router.waiter_for(task_id)
            if waiter is not None and waiter.channel.task_id is not None:
                caller = waiter.channel  # so that it is a request of the caller's own task
            if question.method not in CAPABILITY_OF or question.fits(caller.capabilities):
                return await self._ask_directly(caller, question)
            return await self._callbacks.answer(question)
        if caller is not None and question.method == "roots/list" and question.fits(caller.capabilities):
            return await self._deferred_roots(question)
        reply = await self._router.ask(question, task_id)
        if reply is None:
            return await self._callbacks.answer(question)
        return reply

    async def _ask_directly(self, caller: Channel, question: Question) -> Json:
        with ExitStack() as pauses:
            if question.method != "roots/list":  # which no person is asked for
                for call in self._router.possible_askers():
                    pauses.enter_context(call.deadline.paused())
            return await caller.ask(question)

    async def _deferred_roots(self, question: Question) -> Json:
        if not self._roots.are_known:
            with suppress(ToolInvocationError):  # the call ended first, so the next one fetches them
                reply = await self._router.ask(question)
                if reply is not None:
                    self._roots.remember(reply)
        roots = await self._roots.for_server(self._is_listing)
        if roots is None:
            raise ToolInvocationError("The caller can be asked for its roots only within a call.")
        return roots

    def log(self, params: Json) -> None:
        level = str(params.get("level")).lower()
        if level not in LOG_LEVELS:
            level = _LEVEL_NAMES.get(level, "info")
        data = params.get("data", params.get("message"))
        drop_misfits(params, {"logger": str, "_meta": dict})
        callback = self._callbacks.log_callback
        if callback is not None:
            tell(callback, level, data)
        channel = self._router.listener() or self._caller
        if channel is not None and channel.log_level:
            channel.relay("notifications/message", {**without_related_task(params), "level": level, "data": data})
        elif callback is None:
            logger.info("[%s] %s: %s", self._name, level, printable(shorten(str(data), 1000)))

    def note_elicitation(self, params: object, channel: Channel) -> None:
        """Remember who was sent to a URL, since the notification that they are done may come after their call."""
        if isinstance(params, dict) and isinstance(params.get("elicitationId"), str):
            self._elicitations[params["elicitationId"]] = channel
            if len(self._elicitations) > _MOST_ELICITATIONS:
                del self._elicitations[next(iter(self._elicitations))]

    def pass_on(self, method: str, params: Json) -> None:
        """A notification that is not for us goes to the caller that it is certainly for, or to nobody."""
        channel = self._caller if self._caller and self._caller.session else None  # or else it leads nowhere
        if channel is None and method == "notifications/elicitation/complete":
            channel = self._elicitations.pop(str(params.get("elicitationId")), None)
        call = current_call.get()
        if channel is None and call is not None:
            channel = call.channel
        if channel is not None:
            channel.relay(method, params)
