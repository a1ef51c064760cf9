"""An HTTP endpoint's settings as the URL and headers that go on the wire."""

from base64 import b64encode
from typing import Any

import httpx2

from mcpbridge.client.credentials import check_header
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.redaction import remember_secret


def url_and_headers(resolved: dict[str, Any]) -> tuple[httpx2.URL, dict[str, str]]:
    try:
        url = httpx2.URL(str(resolved["url"]).strip())
    except httpx2.InvalidURL as error:
        raise ConfigError(f"its URL is not valid: {error}") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError("its URL must start with http:// or https:// and name a host.")
    headers = {name: str(value).strip() for name, value in resolved["headers"].items() if value is not None}
    if not any(name.lower() == "authorization" for name in headers):
        if resolved["token"]:
            headers["Authorization"] = f"Bearer {str(resolved['token']).strip()}"
        elif url.userinfo:
            remember_secret(basic := b64encode(f"{url.username}:{url.password}".encode()).decode())
            headers["Authorization"] = f"Basic {basic}"
    for name, value in headers.items():
        check_header(name, value)
    return url.copy_with(userinfo=b""), headers
