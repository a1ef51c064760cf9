"""Authorization by a user's own function."""

import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from mcpbridge.core.callers import Caller
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.redaction import MASK, get_logger
from mcpbridge.core.runtime.threads import call_either
from mcpbridge.core.state import State
from mcpbridge.server.auth.providers import Verified
from mcpbridge.server.auth.signing_keys import KeysUnavailable
from mcpbridge.tools.mappings import state_inputs
from mcpbridge.tools.signatures.signature import Signature

logger = get_logger("mcpbridge.server")


class FunctionAuth:
    """Asks the function at each request, so that a revoked token stops working at once.

    Raises:
        ConfigError: It cannot be called with a token and its `FromState` parameters.
    """

    def __init__(self, function: Callable[..., Any], state: Callable[[], State | None]) -> None:
        self._function, self._state = function, state
        self._signature = signature = Signature.of(function)
        filled = signature.inputs_from_state.values()
        others = [each for name, each in signature.parameters.items() if name not in filled]
        takes_token = signature.takes_positional or (others and others[0].name == next(iter(signature.parameters)))
        if not takes_token or any(each.required for each in others[1:]):
            raise ConfigError("An auth function takes the token first. Its other parameters must be FromState ones.")

    def prepare(self) -> None:
        """There is nothing to read beforehand."""

    async def verify(self, token: str) -> Verified | None:
        """The token's holder, or None if the function knows none.

        Raises:
            KeysUnavailable: The function failed, which says nothing of the token.
        """
        if not token:
            return None
        signature = self._signature
        try:
            filled = state_inputs("auth", signature.inputs_from_state, signature.required_state(), self._state())
            caller = await call_either(partial(self._function, **filled), token)
            if caller is None or caller is False:
                return None
            if not isinstance(caller, Caller):
                raise TypeError(f"It must return a Caller or None, not {type(caller).__name__}.")
            if not caller.name or not isinstance(caller.name, str):
                raise TypeError("The Caller that it returns needs a name, as text.")  # sessions are bound to it
        except Exception:
            logger.error("The auth function failed.\n%s", _without(token, traceback.format_exc()))
            raise KeysUnavailable("The token cannot be checked now. The server's log says why.") from None
        return Verified(caller, caller.name)


def _without(token: str, text: str) -> str:
    """A database's error may quote it. It is not remembered as a secret, since any stranger chooses it."""
    return text.replace(token, MASK).replace(repr(token)[1:-1], MASK)
