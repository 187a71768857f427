"""A person's session, from start to end. The browser's tab holds all of it, encrypted, so any ingress can go on.

The page calls the API with a short-lived token of the bus's own. Each renewal asks the issuer about the person again.
"""

import secrets
from base64 import urlsafe_b64encode
from typing import Any, TypeVar

import msgspec
from blake3 import blake3
from cryptography.fernet import Fernet, InvalidToken, MultiFernet

from ingress.portal.sign_in.shapes import (
    IssuerDownError,
    IssuerRefusedError,
    SignedIn,
    SignedOut,
    SignInAttempt,
    SignInFinish,
)
from streams.bus.clock import now_ms
from streams.bus.logs import fields, log, warn_seldom
from streams.gateway.verdict import RefusalError, quote, quote_some, refusal
from streams.registry.identity import people
from streams.registry.identity.tokens import Tokens

TOKEN_SECONDS = 300  # how long a person keeps a role that the issuer has taken away
_RENEW_SECONDS = 240
_RETRY_SECONDS = 30  # while the issuer is down
_ATTEMPT_MS = 1_800_000
_SAME_ON_REFRESH = ("iss", "sub", "aud", "nonce")
_AGAIN = "Sign in again."


class _Attempt(msgspec.Struct, tag=True):
    ends_at: int
    state: str
    nonce: str
    verifier: str


class _Session(msgspec.Struct, tag=True):
    ends_at: int
    who: str
    groups: list[str]  # only those that give a role
    original: dict[str, Any]  # claims of the first ID token
    refresh_token: str | None


S = TypeVar("S", _Attempt, _Session)


class Sessions:
    """Methods raise RefusalError."""

    def __init__(self, settings: people.SignInSettings) -> None:
        from ingress.portal.sign_in.issuer import Issuer  # Authlib is slow to import, and not every bus needs it

        self._settings, self._by_group = settings, settings.oidc_groups or {}
        self._issuer, self._tokens = Issuer(settings), Tokens(settings)
        place = msgspec.json.encode([settings.environment, settings.oidc_issuer, settings.oidc_client_id])
        keys = (blake3(key + b"\0" + place, derive_key_context="somgate sign-in 1").digest() for key in settings.keys)
        self._cipher = MultiFernet([Fernet(urlsafe_b64encode(key)) for key in keys])

    async def start(self, ask_again: bool) -> SignInAttempt:
        state, nonce, verifier = (secrets.token_urlsafe(32) for _ in range(3))
        try:
            url = await self._issuer.authorization_url(state, nonce, verifier, ask_again=ask_again)
        except IssuerDownError as error:
            raise self._down(error) from None
        return SignInAttempt(url, self._seal(_Attempt(now_ms() + _ATTEMPT_MS, state, nonce, verifier)))

    async def finish(self, given: SignInFinish) -> SignedIn:
        attempt = self._open(given.attempt, _Attempt)
        if attempt.state != given.state:
            raise _signed_out("The issuer's answer is not for the sign-in that this tab began.")
        if now_ms() >= attempt.ends_at:
            raise _signed_out("Signing in took too long.")
        try:
            grant = await self._issuer.redeem(given.code, attempt.verifier)
            claims = await self._issuer.claims(grant, attempt.nonce)
        except IssuerDownError as error:
            raise self._down(error) from None
        except IssuerRefusedError as error:
            warn_seldom("The issuer did not sign a person in", cause=str(error))
            fix = "Try again. If it fails again, show this to the bus's admin."
            raise _signed_out(f"The issuer did not sign you in: {error}.", fix) from None
        ends_at = now_ms() + self._settings.oidc_session_seconds * 1000
        original = {name: claims[name] for name in _SAME_ON_REFRESH}
        who, groups = people.name_of(claims), self._groups(claims, "admin.required")
        if not grant.refresh_token:
            advice = "Add offline_access to SOMGATE_OIDC_SCOPE, or allow the client refresh tokens."
            warn_seldom("The issuer gave no refresh token, so roles last for the whole session", advice=advice)
        signed_in = self._signed_in(_Session(ends_at, who, groups, original, grant.refresh_token))
        log.info("A person signed in", extra=fields(who=who, roles=signed_in.roles))
        return signed_in

    async def renew(self, renewal: str) -> SignedIn:
        session = self._open(renewal, _Session)
        if now_ms() + 1000 > session.ends_at:  # a token's times are whole seconds
            raise _signed_out("It has lasted as long as a session may.")
        try:
            await self._refresh(session)
        except IssuerDownError as error:  # the wall must go on, but nobody can vouch for an admin
            warn_seldom("The issuer is down, so people who are signed in can only read", cause=str(error))
            return self._signed_in(session, issuer_down=True)
        except IssuerRefusedError as error:
            log.info("The issuer ended a person's session", extra=fields(who=session.who, cause=str(error)))
            raise _signed_out(f"The issuer has ended it ({error}).") from None
        return self._signed_in(session)

    async def end(self, renewal: str) -> SignedOut:
        session = self._open(renewal, _Session)
        log.info("A person signed out", extra=fields(who=session.who))
        try:
            return SignedOut(await self._issuer.sign_out(session.refresh_token))
        except IssuerDownError as error:
            raise self._down(error) from None
        except IssuerRefusedError as error:
            raise _signed_out(f"The issuer did not end the session: {error}.", "Sign out there.") from None

    async def _refresh(self, session: _Session) -> None:
        """An issuer need give neither a refresh token nor, for one, a new ID token."""
        if session.refresh_token:
            grant = await self._issuer.refresh(session.refresh_token)
            session.refresh_token = grant.refresh_token or session.refresh_token
            if grant.id_token:
                claims = await self._issuer.claims(grant, session.original["nonce"], session.original)
                session.groups = self._groups(claims, "producer.unauthenticated")

    def _groups(self, claims: dict[str, Any], rule_id: str) -> list[str]:
        """Those that give a role. Without any, the refusal says what an admin needs to know."""
        claim, who = self._settings.oidc_groups_claim, people.name_of(claims)
        groups = people.groups_in(claims, claim)
        if known := [group for group in groups or () if self._by_group.get(group)]:
            return known
        if groups:
            why = f"None of your groups has a role here. They are {quote_some(groups)}."
        elif claim in (claims.get("_claim_names") or ()):
            why = "You are in more groups than the issuer will list."
        else:
            why = f"The issuer lists no group for you in the claim {quote(claim)}."
        log.info("A person has no role", extra=fields(who=who, claim=claim, groups=groups and groups[:50]))
        raise refusal(rule_id, f"The issuer knows you as {who}. {why}", fix="Ask the bus's admin for access.")

    def _signed_in(self, session: _Session, *, issuer_down: bool = False) -> SignedIn:
        now, roles = now_ms(), people.roles_of(session.groups, self._by_group)
        if not roles:
            raise _signed_out("Your groups no longer have a role here.", "Ask the bus's admin for access.")
        if issuer_down:
            roles = dict.fromkeys(roles, "auditor")
        lifetime = min(TOKEN_SECONDS, (session.ends_at - now) // 1000)
        token = self._tokens.issue_person(session.who, roles, now, lifetime)
        renew_in = min(_RETRY_SECONDS if issuer_down else _RENEW_SECONDS, lifetime)
        return SignedIn(token, self._seal(session), renew_in, roles, issuer_down)

    def _down(self, error: IssuerDownError) -> RefusalError:
        warn_seldom("The issuer cannot sign people in", issuer=self._settings.oidc_issuer, cause=str(error))
        what = f"The bus cannot use the issuer {self._settings.oidc_issuer} just now ({error})."
        return refusal("registry.unavailable", what, fix="Try again, or sign in with a connection or a token.")

    def _seal(self, value: _Attempt | _Session) -> str:
        return self._cipher.encrypt(msgspec.msgpack.encode(value)).decode()

    def _open(self, sealed: str, shape: type[S]) -> S:
        try:
            return msgspec.msgpack.decode(self._cipher.decrypt(sealed), type=shape)
        except (InvalidToken, ValueError):
            raise _signed_out("This sign-in is not of this bus, or is from before its key changed.") from None


def _signed_out(what: str, fix: str = _AGAIN) -> RefusalError:
    return refusal("producer.unauthenticated", what, fix=fix)
