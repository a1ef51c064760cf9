"""Making text safe to send or show."""

import unicodedata
from collections.abc import Iterable


def well_formed(text: str) -> str:
    """Replace lone surrogates, which no UTF-8 stream can carry."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def printable(text: str) -> str:
    """Spell out control and invisible characters, so that a terminal or a log shows them instead of obeying."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if char not in "\n\t" and unicodedata.category(char) in ("Cc", "Cf", "Cs") else char
        for char in text
    )


def shorten(text: str, limit: int = 200) -> str:
    """Cut the middle out of a long text."""
    return text if len(text) <= limit else f"{text[: limit // 2]}...{text[-limit // 2 :]}"


def counted(number: int, noun: str) -> str:
    """`1 tool`, or `2 tools`."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the known names nearest to `name`; empty if none is near."""
    import difflib  # only errors need it

    folded = {candidate.lower(): candidate for candidate in known}
    wanted = name[:128].lower()
    prefixed = [candidate for candidate in folded if candidate.endswith(f"__{wanted}")]
    near = prefixed[:3] or difflib.get_close_matches(wanted, folded)
    return f" Did you mean {' or '.join(repr(folded[match]) for match in near)}?" if near else ""
