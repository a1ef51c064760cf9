"""A limit on the HTTP answers that are read whole: OAuth's, an issuer's keys, redirects and refusals."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

import httpx2

MAX_WHOLE_BYTES = 4 * 2**20


class BoundedResponse(httpx2.Response):
    """It counts what a body unpacks to. Whoever reads one as a stream keeps a limit of their own."""

    def __init__(self, response: httpx2.Response, request: httpx2.Request) -> None:
        super().__init__(
            response.status_code,
            headers=response.headers,
            stream=response.stream,
            request=request,
            extensions=response.extensions,
        )
        self._is_read_whole = False

    async def aread(self) -> bytes:
        self._is_read_whole = True
        return await super().aread()

    async def aiter_bytes(self, chunk_size: int | None = None) -> AsyncGenerator[bytes, None]:
        size = 0
        async with aclosing(super().aiter_bytes(chunk_size)) as chunks:
            async for chunk in chunks:
                size += len(chunk)
                if self._is_read_whole and size > MAX_WHOLE_BYTES:
                    reason = f"The answer from {self.url.host} is over the limit of {MAX_WHOLE_BYTES // 2**20} MiB."
                    raise httpx2.DecodingError(reason, request=self.request)
                yield chunk
