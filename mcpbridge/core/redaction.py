"""Masking the secrets that this process has resolved, wherever a server or a library repeats them."""

import logging
import re
from urllib.parse import quote, quote_plus

MASK = "***"
_SHORTEST_SECRET = 4  # masking anything shorter would garble ordinary text
_KEPT_TOKENS = 256
_secrets: tuple[str, ...] = ()
_tokens: tuple[str, ...] = ()
_CREDENTIAL = re.compile(
    r"(password|passwd|passphrase|secret|token|(api|access|private|secret)[-_]?key|authorization|cookie|credentials?)$",
    re.IGNORECASE,
)


def named_like_credential(name: str) -> bool:
    return _CREDENTIAL.search(name) is not None


def remember_secret(value: str) -> None:
    global _secrets
    value = value.strip()  # a header carries it without the newline that its file ended in
    if len(value) >= _SHORTEST_SECRET and value not in _secrets:
        spellings = {value, repr(value)[1:-1], quote(value, errors="replace"), quote_plus(value, errors="replace")}
        _secrets = tuple(sorted({*_secrets, *spellings}, key=len, reverse=True))


def remember_token(token: str) -> None:
    """For an access token, which is soon replaced: only the newest are kept."""
    global _tokens
    if len(token) >= _SHORTEST_SECRET and token not in _tokens:
        _tokens = (token, *_tokens)[:_KEPT_TOKENS]


def redact(text: str) -> str:
    for secret in _tokens + _secrets:
        text = text.replace(secret, MASK)
    return text


def redact_record(record: logging.LogRecord) -> bool:
    """A logging filter that masks secrets in a record's message and traceback."""
    if _secrets or _tokens:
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
