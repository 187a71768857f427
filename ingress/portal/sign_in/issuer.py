"""The portal as a client of its OIDC issuer: authorization code with PKCE, refresh, revocation and logout.

Authlib makes the requests and checks the ID token's claims. `IssuerKeys` sends them, and checks the signature.
"""

import asyncio
import time
from typing import Any

import jwt
import msgspec
from authlib.common.urls import add_params_to_qs, add_params_to_uri
from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri, prepare_token_request
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core.claims import CodeIDToken, IDToken, RefreshIDToken
from joserfc.errors import JoseError

from ingress.portal.sign_in.shapes import Grant, IssuerDownError, IssuerRefusedError
from streams.bus.settings import is_safe_url
from streams.registry.identity.oidc import CLOCK_SKEW_SECONDS, IssuerKeys, cause_of
from streams.registry.identity.people import SignInSettings

_PATIENCE = 10
_FORM = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
_PASSING_ERRORS = ("server_error", "temporarily_unavailable")


class _OAuthError(msgspec.Struct):
    error: str
    error_description: str | None = None


class Issuer:
    """Methods raise IssuerDownError or IssuerRefusedError."""

    def __init__(self, settings: SignInSettings) -> None:
        assert settings.oidc_issuer
        assert settings.oidc_client_id
        self._settings, self._client_id = settings, settings.oidc_client_id
        self._keys = IssuerKeys(settings.oidc_issuer, lambda: None)

    async def authorization_url(self, state: str, nonce: str, verifier: str, *, ask_again: bool) -> str:
        """Asks the issuer first, so that nobody is sent to a dead page."""
        await self._discover(anew=True)
        # A fragment reaches no server, so the code stays out of a proxy's log.
        has_fragment = "fragment" in self._keys.discovery.get("response_modes_supported", ["fragment"])
        return prepare_grant_uri(
            self._endpoint("authorization_endpoint"),
            self._client_id,
            "code",
            self._settings.oidc_redirect_uri,
            self._settings.oidc_scope,
            state,
            nonce=nonce,
            code_challenge=create_s256_code_challenge(verifier),
            code_challenge_method="S256",
            response_mode="fragment" if has_fragment else None,
            prompt="login" if ask_again else None,
        )

    async def redeem(self, code: str, verifier: str) -> Grant:
        back = self._settings.oidc_redirect_uri
        return await self._grant(
            prepare_token_request("authorization_code", "", back, code=code, code_verifier=verifier)
        )

    async def refresh(self, refresh_token: str) -> Grant:
        return await self._grant(prepare_token_request("refresh_token", refresh_token=refresh_token))

    async def claims(self, grant: Grant, nonce: str, original: dict[str, Any] | None = None) -> dict[str, Any]:
        """Of its ID token, once that is checked. `original` has the claims of the sign-in that was refreshed."""
        try:
            unproven = jwt.decode_complete(grant.id_token or "", options={"verify_signature": False})
        except jwt.PyJWTError:
            raise IssuerRefusedError("it gave no signed ID token") from None
        key_id = unproven["header"].get("kid")
        await self._discover(anew=not self._keys.matching(key_id))
        if not self._keys.have_signed(grant.id_token or "", key_id):
            raise IssuerRefusedError("its ID token is not signed with one of its public keys")
        kind: type[IDToken] = RefreshIDToken if original else CodeIDToken
        expected = {"client_id": self._client_id, "nonce": None if original else nonce, "original": original}
        claims = kind(unproven["payload"], unproven["header"], {"iss": {"value": self._keys.issuer}}, expected)
        try:
            claims.validate(int(time.time()), CLOCK_SKEW_SECONDS)
        except JoseError as error:
            raise IssuerRefusedError(f"its ID token is not valid ({error})") from None
        return dict(claims)

    async def sign_out(self, refresh_token: str | None) -> str | None:
        """The page that ends the issuer's own session, if it has one. That gets no ID token, as it is a URL."""
        await self._discover()
        if refresh_token and "revocation_endpoint" in self._keys.discovery:
            form = add_params_to_qs("", {"token": refresh_token, "token_type_hint": "refresh_token"})
            await self._post("revocation_endpoint", form)
        if "end_session_endpoint" not in self._keys.discovery:
            return None
        back = [("client_id", self._client_id), ("post_logout_redirect_uri", self._settings.oidc_redirect_uri or "")]
        return add_params_to_uri(self._endpoint("end_session_endpoint"), back)

    async def _discover(self, *, anew: bool = False) -> None:
        """What was read earlier will do while the issuer does not answer, unless it is needed `anew`."""
        needed = anew or not self._keys.keys
        failure = await self._keys.check() if needed or self._keys.stale else None
        if failure and needed:
            raise IssuerDownError(failure)

    def _endpoint(self, name: str) -> str:
        url = self._keys.discovery.get(name)
        if not isinstance(url, str) or not is_safe_url(url):
            raise IssuerDownError(f"its discovery document has no {name} with https")
        return url

    async def _grant(self, form: str) -> Grant:
        await self._discover()
        try:
            return msgspec.json.decode(await self._post("token_endpoint", form), type=Grant)
        except ValueError:
            raise IssuerDownError("its token endpoint answered with something other than tokens") from None

    async def _post(self, endpoint: str, form: str) -> bytes:
        url, headers, form = self._client_auth().prepare("POST", self._endpoint(endpoint), dict(_FORM), form)
        try:
            async with asyncio.timeout(_PATIENCE):
                response, body = await self._keys.send("POST", url, headers=headers, content=form, timeout=None)
            error = msgspec.json.decode(body, type=_OAuthError) if response.status_code in (400, 401) else None
        except Exception as failure:  # whatever a stranger's server sends
            raise IssuerDownError(cause_of(failure)) from None
        if error and error.error not in _PASSING_ERRORS:
            raise IssuerRefusedError(": ".join(filter(None, (error.error, error.error_description)))[:300])
        if not response.is_success:
            raise IssuerDownError(f"its {endpoint} answered {response.status_code}")
        return body

    def _client_auth(self) -> ClientAuth:
        if (secret := self._settings.oidc_client_secret) is None:
            return ClientAuth(self._client_id, None, "none")
        basic = "client_secret_basic"
        takes_basic = basic in self._keys.discovery.get("token_endpoint_auth_methods_supported", [basic])
        return ClientAuth(self._client_id, secret.get_secret_value(), basic if takes_basic else "client_secret_post")
