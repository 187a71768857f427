"""The identity stage: from an Authorization value to a connection, as of a given time."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import jwt
import msgspec

from streams.gateway.verdict import RefusalError, refusal
from streams.registry.identity import oidc
from streams.registry.identity.old_secrets import OldSecretUses
from streams.registry.identity.tokens import ISSUER, TokenClaims, Tokens, bad_signature
from streams.registry.model import Connection, Principal
from streams.registry.view import Registry

MAX_TOKEN_LENGTH = 16_384
_REMEMBERED = 4096
_EXPIRED = "The token has expired, or is not valid yet."
_USE_PRODUCER = "Use the token of a producer's connection."
_NEW_CONNECTION = "Ask an admin for a new connection."

Refresh = Callable[[], Awaitable[None]]


def bearer_token(authorization: str | bytes | None) -> str:
    """Raises RefusalError."""
    if not authorization:
        raise refusal("producer.unauthenticated", "There is no authorization header.")
    text = authorization.decode("latin-1") if isinstance(authorization, bytes) else authorization
    scheme, _, token = text.strip().partition(" ")
    if scheme.lower() != "bearer" or len(text) > len("Bearer ") + MAX_TOKEN_LENGTH or not token.isascii():
        raise refusal("producer.unauthenticated", "The authorization header is not 'Bearer <token>'.")
    return token.strip()


class _Vouched(TokenClaims, frozen=True, kw_only=True):
    """An outside token's claims, with the key set that its signature was found in."""

    keys: oidc.IssuerKeys


class Identities:
    """Methods raise RefusalError. A token's signature is checked once, and its standing every time."""

    def __init__(self, registry: Registry, tokens: Tokens) -> None:
        self._registry = registry
        self._tokens = tokens
        self.old_secret_uses = OldSecretUses(registry)
        self._read: dict[str | bytes | None, TokenClaims] = {}
        self._key_sets: dict[tuple[str, str | None], oidc.IssuerKeys] = {}  # by issuer and named key set

    def known_producer(self, authorization: str | bytes | None, at: int) -> Connection | None:
        """The quick way, for a producer in good standing whose token was read before."""
        if (claims := self._remembered(authorization)) is None:
            return None
        try:
            connection = self._connection(claims, at)
        except RefusalError:
            return None
        return connection if connection.role == "producer" else None

    async def producer(self, authorization: str | bytes | None, at: int, refresh: Refresh) -> Connection:
        connection = await self.connection(await self.claims(authorization, refresh), at, refresh)
        if connection.role != "producer":
            whose = "A consumer's" if connection.role == "consumer" else f"An {connection.role}'s"
            what = f"{whose} connection cannot publish."
            raise StandingError(connection, "producer.not_registered", what, _USE_PRODUCER)
        return connection

    async def connection(
        self, claims: TokenClaims, at: int, refresh: Refresh, *, unverified: bool = False
    ) -> Connection:
        """Calls `refresh` to catch up with the registry before it refuses."""
        if not _is_current(claims, at):
            ours = not (claims.principals or claims.bus_admin or claims.roles)
            if ours and claims.subject not in self._registry.connections:
                await refresh()
            raise _ended(self._registry.connections.get(claims.subject) if ours else None, _EXPIRED)
        try:
            return self._connection(claims, at, unverified=unverified)
        except RefusalError:
            await refresh()
            return self._connection(claims, at, unverified=unverified)

    async def claims(self, authorization: str | bytes | None, refresh: Refresh) -> TokenClaims:
        if claims := self._remembered(authorization):
            return claims
        token = bearer_token(authorization)
        try:
            unproven = jwt.decode_complete(token, options={"verify_signature": False})
        except Exception:  # PyJWT lets other errors than its own out, and no token may stop a partition
            raise refusal("producer.unauthenticated", "The token is malformed.") from None
        issuer = unproven["payload"].get("iss")
        if issuer == ISSUER or not isinstance(issuer, str):
            claims = self._tokens.read(token)
        else:
            claims = await self._read_outside(token, unproven["payload"], unproven["header"].get("kid"), refresh)
        if len(self._read) >= _REMEMBERED:
            self._read.clear()
        self._read[authorization] = claims
        return claims

    def _remembered(self, authorization: str | bytes | None) -> TokenClaims | None:
        claims = self._read.get(authorization)
        if isinstance(claims, _Vouched) and (claims.keys.stale or not self._vouched_for(claims)):
            return None
        return claims

    async def _read_outside(self, token: str, said: dict[str, Any], key_id: Any, refresh: Refresh) -> TokenClaims:
        """Only the key set of the token's own binding can vouch for it, and no other address is ever contacted."""
        issuer = said["iss"]
        if issuer not in self._registry.issuers:
            await refresh()
        if issuer not in self._registry.issuers:
            raise refusal("producer.unauthenticated", "The token's issuer is not known to this bus.")
        claims = _outside_claims(issuer, said)
        if (bound := self._bound_to(claims)) is None or bound.deleted_at is not None:
            await refresh()
        if (bound := self._bound_to(claims)) is None:
            raise _unbound()
        new = oidc.IssuerKeys(issuer, self._forget_outside_tokens, bound.jwks_uri)
        keys = self._key_sets.setdefault((issuer, bound.jwks_uri), new)
        current = await keys.refresh() if keys.stale or not keys.matching(key_id) else True
        if not keys.matching(key_id) and not current:
            what = "The token's key is not known, and its issuer's keys cannot be read just now."
            raise refusal("registry.unavailable", what, oidc.SECONDS_BETWEEN_ASKING)
        if not keys.have_signed(token, key_id):
            raise bad_signature()
        return _Vouched(**msgspec.structs.asdict(claims), keys=keys)

    def _bound_to(self, claims: TokenClaims) -> Connection | None:
        bound = self._registry.principals
        client_id = next((bound[principal] for principal in claims.principals if principal in bound), "")
        return self._registry.connections.get(client_id)

    def _vouched_for(self, claims: _Vouched) -> Connection | None:
        """The identity may have been bound anew, to another key set, since the token was read."""
        bound = self._bound_to(claims)
        return bound if bound and bound.jwks_uri == claims.keys.jwks_uri else None

    def _forget_outside_tokens(self) -> None:
        """A key may have been withdrawn."""
        self._read = {header: claims for header, claims in self._read.items() if not claims.principals}

    def _connection(self, claims: TokenClaims, at: int, *, unverified: bool = False) -> Connection:
        require_current(claims, at)
        if claims.bus_admin or claims.roles:
            whose = "A person's" if claims.roles else "An admin's"
            raise refusal("producer.not_registered", f"{whose} token belongs to no connection.", fix=_USE_PRODUCER)
        if isinstance(claims, _Vouched):
            if (connection := self._vouched_for(claims)) is None:
                raise _unbound()
        elif (connection := self._registry.connections.get(claims.subject)) is None:
            raise refusal("producer.not_registered", "The token's connection does not exist.", fix=_NEW_CONNECTION)
        is_old = claims.generation < len(connection.rotations)
        if is_old and at >= connection.rotations[claims.generation]:
            raise _ended(connection, "The token is from before the secret was rotated.")
        require_standing(connection, at, unverified=unverified)
        if is_old:
            self.old_secret_uses.note(connection, at)
        return connection


class _OutsideClaims(msgspec.Struct):
    sub: str
    aud: str | Annotated[list[str], msgspec.Meta(min_length=1)]
    exp: float
    nbf: float = 0


def _unbound() -> RefusalError:
    return refusal("producer.unauthenticated", "No connection is bound to the token's subject and audience.")


def _outside_claims(issuer: str, said: dict[str, Any]) -> TokenClaims:
    try:
        given = msgspec.convert({"aud": said.get("client_id")} | said, _OutsideClaims)  # Cognito sends no aud
    except (ValueError, OverflowError):
        what = "The token needs sub, exp, and aud or client_id, of the usual types."
        raise refusal("producer.unauthenticated", what) from None
    audiences = [given.aud] if isinstance(given.aud, str) else given.aud
    principals = tuple(Principal(issuer, audience, given.sub) for audience in audiences)
    return TokenClaims(given.sub, given.exp * 1000, 0, False, principals, (given.nbf - oidc.CLOCK_SKEW_SECONDS) * 1000)


def _is_current(claims: TokenClaims, at: int) -> bool:
    return claims.not_before <= at < claims.expires_at


def require_current(claims: TokenClaims, at: int) -> None:
    if not _is_current(claims, at):
        raise refusal("producer.unauthenticated", _EXPIRED)


class StandingError(RefusalError):
    """The caller is known, so the refusal can be put to its name."""

    def __init__(self, connection: Connection, rule_id: str, what: str, fix: str = "") -> None:
        super().__init__(refusal(rule_id, what, fix=fix).refused)
        self.connection = connection


def _ended(connection: Connection | None, what: str) -> RefusalError:
    """For a token with a good signature. A deleted workspace's name may be another's by now."""
    if connection is None or connection.orphaned:
        return refusal("producer.unauthenticated", what)
    return StandingError(connection, "producer.unauthenticated", what)


def require_standing(connection: Connection, at: int, *, unverified: bool = False) -> None:
    if halted := connection.halted(at):
        if connection.orphaned:
            what, fix = "The connection's workspace is deleted.", "Ask the bus's admin for a new connection."
            raise refusal("producer.not_registered", what, fix=fix)
        fix = _NEW_CONNECTION if connection.deleted_at is not None else "Ask an admin to resume the connection."
        raise StandingError(connection, "producer.not_registered", f"The connection is {halted}.", fix)
    if connection.principal and not unverified and (connection.verified_at is None or at < connection.verified_at):
        raise StandingError(connection, "principal.not_verified", "This outside identity has not proved itself.")
