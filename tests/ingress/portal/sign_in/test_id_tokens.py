"""What Keycloak cannot be made to do: give a faulty ID token."""

import asyncio
import time

import jwt
import pytest

from ingress.portal.sign_in.issuer import Issuer
from ingress.portal.sign_in.shapes import Grant, IssuerDownError, IssuerRefusedError
from streams.registry.identity.people import SignInSettings
from tests.streams.registry import issuer as loopback


@pytest.fixture(scope="module")
def server():
    with loopback.Issuer() as started:
        yield started


def client_of(server):
    return Issuer(SignInSettings.model_construct(oidc_issuer=server.url, oidc_client_id=loopback.AUDIENCE))


def checked(server, token, original=None):
    return asyncio.run(client_of(server).claims(Grant("access", token), "once", original))


def id_token(server, subject="editor", **changes):
    return server.token(subject, **{"iat": int(time.time()), "nonce": "once"} | changes)


@pytest.mark.parametrize(
    ("claim", "value"),
    [("nonce", "other"), ("nonce", None), ("aud", "other"), ("azp", "other"), ("iss", "https://other"), ("exp", 1)],
)
def test_a_wrong_claim_is_refused_by_name(server, claim, value):
    with pytest.raises(IssuerRefusedError, match=claim):
        checked(server, id_token(server, **{claim: value}))


def test_a_token_needs_the_issuers_own_signature(server):
    claims = checked(server, id_token(server))
    with loopback.Issuer() as other:
        by_another_key = other.token("editor", **claims)
    for token in None, "text", jwt.encode(claims, None, "none"), jwt.encode(claims, "k" * 32), by_another_key:
        with pytest.raises(IssuerRefusedError, match="signed"):
            checked(server, token)


def test_a_refresh_cannot_change_the_person(server):
    original = checked(server, id_token(server))
    assert checked(server, id_token(server, nonce=None), original)["sub"] == "editor"
    with pytest.raises(IssuerRefusedError, match="sub"):
        checked(server, id_token(server, "viewer"), original)


def test_no_browser_is_sent_to_an_unsafe_address(server, monkeypatch):
    monkeypatch.setitem(server.discovery, "authorization_endpoint", "javascript:alert(1)")
    with pytest.raises(IssuerDownError, match="authorization_endpoint"):
        asyncio.run(client_of(server).authorization_url("state", "nonce", "verifier", ask_again=False))
