"""Credentials that are saved as references and resolved when connecting."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError, SerializationError
from mcpbridge.core.redaction import MASK, remember_secret
from mcpbridge.core.serialization import Serializable


class _Token:
    """A literal that code which walks a dataclass's fields, such as a JSON encoder, sees only as a mask."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Token) and other.text == self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return MASK


@dataclass(frozen=True, repr=False)
class Secret(Serializable):
    """A credential. Build one with `from_env_var`, or with `from_token` if it never has to be saved.

    Once resolved, its value is masked wherever it stands in an error, a log or a lock file.

    Args:
        env_vars: The variables to look in, in order.
        strict: Whether it is an error if none is set.
    """

    env_vars: tuple[str, ...] = ()
    strict: bool = True
    _token: Any = field(default=None, kw_only=True)

    @classmethod
    def from_env_var(cls, env_vars: str | Sequence[str], *, strict: bool = True) -> Self:
        """The first of these variables that is set.

        Args:
            env_vars: One name, or several to look in, in order.
            strict: Whether it is an error, when connecting, if none is set.

        Raises:
            ValueError: No variable is named.
        """
        names = (env_vars,) if isinstance(env_vars, str) else tuple(env_vars)
        if not names or not all(isinstance(name, str) and name for name in names):
            raise ValueError("Name at least one environment variable.")
        return cls(names, strict)

    @classmethod
    def from_token(cls, token: str) -> Self:
        """A literal, which cannot be saved.

        Args:
            token: The credential itself.
        """
        return cls(_token=_Token(token))

    def resolve_value(self, environment: Mapping[str, str] = os.environ) -> str | None:
        """The credential, or None if it is optional and not set.

        Args:
            environment: Where variables are looked up.

        Raises:
            ConfigError: It is strict, and none of its variables is set.
        """
        value: str | None = None if self._token is None else self._token.text
        for name in self.env_vars:
            if name in environment:
                value = environment[name]
                break
        if value is not None:
            remember_secret(value)
        elif self.strict:
            raise ConfigError(f"The environment variable {' or '.join(self.env_vars)} is not set.")
        return value

    def __str__(self) -> str:
        return f"${{{self.env_vars[0]}}}" if self.env_vars else MASK

    def __repr__(self) -> str:
        return f"Secret({self})"

    def _to_data(self) -> Json:
        if not self.env_vars:
            raise SerializationError("A literal secret cannot be saved. Use Secret.from_env_var('NAME') instead.")
        return {"env_vars": list(self.env_vars), "strict": self.strict}

    @classmethod
    def _from_data(cls, data: Json) -> Self:
        return cls.from_env_var(**data)


@dataclass(frozen=True)
class NotSecret(Serializable):
    """A literal that is named like a credential and is none, so it may be shown and saved.

    Args:
        value: The text. It is used as it is, and not searched for `${X}`.
    """

    value: str

    def __str__(self) -> str:
        return self.value

    def _to_data(self) -> Json:
        return {"value": self.value}
