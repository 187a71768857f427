"""The people of the newsroom's OIDC issuer: the settings, their names, and the roles that their groups give."""

import json
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import msgspec
from pydantic import Field, SecretStr, field_validator, model_validator
from pydantic_settings import NoDecode

from streams.bus.settings import BusSettings, is_safe_url
from streams.registry.model import WorkspaceName

EVERY_WORKSPACE = "*"
_LONGEST_NAME = 100
_NEEDED = ("oidc_issuer", "oidc_client_id", "oidc_redirect_uri", "oidc_groups")

PersonRole = Literal["auditor", "admin"]
Roles = dict[str, PersonRole]  # by workspace, or EVERY_WORKSPACE


class SignInSettings(BusSettings):
    oidc_issuer: str | None = Field(None, description="The URL of the issuer that [signs people in](sign-in.md).")
    oidc_client_id: str | None = Field(None, description="The portal's client at that issuer.")
    oidc_client_secret: SecretStr | None = Field(None, description="Its secret. Unset: it is a public client.")
    oidc_redirect_uri: str | None = Field(None, description="The portal's address, as browsers and the issuer know it.")
    oidc_groups: Annotated[dict[str, Roles] | None, NoDecode] = Field(
        None, description='Each group\'s role in each workspace, as JSON: `{"/desk": {"news": "admin"}}`.'
    )
    oidc_groups_claim: str = Field("groups", description="The ID token's claim that lists a person's groups.")
    oidc_scope: str = Field("openid profile email", description="The scopes to ask for, space-separated.")
    oidc_session_seconds: int = Field(14 * 3600, ge=60, description="The longest that a person stays signed in.")

    @field_validator("oidc_issuer", "oidc_redirect_uri")
    @classmethod
    def _is_plain_url(cls, url: str | None) -> str | None:
        if url is not None and (not is_safe_url(url) or set(url) & set("?# ") or "@" in urlsplit(url).netloc):
            raise ValueError("it must be https, or http on loopback, with no password, query or fragment")
        return url

    @field_validator("oidc_redirect_uri")
    @classmethod
    def _is_the_portal(cls, url: str | None) -> str | None:
        if url is not None and not url.endswith("/"):
            raise ValueError("it must be the portal's own address, and end in a slash, as https://som.example.org/")
        return url

    @field_validator("oidc_client_secret", mode="before")
    @classmethod
    def _strip(cls, secret: Any) -> Any:
        return secret.strip() if isinstance(secret, str) else secret

    @field_validator("oidc_scope")
    @classmethod
    def _asks_for_an_id_token(cls, scope: str) -> str:
        if "openid" not in scope.split():
            raise ValueError("it must hold openid, and be separated by spaces")
        return scope

    @field_validator("oidc_groups", mode="before")
    @classmethod
    def _read_groups(cls, given: Any) -> Any:
        try:
            groups = json.loads(given, object_pairs_hook=_each_once) if isinstance(given, str) else given
            for roles in (msgspec.convert(groups, dict[str, Roles] | None) or {}).values():
                msgspec.convert([name for name in roles if name != EVERY_WORKSPACE], list[WorkspaceName])
        except ValueError as error:
            form = '{"GROUP": {"WORKSPACE or *": "admin or auditor"}}'
            raise ValueError(f"it must be JSON of the form {form} ({error})") from None
        return groups

    @model_validator(mode="after")
    def _sign_in_is_complete(self) -> Self:
        missing = [f"SOMGATE_{name.upper()}" for name in _NEEDED if not getattr(self, name)]
        if missing and any(getattr(self, name) for name in (*_NEEDED, "oidc_client_secret")):
            raise ValueError(f"signing people in also needs {', '.join(missing)}")
        return self


def _each_once(members: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in members]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{repeated[0]!r} is given twice")
    return dict(members)


def name_of(claims: Mapping[str, Any]) -> str:
    """As on record. People may choose their names, so it ends in the subject. No client id has a colon."""
    login = _printable(claims.get("preferred_username")) or _printable(claims.get("email"))
    names = dict.fromkeys(filter(None, (_printable(claims.get("name")), login)))
    subject = _printable(claims["sub"], 255)
    return f"{', '.join(names) or subject} (oidc:{subject})"


def _printable(value: Any, longest: int = _LONGEST_NAME) -> str:
    return "".join(filter(str.isprintable, value))[:longest].strip() if isinstance(value, str) else ""


def groups_in(claims: Mapping[str, Any], claim: str) -> list[str] | None:
    """None if the claim is absent. Dots lead into objects, unless a claim has that whole name."""
    found: Any = claims
    for step in [claim] if claim in claims else claim.split("."):
        found = found.get(step) if isinstance(found, Mapping) else None
    if isinstance(found, str):  # some issuers send a lone group so
        return [found]
    return [each for each in found if isinstance(each, str)] if isinstance(found, list) else None


def roles_of(groups: Iterable[str], by_group: Mapping[str, Roles]) -> Roles:
    """In each workspace, the highest that any of the groups gives."""
    roles: Roles = {}
    for group in groups:
        for workspace, role in by_group.get(group, {}).items():
            if roles.get(workspace) != "admin":
                roles[workspace] = role
    return dict(sorted(roles.items()))


def role_in(roles: Roles, workspace: str) -> PersonRole | None:
    held = roles.get(workspace), roles.get(EVERY_WORKSPACE)
    return "admin" if "admin" in held else held[0] or held[1]
