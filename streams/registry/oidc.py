"""The public keys of outside OIDC issuers."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import jwt
import msgspec

from streams.logs import fields, log

ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
FRESH_SECONDS = 300
_LEAST_SECONDS_BETWEEN = 2
_SECONDS_AFTER_FAILURE = 15
_MAX_DOCUMENT = 1 << 20


def is_safe_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    local = parts.hostname in ("127.0.0.1", "::1", "localhost")
    return bool(parts.hostname) and (parts.scheme == "https" or (parts.scheme == "http" and local))


@dataclass
class IssuerKeys:
    """Keeps the last keys it got while the issuer cannot be reached."""

    issuer: str
    keys: list[jwt.PyJWK] = field(default_factory=list)
    reachable: bool = False
    asked_at: float = float("-inf")
    _asking: asyncio.Lock = field(default_factory=asyncio.Lock)

    def matching(self, key_id: Any) -> list[jwt.PyJWK]:
        return [key for key in self.keys if key_id is None or key.key_id == key_id]

    @property
    def stale(self) -> bool:
        return time.monotonic() - self.asked_at > FRESH_SECONDS

    async def fetch(self) -> None:
        """Ask the issuer, unless it was asked a moment ago: made-up key ids must not hammer it."""
        async with self._asking:
            pause = _LEAST_SECONDS_BETWEEN if self.reachable else _SECONDS_AFTER_FAILURE
            if time.monotonic() - self.asked_at < pause:
                return
            try:
                async with asyncio.timeout(3), aiohttp.ClientSession(trust_env=True) as session:
                    discovery = await _get(session, f"{self.issuer.rstrip('/')}/.well-known/openid-configuration")
                    self.keys = jwt.PyJWKSet.from_dict(await _get(session, discovery["jwks_uri"])).keys
                self.reachable = True
            except Exception as error:  # whatever a stranger's server sends, the bus goes on
                self.reachable = False
                log.warning("Could not read an issuer's keys", extra=fields(issuer=self.issuer, cause=repr(error)))
            self.asked_at = time.monotonic()


async def _get(session: aiohttp.ClientSession, url: str) -> Any:
    if not is_safe_url(url):
        raise ValueError(f"{url} is not https")
    async with session.get(url, allow_redirects=False, raise_for_status=True) as response:
        try:
            await response.content.readexactly(_MAX_DOCUMENT)
        except asyncio.IncompleteReadError as whole:
            return msgspec.json.decode(whole.partial)
    raise ValueError(f"{url} is too long")
