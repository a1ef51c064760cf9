"""Putting the user's credentials where a description's security schemes want them."""

import re
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field

from mcpbridge.client.credentials import check_header
from mcpbridge.core.content import Json
from mcpbridge.core.redaction import remember_token

_BEARER: Json = {"type": "http", "scheme": "bearer"}


@dataclass
class Placed:
    """Credentials, by where they go."""

    header: dict[str, str] = field(default_factory=dict)
    query: dict[str, str] = field(default_factory=dict)
    cookie: dict[str, str] = field(default_factory=dict)


def placed(
    schemes: Mapping[str, Json],
    requirements: list[Json] | None,
    token: str | None,
    by_scheme: Mapping[str, str],
    headers: Mapping[str, str],
) -> Placed:
    """What one request carries.

    Args:
        schemes: The description's, by name.
        requirements: The operation's alternatives. None if it names none, and empty if it is open to all.
        token: Goes to the scheme that suits it best, among those that have no value yet.
        by_scheme: The user's values for particular schemes.
        headers: The user's own, which are always sent, and which nothing replaces.

    Raises:
        ConfigError: A header could not carry a value.
    """
    result, own = Placed(), set(map(str.lower, headers))
    if requirements is None:
        requirements = [{name: []} for name in schemes] or [{}]
    alternatives = [[name for name in each if name in schemes] for each in requirements]
    mentioned = dict.fromkeys(name for each in alternatives for name in each)
    for name in mentioned:
        if name in by_scheme:
            _place(result, name, schemes[name], by_scheme[name])
    if token and requirements:
        given = {*by_scheme, *(name for name in mentioned if _header_of(schemes[name]) in own)}
        lacking = [[name for name in each if name not in given] for each in alternatives]
        ranked = [(len(each), _rank(schemes[name], token), name) for each in lacking for name in each]
        if ranked:
            name = min(ranked, key=lambda each: each[:2])[2]
            _place(result, name, schemes[name], token)
        elif "Authorization" not in result.header:
            _place(result, "", _BEARER, token)
    result.header = {**{name: value for name, value in result.header.items() if name.lower() not in own}, **headers}
    for name, value in result.header.items():
        check_header(name, value)
    return result


def _header_of(scheme: Json) -> str | None:
    if scheme.get("type") != "apiKey":
        return "authorization"
    return str(scheme.get("name")).lower() if scheme.get("in") == "header" else None


def _http_scheme(scheme: Json) -> str | None:
    """The word before the value in an Authorization header."""
    kind = scheme.get("type")
    if kind in ("oauth2", "openIdConnect"):
        return "Bearer"
    if kind in ("basic", "http"):
        written = str(scheme.get("scheme", "basic"))
        return written.title() if written.lower() in ("basic", "bearer") else written
    return None


def _rank(scheme: Json, token: str) -> int:
    """A URL comes late, since servers log it."""
    if _http_scheme(scheme) == "Basic":
        return 0 if ":" in token else 6
    if _http_scheme(scheme) is not None:
        return 1
    if scheme.get("type") != "apiKey":
        return 7
    if _header_of(scheme) == "authorization":
        return 2
    return {"header": 3, "cookie": 4}.get(str(scheme.get("in")), 5)


def _place(result: Placed, name: str, scheme: Json, value: str) -> None:
    word = _http_scheme(scheme)
    if word == "Basic":
        value = b64encode((value if ":" in value else f"{value}:").encode()).decode()
        remember_token(value)
    if word is not None:
        result.header["Authorization"] = f"{word} {value}"
    elif scheme.get("type") == "apiKey":
        if _header_of(scheme) == "authorization" and " " not in value:
            value = _prefix_in(f"{name} {scheme.get('description', '')}") + value
        place = {"query": result.query, "cookie": result.cookie}.get(str(scheme.get("in")), result.header)
        place[str(scheme.get("name"))] = value


def _prefix_in(prose: str) -> str:
    """Swagger 2.0 has no bearer scheme, so its descriptions call the header an API key, and name the word in prose."""
    if "bearer" in prose.lower():
        return "Bearer "
    quoted = re.search(r"""(?i)["'`](token) ?["'`]|\b(token) [<{]""", prose)
    return f"{quoted[1] or quoted[2]} " if quoted else ""
