"""Keeping one caller's `${caller:NAME}` in step with their env file."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence

from mcpbridge.client.credentials import shown_name
from mcpbridge.core.callers import Caller
from mcpbridge.core.errors import ConfigError, ToolConnectionError
from mcpbridge.core.secrets.credentials import CALLERS_NAME
from mcpbridge.core.secrets.personal import CallerVariables, read_callers_file

_AT_REST_SECONDS = 0.2  # an editor may save in several steps, and half a token must not end a connection
_MOST_WAITS = 25


class UnusableVariables(ToolConnectionError):
    """The caller lacks a value, or has one that cannot stand where it is wanted. Nothing was sent."""


class VariablesReader:
    """For one caller and one server.

    Args:
        taken: What the server's settings take from each caller.
        check: Raises ConfigError if they cannot be filled in with those values.
    """

    def __init__(self, server: str, caller: Caller, taken: Sequence[str], check: Callable[[CallerVariables], object]):
        self._server, self._caller, self._check = server, caller, check
        self._wanted = [name for name in taken if name != CALLERS_NAME]
        self._path = caller.env_file if self._wanted else None
        self._status: object = None
        self._outcome: CallerVariables | str | None = None
        """The values at `_status`, or why there are none."""

    @property
    def is_stale(self) -> bool:
        """Whether the file has changed since it was read."""
        return self._outcome is not None and self._status != _status_of(self._path)

    async def current(self) -> CallerVariables:
        """The same object for as long as the values are the same.

        Raises:
            UnusableVariables: It says which, and holds no value.
        """
        if not isinstance(self._outcome, CallerVariables) or self.is_stale:
            self._status = await _at_rest(self._path, has_changed=self.is_stale)
            try:
                self._outcome = self._read()
            except ConfigError as error:
                self._outcome = f"Cannot connect to {self._server} as {shown_name(self._caller)}: {error}"
                raise UnusableVariables(self._outcome) from None
        return self._outcome

    def _read(self) -> CallerVariables:
        try:
            given = None if self._path is None else read_callers_file(self._path)
        except FileNotFoundError:
            given = None
        if lacking := [name for name in self._wanted if name not in (given or ())]:
            where = "they have no env file" if given is None else "their env file has no value for that"
            raise ConfigError(f"it needs their own {' and '.join(lacking)}, and {where}. Ask the operator to add it.")
        values = {name: given[name] for name in self._wanted} if given else {}
        if isinstance(self._outcome, CallerVariables) and self._outcome.values == values:
            return self._outcome
        variables = CallerVariables(str(self._caller.name), values)
        self._check(variables)
        return variables


async def _at_rest(path: str | None, *, has_changed: bool) -> object:
    status = _status_of(path)
    if has_changed and status is not None and status[2] == 0:  # a save empties it a moment before setting its time
        await asyncio.sleep(_AT_REST_SECONDS)
        status = _status_of(path)
    for _ in range(_MOST_WAITS):
        age = _AT_REST_SECONDS if status is None else time.time() - status[0]
        if not -_AT_REST_SECONDS < age < _AT_REST_SECONDS:  # one from the future is on another machine's clock
            break
        await asyncio.sleep(_AT_REST_SECONDS - age)
        status = _status_of(path)
    return status


def _status_of(path: str | None) -> tuple[float, int, int, int] | None:
    if path is None:
        return None
    try:
        status = os.stat(path)  # noqa: PTH116 - at each call, so without making a Path
    except (OSError, ValueError):
        return None
    return status.st_mtime, status.st_ctime_ns, status.st_size, status.st_ino
