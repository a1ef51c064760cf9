"""A config's `auth`, kept in step with the file in the server that was given it."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from mcpbridge.config.documents import read_document
from mcpbridge.config.models import Config
from mcpbridge.core.callers import AuthControl, Caller
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.text import printable
from mcpbridge.gateway.auth import Provider, auth_providers, by_kind, tokens_file
from mcpbridge.gateway.routing.sources import logger

_COMMENT_LINE = re.compile(r"(?m)^\s*(#|//).*")


class LiveAuth:
    """Until `hand_out`, nobody checks tokens by this config, as on stdio, and edits to them change nothing."""

    def __init__(self) -> None:
        self.providers: list[Provider] = []
        self.control: AuthControl | None = None
        self._is_handed_out = False

    @property
    def is_in_use(self) -> bool:
        return self._is_handed_out and self.control is not None

    def hand_out(self, config: Config) -> list[Provider] | None:
        """The same objects each time, by which a server's own ways in are told from the config's."""
        if not self._is_handed_out:
            providers = auth_providers(config) or []
            if tokens_file(config) is not None:  # a line that was deleted to revoke it must not stop the next start
                providers = _usable(providers) or providers
            self.providers, self._is_handed_out = providers, True
        return None if config.auth is None else list(self.providers)

    def after_edit(self, config: Config) -> list[Provider]:
        """Raises ConfigError if its `auth` is wrong, or is gone while nothing else guards the server."""
        if not self.is_in_use or self.control is None:
            return self.providers
        providers = auth_providers(config)
        if providers is None and self.control.rests_on(self.providers):
            raise ConfigError(
                f"{config.path}: auth is gone, which would open the gateway to everyone. Every token still works. "
                "Put auth back, or restart to serve without it."
            )
        return _usable(providers or [])

    def after_broken_edit(self, last_good: Config) -> list[Provider]:
        """Those that are admitted now and that the file still has, with the tokens' present values.

        A revocation cannot wait for a typo to be mended. A grant must, since the broken part may be its limit.
        """
        if not self.is_in_use:
            return self.providers
        section = _auth_as_written(last_good.path)
        tokens, jwt = by_kind([each for each in self.providers if _is_still_in(section, each)])
        kept: list[Provider] = [*tokens]
        with suppress(ConfigError):  # the tokens' file cannot be read, so they keep their values
            names, afresh = {each.env for each in tokens}, by_kind(auth_providers(last_good) or [])[0]
            kept = _usable([each for each in afresh if each.env in names])
        return kept if jwt is None else [*kept, jwt.without(_revoked_in(section))]

    async def apply(self, providers: list[Provider]) -> Callable[[Caller], bool]:
        """Returns the test of whether a caller has lost every way in. Their requests have ended by then."""
        if providers is self.providers or self.control is None:
            return lambda caller: False
        is_revoked = await self.control.replace(self.providers, providers)
        self.providers = providers
        return is_revoked


def _usable(providers: Sequence[Provider]) -> list[Provider]:
    """Without the tokens that are not set or are shared, so that one person's entry cannot hold up another's end."""
    usable, tokens = list(providers), by_kind(providers)[0]
    for each in tokens:
        try:
            each.prepare()
        except ConfigError as error:
            logger.warning("%s", printable(f"{error} Until then, {each.env} admits nobody."))
            usable.remove(each)
    for each in tokens:
        if each.digest and (other := next((other for other in tokens if each.clashes_with(other)), None)):
            logger.error("%s holds the same token as %s, and admits nobody until it has its own.", each.env, other.env)
            usable.remove(each)
    return usable


def _revoked_in(section: object) -> list[str]:
    for key in ("jwt", "revoked"):
        section = section.get(key) if isinstance(section, Mapping) else None
    return [str(name) for name in (section if isinstance(section, list) else [section]) if name is not None]


def _auth_as_written(path: Path) -> object:
    """The section; or the file's text, if it cannot be parsed; or None, if neither tells whom it admits."""
    try:
        return read_document(path).get("auth")
    except ConfigError:
        pass
    try:
        text = _COMMENT_LINE.sub("", path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError):
        return None
    return text if re.search(r"\bauth\b", text) else None


def _is_still_in(section: object, provider: Provider) -> bool:
    """False only where the file plainly has it no more."""
    if not isinstance(section, str | Mapping):
        return True
    # Anywhere in it, since the mistake may be in a key's spelling or its indentation.
    return re.search(rf"\b{getattr(provider, 'env', 'jwt')}\b", str(section)) is not None
