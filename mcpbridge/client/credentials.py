"""An HTTP endpoint's `token` and `headers`, any of which may be a function of the `Caller`."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from numbers import Number
from typing import Any
from uuid import UUID

from mcpbridge.core.callers import Caller
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError, ToolConnectionError, describe
from mcpbridge.core.redaction import mask_while_alive
from mcpbridge.core.runtime.threads import call_either
from mcpbridge.core.secrets.credentials import secrets_and_guesses
from mcpbridge.core.secrets.settings import Setting
from mcpbridge.core.serialization import deserialize_callable, serialize_callable
from mcpbridge.core.text import printable, shorten

CallerFunction = Callable[[Caller], str | int | Awaitable[str | int | None] | None]
Credential = Setting | int | float | CallerFunction
_SAVED_FUNCTION = "mcpbridge.CallerFunction"


def check_type(what: str, value: object) -> None:
    """Raises TypeError if `value` cannot be a token or a header's value."""
    if value is None or isinstance(value, Setting | Number | UUID):
        return
    if not callable(value) or isinstance(value, type):
        raise TypeError(
            f"{what} must be text, a number, a Secret or a function of the Caller, not {type(value).__name__}."
        )
    try:
        inspect.signature(value).bind(Caller())
    except TypeError:
        raise TypeError(f"The function for {what} must take one argument, the Caller.") from None
    except ValueError:
        pass  # some built-in functions have no signature to check


def check_header(name: str, value: str) -> None:
    """Raises ConfigError if HTTP cannot carry it."""
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not re.fullmatch(r"[\t -~]*", value):
        raise ConfigError(f"the header {name!r} holds a line break or another character that HTTP forbids.")


def dump_function(function: CallerFunction) -> Json:
    return {"type": _SAVED_FUNCTION, "data": {"path": serialize_callable(function)}}


def load_function(saved: Any) -> Any:
    """The reverse of `dump_function`. Any other value is left as it is."""
    if isinstance(saved, Mapping) and saved.get("type") == _SAVED_FUNCTION:
        return deserialize_callable(saved["data"]["path"])
    return saved


def no_caller(server: str) -> ToolConnectionError:
    return ToolConnectionError(
        f"Cannot connect to {server}: it is reached as each caller, and no caller is named. Serve it over HTTP with "
        "auth, give a command --as NAME, or use toolset.for_caller(Caller(name)) or invoke(..., caller=Caller(name))."
    )


class CallerCredentials:
    """What an endpoint's functions gave for one caller. The values are masked for as long as this object lives."""

    def __init__(self, token: str | None, headers: dict[str, str]) -> None:
        self.token, self._headers = token, headers
        self.headers = headers if token is None else {**headers, "Authorization": f"Bearer {token}"}
        """As they go on the wire, the token among them."""
        for name, value in self.headers.items():
            check_header(name, value)
        mask_while_alive(self, *secrets_and_guesses(self.headers))

    def added_to(self, resolved: Json) -> Json:
        """The endpoint's resolved settings, with these values in the place of its functions."""
        return {**resolved, "token": self.token or resolved["token"], "headers": resolved["headers"] | self._headers}


async def credentials_for(
    caller: Caller,
    token: Credential | None,
    headers: Mapping[str, Credential],
    *,
    server: str,
    seconds: float,
    last: CallerCredentials | None = None,
) -> CallerCredentials:
    """Ask those of `token` and `headers` that are functions. An async one runs on the running loop.

    Args:
        server: What errors call the server.
        seconds: How long the functions may take together.
        last: What they gave before. It is returned if they give the same again.

    Raises:
        ToolConnectionError: The caller has no name, or a function failed or gave nothing that can be sent.
    """
    if not caller.name:
        raise no_caller(server)
    try:
        async with asyncio.timeout(seconds):
            own_token = await _ask("the token", token, caller) if callable(token) else None
            own_headers = {
                name: await _ask(f"the header {name!r}", value, caller)
                for name, value in headers.items()
                if callable(value)
            }
        if last is not None and (last.token, last._headers) == (own_token, own_headers):
            return last
        return CallerCredentials(own_token, own_headers)
    except TimeoutError:
        reason, cause = f"a function for its credentials did not return within {seconds:g} s.", None
    except ConfigError as error:
        reason, cause = str(error), error.__cause__
    raise ToolConnectionError(f"Cannot connect to {server} as {shown_name(caller)}: {reason}") from cause


def shown_name(caller: Caller) -> str:
    return f"'{printable(shorten(str(caller.name)))}'"


async def _ask(what: str, function: CallerFunction, caller: Caller) -> str:
    try:
        value = await call_either(function, caller)
        if inspect.isawaitable(value):  # a task or a future
            value = await value
    except Exception as error:
        raise ConfigError(f"the function for {what} failed: {describe(error)}") from error
    if isinstance(value, bool) or not isinstance(value, str | Number | UUID | None):
        raise ConfigError(f"the function for {what} must return text, not {type(value).__name__}.")
    # Going on without it would reach the server as nobody, or as whoever its other credentials name.
    if value is None or not str(value).strip():
        raise ConfigError(f"the function for {what} gave nothing for this caller.")
    return str(value).strip()
