"""Tool names that every model API takes."""

import re
from hashlib import sha256

_LONGEST = 64
_SAFE = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def is_safe_name(name: str) -> bool:
    return _SAFE.fullmatch(name) is not None


def safe_name(name: str) -> str:
    """`name` if it is safe already, else a likeness of it that ends in a digest.

    The digest keeps `a.b` and `a/b` apart whatever other names exist, so the result is the same on each start.
    """
    if is_safe_name(name):
        return name
    likeness = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name)
    digest = sha256(name.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{likeness[: _LONGEST - len(digest) - 1]}_{digest}"
