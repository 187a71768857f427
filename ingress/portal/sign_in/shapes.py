"""What passes between the page, the ingress and the issuer."""

from typing import Annotated

from msgspec import Meta, Struct

from streams.registry.identity.people import Roles


class IssuerDownError(Exception):
    """It gave no usable answer. The message holds no token."""


class IssuerRefusedError(Exception):
    """It said no, or its ID token is not valid. The message holds no token."""


class Grant(Struct):
    """The token endpoint's answer. The access token is required so that no other JSON passes for it."""

    access_token: str
    id_token: str | None = None
    refresh_token: str | None = None


class SignInStart(Struct, forbid_unknown_fields=True):
    """With `ask_again`, the issuer asks who it is even if the browser is signed in there."""

    ask_again: bool = False


class SignInAttempt(Struct):
    """The browser keeps `attempt`, and goes to `url`."""

    url: str
    attempt: str


class SignInFinish(Struct, forbid_unknown_fields=True):
    """`code` and `state` are as the issuer sent them to the redirect URI."""

    attempt: str
    code: Annotated[str, Meta(min_length=1)]
    state: str


class SignedIn(Struct):
    """`renewal` gets the next token, in `renew_in` seconds. If the issuer is down, the person is only an auditor."""

    access_token: str
    renewal: str
    renew_in: int
    roles: Roles
    issuer_down: bool


class SignInRenewal(Struct, forbid_unknown_fields=True):
    renewal: str


class SignedOut(Struct):
    """`url` is the page that ends the issuer's own session, if it has one."""

    url: str | None
