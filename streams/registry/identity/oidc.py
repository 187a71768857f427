"""The public keys of outside OIDC issuers, and the one way in which the bus calls an issuer."""

import asyncio
import ssl
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import jwt
import msgspec

from streams.bus.logs import fields, log
from streams.bus.settings import LOOPBACK, is_safe_url

if TYPE_CHECKING:
    import httpx

ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
CLOCK_SKEW_SECONDS = 60
FRESH_SECONDS = 300
SECONDS_BETWEEN_ASKING = 2
_PATIENCE = 3
_MAX_DOCUMENT = 1 << 20
_GZIP = 16 + zlib.MAX_WBITS


@dataclass
class IssuerKeys:
    """Keeps the last keys it got while the issuer cannot be reached."""

    issuer: str
    on_new_keys: Callable[[], None]
    jwks_uri: str | None = None  # None: wherever the issuer's discovery document says
    keys: list[jwt.PyJWK] = field(default_factory=list)
    discovery: dict[str, Any] = field(default_factory=dict)  # the last that was read
    _failure: str | None = None
    _asked_at: float = float("-inf")
    _asking: asyncio.Task[None] | None = None

    def matching(self, key_id: Any) -> list[jwt.PyJWK]:
        return [key for key in self.keys if key_id is None or key.key_id == key_id]

    def have_signed(self, token: str, key_id: Any) -> bool:
        for key in self.matching(key_id):
            with suppress(Exception):  # a key of another type than the token's algorithm fails in many ways
                jwt.api_jws.decode(token, key.key, ALGORITHMS)
                return True
        return False

    @property
    def stale(self) -> bool:
        return time.monotonic() - self._asked_at > FRESH_SECONDS

    async def refresh(self) -> bool:
        """Whether the issuer has just answered. One that failed last time is asked, but not waited for."""
        if self._asking is None:
            if time.monotonic() - self._asked_at < SECONDS_BETWEEN_ASKING:  # made-up key ids must not hammer it
                return False
            self._asking = asyncio.create_task(self._ask())
        if not self._failure:
            await asyncio.shield(self._asking)
        return not self._failure

    async def check(self) -> str | None:
        """Why the issuer cannot be read, if it cannot. This waits even for one that failed last time."""
        await self.refresh()
        if self._asking:
            await asyncio.shield(self._asking)
        return self._failure

    async def _ask(self) -> None:
        try:
            await asyncio.to_thread(_load_client)
            async with asyncio.timeout(_PATIENCE):
                jwks_uri = self.jwks_uri or await self._discover()
                self.keys = jwt.PyJWKSet.from_dict(await self._get(jwks_uri)).keys
            self._failure = None
            self.on_new_keys()
        except Exception as error:  # whatever a stranger's server sends, the bus goes on
            self._failure = cause_of(error)
            where = {"issuer": self.issuer, "jwks_uri": self.jwks_uri}
            log.warning("Could not read an issuer's keys", extra=fields(**where, cause=self._failure))
        self._asked_at, self._asking = time.monotonic(), None

    async def _discover(self) -> Any:
        discovery = await self._get(f"{self.issuer.rstrip('/')}/.well-known/openid-configuration")
        if (named := discovery.get("issuer")) != self.issuer:
            raise ValueError(f"its discovery document is of another issuer, {named!r}")
        self.discovery = discovery
        return discovery["jwks_uri"]

    async def _get(self, url: str) -> Any:
        response, body = await self.send("GET", url)
        response.raise_for_status()
        return msgspec.json.decode(body)

    async def send(self, method: str, url: str, **request: Any) -> "tuple[httpx.Response, bytes]":
        """Follows no redirect. Only a remote issuer is reached through HTTPS_PROXY."""
        remote, host = urlsplit(self.jwks_uri or self.issuer).hostname not in LOOPBACK, urlsplit(url).hostname or ""
        if not is_safe_url(url) or (remote and host in LOOPBACK):
            raise ValueError(f"{url} is not https, or leads a remote issuer to this host")
        proxy = getproxies().get("https") if remote and not proxy_bypass(host) else None
        body = b""
        async with _load_client()(proxy=proxy) as client, client.stream(method, url, **request) as response:
            async for chunk in response.aiter_raw():  # httpx would inflate it without a limit
                if len(body := body + chunk) >= _MAX_DOCUMENT:
                    raise ValueError(f"{url} is too long")
        if response.headers.get("Content-Encoding") == "gzip":
            body = zlib.decompressobj(_GZIP).decompress(body, _MAX_DOCUMENT)  # a longer one is cut, and so is no JSON
        return response, body


def cause_of(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")[:300]


@cache
def _load_client() -> Callable[..., "httpx.AsyncClient"]:
    """Slow the first time, and most buses never need it. It trusts the system's certificates, not httpx's own."""
    import httpx

    trusted, headers = ssl.create_default_context(), {"Accept-Encoding": "gzip"}
    return partial(httpx.AsyncClient, verify=trusted, headers=headers, trust_env=False)
