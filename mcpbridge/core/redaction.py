"""Masking the secrets that this process has resolved, wherever a server or a library repeats them.

A known secret is masked wherever it stands. A guessed one may be an ordinary word, so it is masked only as a whole
token. `secrets/credentials.py` decides which a value is.
"""

import logging
import re
import weakref
from collections import deque
from collections.abc import Iterable
from functools import reduce
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "***"
_SHORTEST_SECRET = 4  # masking anything shorter would garble ordinary text
_KEPT_TOKENS = 256
# An escape such as \n or %20 ends in a letter or digit, and still separates tokens.
_TOKEN_START = r"(?:(?<!\w)|(?!\w)|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_TOKEN_END = r"(?:(?!\w)|(?<!\w))"
_secrets: tuple[str, ...] = ()
_guesses: tuple[str, ...] = ()
_tokens: tuple[str, ...] = ()
_SecretsAndGuesses = tuple[tuple[str, ...], tuple[str, ...]]
_in_use: dict[object, _SecretsAndGuesses] = {}
_last_used: deque[_SecretsAndGuesses] = deque(maxlen=_KEPT_TOKENS)
_revision = object()
"""Replaced after each change to those."""
_gathered: tuple[object, _SecretsAndGuesses] = (_revision, ((), ()))


def remember_secret(value: str) -> None:
    """Mask `value` from now on, wherever it stands."""
    global _secrets
    _secrets = _with_spellings(_secrets, value)
    _note_change()


def remember_guess(value: str) -> None:
    """Mask `value`, which may be no secret, from now on where it stands as a whole token."""
    global _guesses
    _guesses = _with_spellings(_guesses, value)
    _note_change()


def remember_token(token: str) -> None:
    """For an access token, which is soon replaced: only the newest are kept."""
    global _tokens
    if len(token) >= _SHORTEST_SECRET and token not in _tokens:
        _tokens = (token, *_tokens)[:_KEPT_TOKENS]
        _note_change()


def mask_while_alive(owner: object, secrets: Iterable[str], guesses: Iterable[str]) -> None:
    """For callers' credentials, of which there is no end: mask them while `owner` lives. Then only the newest are."""

    def release() -> None:
        _last_used.append(_in_use[key])
        del _in_use[key]
        _note_change()

    key = object()
    nothing: tuple[str, ...] = ()
    _in_use[key] = (reduce(_with_spellings, secrets, nothing), reduce(_with_spellings, guesses, nothing))
    _note_change()
    weakref.finalize(owner, release).atexit = False


def _note_change() -> None:
    global _revision
    _revision = object()


def _remembered() -> _SecretsAndGuesses:
    global _gathered
    revision, gathered = _revision, _gathered
    if gathered[0] is not revision:
        gathered = _gathered = (revision, _gather())
    return gathered[1]


def _gather() -> _SecretsAndGuesses:
    secrets, guesses = [*_tokens, *_secrets], list(_guesses)
    # Copied in one step each, since any thread, and the garbage collector, may change them.
    for more_secrets, more_guesses in [*_in_use.copy().values(), *_last_used.copy()]:
        secrets += more_secrets
        guesses += more_guesses
    return tuple(secrets), tuple(guesses)


def _with_spellings(remembered: tuple[str, ...], value: str) -> tuple[str, ...]:
    value = value.strip()  # a header carries it without the newline that its file ended in
    if len(value) < _SHORTEST_SECRET or value in remembered:
        return remembered
    spellings = {value, repr(value)[1:-1], quote(value, errors="replace"), quote_plus(value, errors="replace")}
    return tuple(sorted({*remembered, *spellings}))


def redact(text: str, *, guesses: bool = True) -> str:
    """`text` with its secrets masked.

    Args:
        text: Anything that is about to be shown or stored.
        guesses: Whether to mask guessed secrets too. Pass False where a wrong guess would change a meaning, as it
            would in a schema.
    """
    all_secrets, all_guesses = _remembered()
    if not (_holds_any(text, all_secrets) or _holds_any(text, all_guesses)):
        return text
    known = _found_in(text, all_secrets)
    guessed = _found_in(text, all_guesses) if guesses else []
    for secret in known:
        # A guess that holds a secret, as a URL holds its password, is still recognized around the mask.
        guessed = [guess.replace(secret, MASK) for guess in guessed]
        text = text.replace(secret, MASK)
    for guess in guessed:
        text = _as_token(guess).sub(MASK, text)
    return text


def _holds_any(text: str, values: Iterable[str]) -> bool:
    for value in values:  # noqa: SIM110 - twice as quick, and each audited call comes here
        if value in text:
            return True
    return False


def _found_in(text: str, values: Iterable[str]) -> list[str]:
    """Longest first, so that a secret which holds another is masked whole."""
    return sorted([value for value in values if value in text], key=len, reverse=True)


def _as_token(guess: str) -> re.Pattern[str]:
    return re.compile(f"{_TOKEN_START}{re.escape(guess)}{_TOKEN_END}", re.ASCII)


def repeats_a_secret(said: Any, given: Any) -> bool:
    """Whether what a server `said` holds a known secret, or a guessed one among the settings that it was `given`."""
    if redact_json(said, guesses=False) != said:
        return True
    texts = (repr(given), repr(said))
    return any(all(_as_token(guess).search(text) for text in texts) for guess in _remembered()[1])


def redact_json(value: Any, *, guesses: bool = True) -> Any:
    """A copy of a JSON value with the secrets masked in its strings, keys and whole numbers, at any depth.

    Mask before encoding, since JSON spells some secrets differently. A key is never masked on a guess, since a wrong
    one would rename a field.

    Args:
        value: Dicts, lists and plain values.
        guesses: As for `redact`.
    """
    root = [value]
    places: list[tuple[Any, Any]] = [(root, 0)]
    while places:
        holder, key = places.pop()
        item = holder[key]
        if isinstance(item, str):
            holder[key] = redact(item, guesses=guesses)
        elif isinstance(item, dict):
            holder[key] = {redact(str(name), guesses=False): each for name, each in item.items()}
            places.extend((holder[key], name) for name in holder[key])
        elif isinstance(item, list | tuple):
            holder[key] = list(item)
            places.extend((holder[key], index) for index in range(len(item)))
        elif type(item) is int and item.bit_length() < 1024 and redact(str(item), guesses=guesses) == MASK:
            holder[key] = MASK
    return root[0]


def is_masked_form(masked: str, text: str) -> bool:
    """Whether `masked` is `text` with a mask in place of some known or guessed secrets, whole tokens or not."""
    if MASK not in masked:
        return masked == text
    secrets, guesses = _remembered()
    hidden = _found_in(text, secrets + guesses)
    # Where `text` has its known secrets masked already, so has a guess that holds one.
    hidden += [redact(guess, guesses=False) for guess in guesses]
    # How far each has been read. There are several readings where the text has asterisks of its own.
    readings = {(0, 0)}
    while readings:
        if (len(masked), len(text)) in readings:
            return True
        further = set()
        for in_masked, in_text in readings:
            if in_text < len(text) and masked.startswith(text[in_text], in_masked):
                further.add((in_masked + 1, in_text + 1))
            if masked.startswith(MASK, in_masked):
                lengths = [len(secret) for secret in hidden if text.startswith(secret, in_text)]
                further.update((in_masked + len(MASK), in_text + length) for length in lengths)
        readings = further
    return False


def redact_record(record: logging.LogRecord) -> bool:
    """A logging filter that masks secrets in a record's message and traceback."""
    if _secrets or _guesses or _tokens or _in_use or _last_used:
        record.msg, record.args = redact(record.getMessage()), ()
        if record.exc_info:
            record.exc_text = redact(logging.Formatter().formatException(record.exc_info))
            record.exc_info = None
    return True


def get_logger(name: str) -> logging.Logger:
    """A logger whose records carry no secret."""
    logger = logging.getLogger(name)
    logger.addFilter(redact_record)
    return logger
