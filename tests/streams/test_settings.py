import os
import re

import pytest
from pydantic import ValidationError

from ingress.settings import IngressSettings
from tests.streams.settings_page import PAGE, page

KEY = "k" * 32


@pytest.fixture
def read(monkeypatch):
    for name in [name for name in os.environ if name.startswith("SOMGATE_")]:
        monkeypatch.delenv(name)

    def from_environment(**values):
        for name, value in ({"kafka": "unused:1", "signing_key": KEY, "admin_token": KEY} | values).items():
            monkeypatch.setenv(f"SOMGATE_{name.upper()}", value)
        return IngressSettings()

    return from_environment


def test_the_settings_page_is_current():
    assert PAGE.read_text() == page(), "run: python -m tests.streams.settings_page"


@pytest.mark.parametrize("name", ["operations.md", "security.md"])
def test_the_manual_names_only_settings_that_exist(name):
    named, known = (set(re.findall(r"SOMGATE_\w+", text)) for text in (PAGE.with_name(name).read_text(), page()))
    assert named
    assert named <= known


def test_lists_are_split_at_commas_and_secrets_lose_their_line_end(read):
    settings = read(signing_key=f"{KEY}\n", extra_signing_keys=f"{'a' * 32}, {'b' * 32},", deny="192.0.2.1, ::1/128")
    assert settings.keys == [KEY.encode(), b"a" * 32, b"b" * 32]
    assert list(map(str, settings.deny)) == ["192.0.2.1/32", "::1/128"]


def test_an_empty_variable_is_unset(read):
    assert read(kafka_sasl_mechanism="", port="").kafka_protocol == "PLAINTEXT"


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"signing_key": "hush"}, "at least 32"),
        ({"admin_token": "hush".ljust(40)}, "at least 32"),
        ({"extra_signing_keys": f"{KEY},hush"}, "at least 32"),
        ({"signing_key": f"hush,{KEY}"}, "comma"),
        ({"kafka_password": "hush"}, "go together"),
        ({"kafka_ca_file": __file__}, "SOMGATE_KAFKA_TLS"),
        ({"kafka_tls": "true", "kafka_ca_file": __file__}, "PEM"),
        ({"kafka_tls": "true", "kafka_ca_file": "missing.pem"}, "point to a file"),
        ({"kafka_tls": "true", "kafka_cert_file": __file__}, "go together"),
        ({"allow": "office"}, "network"),
    ],
)
def test_a_wrong_setting_is_explained_without_showing_a_secret(read, values, said):
    with pytest.raises(ValidationError, match=said) as raised:
        read(**values)
    assert "hush" not in str(raised.value)
