"""Sends one HTTP request, at most once, and tells one that never left from one that got no answer."""

import asyncio
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import httpx2
import msgspec

from connectors.contract import Json, LastCheck, NoReply, NotSent, Unsuitable
from connectors.tls import trusting
from connectors.values import without_secrets
from gateway.functions.http_status import require_success
from gateway.writes.operation import SEND_WINDOW

_trusting = lru_cache(maxsize=16)(trusting)


class CallSettings(Protocol):
    """What a call needs of its function's settings."""

    @property
    def method(self) -> str: ...
    @property
    def ca(self) -> Path | None: ...
    @property
    def timeout(self) -> float: ...
    @property
    def max_response_bytes(self) -> int: ...
    @property
    def changes_world(self) -> bool: ...


@dataclass(frozen=True)
class HttpCall:
    """One HTTP request, ready to be sent. It has a connection of its own."""

    settings: CallSettings
    request: httpx2.Request = field(repr=False)
    tls: ssl.SSLContext
    secrets: Sequence[str] = field(repr=False)

    @classmethod
    async def prepare(
        cls,
        settings: CallSettings,
        url: str,
        headers: Mapping[str, str],
        body: Json,
        secrets: Sequence[str],
    ) -> "HttpCall":
        # Nothing is decompressed, so that the limit on a response is a limit on memory.
        sent = httpx2.Headers({"Accept-Encoding": "identity"}, encoding="utf-8")
        content = None
        if body is not None:
            is_text = isinstance(body, str)
            sent["Content-Type"] = "text/plain; charset=utf-8" if is_text else "application/json"
            content = body.encode() if is_text else msgspec.json.encode(body)
        for name, value in headers.items():
            sent[name] = value
        try:
            request = httpx2.Request(settings.method, url, headers=sent, content=content)
            return cls(settings, request, await asyncio.to_thread(_trusting, settings.ca), secrets)
        except httpx2.InvalidURL as error:
            raise Unsuitable(f"not a valid URL: {error}") from None
        except OSError as error:
            raise Unsuitable(f"cannot use {settings.ca} as `ca`: {error}") from None

    @property
    def endpoint(self) -> str:
        return f"{self.request.url.scheme}://{self.request.url.netloc.decode()}"

    @property
    def address(self) -> str:
        return f"{self.request.method} {self.request.url.raw_path.decode()}"

    async def send(self, last_check: LastCheck) -> Json:
        status, content = await self._exchange(last_check)
        too_long = f"the response is over {self.settings.max_response_bytes:,} bytes"
        if content is None and not self.settings.changes_world:
            raise NoReply(too_long)
        result = {"status": status} | (
            {"body": None, "note": too_long} if content is None else self._body(content)
        )
        require_success(self.endpoint, result)
        return result

    def _body(self, content: bytes) -> dict[str, Json]:
        text = without_secrets(content.decode(errors="replace"), self.secrets)
        try:
            return {"body": msgspec.json.decode(text)}
        except (msgspec.DecodeError, RecursionError):
            return {"body": text}

    async def _exchange(self, last_check: LastCheck) -> tuple[int, bytes | None]:
        """The status, and the content unless it is too long."""
        loop, timeout, has_left = asyncio.get_running_loop(), self.settings.timeout, False
        ends = loop.time() + timeout
        # The guard's word is good for a second, however long the host may take to answer.
        deadline = asyncio.timeout(min(SEND_WINDOW, timeout) if self.settings.changes_world else timeout)

        async def trace(event: str, _: object) -> None:
            nonlocal has_left
            if event.endswith("send_request_headers.started"):
                last_check()
                has_left = True
                if not deadline.expired():
                    deadline.reschedule(ends)

        self.request.extensions["trace"] = trace
        # A bare transport follows no redirect, keeps no cookie, and takes no proxy from the environment.
        transport = httpx2.AsyncHTTPTransport(verify=self.tls, trust_env=False, retries=0)
        try:
            async with transport, deadline:
                response, content = await transport.handle_async_request(self.request), bytearray()
                try:
                    async for chunk in response.aiter_raw():
                        content += chunk
                        if len(content) > self.settings.max_response_bytes:
                            return response.status_code, None
                finally:
                    await response.aclose()
                return response.status_code, bytes(content)
        except (httpx2.TransportError, TimeoutError) as error:
            cause = without_secrets(str(error), self.secrets) or "timed out"
            if has_left:
                raise NoReply(f"no answer from {self.endpoint}: {cause}") from None
            raise NotSent(f"cannot connect to {self.endpoint}: {cause}") from None
