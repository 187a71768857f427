import pytest
from pydantic import ValidationError

from streams.registry.identity.people import SignInSettings, groups_in, name_of, role_in, roles_of

WHOLE = {
    "kafka": "127.0.0.1:9092",
    "signing_key": "k" * 32,
    "oidc_issuer": "https://id.example.org/realms/news",
    "oidc_client_id": "somgate",
    "oidc_redirect_uri": "https://som.example.org/",
    "oidc_groups": '{"CN=Desk,OU=News": {"news": "admin", "*": "auditor"}}',
}


def settings(monkeypatch, **changes):
    for name, value in (WHOLE | changes).items():
        monkeypatch.setenv(f"SOMGATE_{name.upper()}", value)
    return SignInSettings()


def test_a_groups_name_may_hold_anything(monkeypatch):
    assert settings(monkeypatch).oidc_groups == {"CN=Desk,OU=News": {"news": "admin", "*": "auditor"}}


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"oidc_groups": "", "oidc_client_id": ""}, "needs SOMGATE_OIDC_CLIENT_ID, SOMGATE_OIDC_GROUPS"),
        ({"oidc_groups": "desk=admin"}, "must be JSON of the form"),
        ({"oidc_groups": '{"desk": {"news": "producer"}}'}, "'producer'"),
        ({"oidc_groups": '{"desk": {"news-*": "admin"}}'}, "WORKSPACE or"),
        ({"oidc_groups": '{"desk": {"news": "admin"}, "desk": {"sport": "admin"}}'}, "'desk' is given twice"),
        ({"oidc_issuer": "http://id.example.org"}, "must be https"),
        ({"oidc_redirect_uri": "https://som.example.org/#/wall"}, "fragment"),
        ({"oidc_redirect_uri": "https://som.example.org/callback"}, "the portal's own address"),
        ({"oidc_scope": "openid,profile"}, "must hold openid"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_cause(monkeypatch, changes, said):
    with pytest.raises(ValidationError, match=said):
        settings(monkeypatch, **changes)


@pytest.mark.parametrize(
    ("claims", "claim", "groups"),
    [
        ({"groups": ["/news/desk", 7]}, "groups", ["/news/desk"]),
        ({"roles": "Desk"}, "roles", ["Desk"]),
        ({"realm_access": {"roles": ["desk"]}}, "realm_access.roles", ["desk"]),
        ({"https://example.org/groups": ["desk"]}, "https://example.org/groups", ["desk"]),
        ({"realm_access": ["roles"]}, "realm_access.roles", None),
    ],
)
def test_groups_are_found_where_issuers_put_them(claims, claim, groups):
    assert groups_in(claims, claim) == groups


@pytest.mark.parametrize("groups", [["desk", "all", "/desk/sub"], ["/desk/sub", "all", "desk"]])
def test_the_highest_role_holds_in_each_workspace(groups):
    roles = roles_of(groups, {"desk": {"news": "admin"}, "all": {"news": "auditor", "*": "auditor"}, "/desk": {}})
    assert [role_in(roles, each) for each in ("news", "sport")] == ["admin", "auditor"]
    assert role_in({"news": "auditor", "*": "admin"}, "news") == "admin"
    assert role_in({"news": "admin"}, "sport") is None


def test_a_name_is_one_short_line_that_ends_in_the_subject():
    assert name_of({"sub": "7"}) == "7 (oidc:7)"
    assert (
        name_of({"sub": "7", "name": "Desk\n\u202e\ud800", "email": "d@example.org"}) == "Desk, d@example.org (oidc:7)"
    )
    assert name_of({"sub": "7", "name": "n" * 999, "preferred_username": 1}) == f"{'n' * 100} (oidc:7)"
