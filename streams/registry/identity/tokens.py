"""Issues and reads somgate's own bearer tokens."""

from hashlib import sha256
from typing import Any

import jwt
import msgspec

from streams.bus.settings import BusSettings
from streams.gateway.verdict import RefusalError, refusal
from streams.registry.identity.people import Roles
from streams.registry.model import Connection, Principal

LIFETIME_SECONDS = 3600
SCOPE = "sombus/publish"
ISSUER = "somgate"
# Times are checked against the broker's append time, which PyJWT cannot be given.
NO_TIME_CHECKS: Any = {"verify_exp": False, "verify_iat": False, "verify_nbf": False, "require": ["exp", "sub"]}


class TokenClaims(msgspec.Struct, frozen=True, gc=False):
    """What a token with a good signature says."""

    subject: str
    expires_at: float
    generation: int = 0
    bus_admin: bool = False
    principals: tuple[Principal, ...] = ()  # of an outside token: one for each audience
    not_before: float = 0
    roles: Roles | None = None  # of a person


def bad_signature() -> RefusalError:
    error = refusal("producer.unauthenticated", "The token's signature is not valid here.")
    error.refused.error = "INVALID_SIGNATURE"
    return error


class Tokens:
    def __init__(self, settings: BusSettings) -> None:
        self._keys = [sha256(b"somgate token 1\0" + key).digest() for key in settings.keys]
        self._environment = settings.environment

    def issue(
        self, connection: Connection, now: int, lifetime: int = LIFETIME_SECONDS, generation: int | None = None
    ) -> str:
        """`generation` is that of the secret, if it may not be the newest."""
        generation = len(connection.rotations) if generation is None else generation
        about = {"tenant": connection.workspace, "role": connection.role, "gen": generation}
        return self._sign({"sub": connection.client_id, "scope": SCOPE, **about}, now, lifetime)

    def issue_admin(self, who: str, now: int, lifetime: int) -> str:
        """Has the powers of the bus's admin token, but expires."""
        return self._sign({"sub": who, "role": "bus-admin"}, now, lifetime)

    def issue_person(self, who: str, roles: Roles, now: int, lifetime: int) -> str:
        return self._sign({"sub": who, "roles": roles}, now, lifetime)

    def _sign(self, claims: dict[str, Any], now: int, lifetime: int) -> str:
        common = {"iss": ISSUER, "aud": self._environment, "iat": now // 1000, "exp": now // 1000 + lifetime}
        return jwt.encode(claims | common, self._keys[0], "HS256")

    def read(self, token: str) -> TokenClaims:
        """Checks the signature and the environment, but no time. Raises RefusalError."""
        for key in self._keys:
            try:
                said = jwt.decode(token, key, ["HS256"], NO_TIME_CHECKS, audience=self._environment, issuer=ISSUER)
            except jwt.InvalidSignatureError:
                continue
            except jwt.InvalidAudienceError:
                raise refusal("producer.unauthenticated", "The token is of another environment.") from None
            except Exception:  # PyJWT lets other errors than its own out
                raise refusal("producer.unauthenticated", "The token is not one that this bus issues.") from None
            bus_admin = said.get("role") == "bus-admin"
            return TokenClaims(said["sub"], said["exp"] * 1000, said.get("gen", 0), bus_admin, roles=said.get("roles"))
        raise bad_signature()
