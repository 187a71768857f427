"""A real Keycloak on loopback, with a small newsroom in it.

To try it by hand: `python -m tests.ingress.portal.sign_in.keycloak http://127.0.0.1:8080/`, with the portal's address.
"""

import hashlib
import json
import secrets
import shlex
import sys
import tarfile
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import requests

from somgate import processes
from somgate.local import maven
from somgate.local.download_cache import cache_folder, keep, sole_writer
from somgate.local.kafka_distribution import java
from tests.harness import until

VERSION = "26.7.3"
SHA256 = "77657f30b7e90d70f727712ce1c967f430fd6a5e9f458d32d8c6df0635345f47"
REALM, CLIENT_ID, PASSWORD = "newsroom", "somgate", "only-for-tests"
PEOPLE = {
    "editor": ["/news/editors", "/sport/viewers"],
    "viewer": ["/news/viewers"],
    "engineer": ["/engineering"],
    "visitor": ["/canteen"],
    "mover": ["/news/editors", "/news/viewers"],
}
_JVM = [
    *("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xms384m", "-Xmx768m", "-XX:MetaspaceSize=256m"),
    *("-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"),
    *(f"--add-opens=java.base/java.{each}=ALL-UNNAMED" for each in ("util", "util.concurrent", "security", "lang")),
    "-Djava.util.logging.manager=org.jboss.logmanager.LogManager",
    "-Djava.util.concurrent.ForkJoinPool.common.threadFactory=io.quarkus.bootstrap.forkjoin.QuarkusForkJoinWorkerThreadFactory",
    "-Dkc.config.built=true",  # as it is shipped: building it again would double the cost of the start
]


def groups_for(news, sport):
    """SOMGATE_OIDC_GROUPS, for these two workspaces."""
    roles = {"/news/editors": {news: "admin"}, "/news/viewers": {news: "auditor"}, "/sport/viewers": {sport: "auditor"}}
    return json.dumps(roles | {"/engineering": {"*": "admin"}})


def _archive():
    name = f"keycloak-quarkus-dist-{VERSION}.tar.gz"
    path = cache_folder() / name
    if not path.exists():
        url, login = maven._repository()
        with maven._client(login) as http:
            content = http.get(f"{url}/org/keycloak/keycloak-quarkus-dist/{VERSION}/{name}").raise_for_status().content
        assert hashlib.sha256(content).hexdigest() == SHA256, f"{name} is not the file that it should be"
        with sole_writer():
            keep(path, content)
    return path


def _realm(redirect_uri, secret):
    """The client is as docs/sign-in.md has it."""
    claim = {"claim.name": "groups", "full.path": "true", "id.token.claim": "true"}
    mapper = {"name": "groups", "protocol": "openid-connect", "protocolMapper": "oidc-group-membership-mapper"}
    client = {
        "clientId": CLIENT_ID,
        "secret": secret,
        "redirectUris": [redirect_uri],
        "attributes": {"pkce.code.challenge.method": "S256", "post.logout.redirect.uris": redirect_uri},
        "protocolMappers": [mapper | {"config": claim}],
    }
    users = [
        {"username": name, "firstName": "Test", "lastName": name.title(), "email": f"{name}@example.org"}
        | {
            "id": f"id-{name}",
            "enabled": True,
            "groups": groups,
            "credentials": [{"type": "password", "value": PASSWORD}],
        }
        for name, groups in PEOPLE.items()
    ]
    manager = {"username": "manager", "enabled": True, "serviceAccountClientId": "manager"}
    teams = {"news": ["editors", "viewers"], "sport": ["viewers"], "engineering": [], "canteen": []}
    return {
        "realm": REALM,
        "enabled": True,
        "passwordPolicy": "hashAlgorithm(pbkdf2-sha256) and hashIterations(1)",
        "groups": [{"name": name, "subGroups": [{"name": each} for each in parts]} for name, parts in teams.items()],
        "users": [*users, manager | {"clientRoles": {"realm-management": ["manage-users", "manage-realm"]}}],
        "clients": [client, {"clientId": "manager", "secret": secret, "serviceAccountsEnabled": True}],
    }


class Keycloak:
    def __init__(self, folder, redirect_uri):
        self._secret, port = f"{secrets.token_hex(16)}+/:%", processes.free_port()  # some must be escaped
        self.url, self.log = f"http://127.0.0.1:{port}", folder / "keycloak.log"
        self.issuer = f"{self.url}/realms/{REALM}"
        self.settings = {
            "oidc_issuer": self.issuer,
            "oidc_client_id": CLIENT_ID,
            "oidc_client_secret": self._secret,
            "oidc_redirect_uri": redirect_uri,
        }
        with tarfile.open(_archive()) as archive:
            archive.extraction_filter = lambda member, _: member  # its hash was checked
            archive.extractall(folder)
        home = folder / f"keycloak-{VERSION}"
        (home / "data/import").mkdir(parents=True)
        (home / f"data/import/{REALM}-realm.json").write_text(json.dumps(_realm(redirect_uri, self._secret)))
        # Not by kc.sh, whose Java would outlive a test process that is killed.
        command = [java(), *_JVM, f"-Dkc.home.dir={home}", "-jar", str(home / "lib/quarkus-run.jar"), "start"]
        command += ["--import-realm", "--cache=local", "--http-enabled=true", f"--hostname={self.url}"]
        self.process = processes.spawn([*command, "--http-host=127.0.0.1", f"--http-port={port}"], self.log)

    def _answers(self):
        assert self.process.poll() is None, processes.last_lines(self.log)
        with suppress(requests.RequestException):
            return requests.get(f"{self.issuer}/protocol/openid-connect/certs", timeout=60).ok

    def wait(self):
        until(self._answers, "Keycloak to start", 500, pause=0.5)
        requests.get(f"{self.issuer}/.well-known/openid-configuration", timeout=60).raise_for_status()
        return self

    def manage(self, method, path, **options):
        """Calls the realm's admin API."""
        form = {"grant_type": "client_credentials", "client_id": "manager", "client_secret": self._secret}
        token = requests.post(f"{self.issuer}/protocol/openid-connect/token", form, timeout=60).json()["access_token"]
        url, headers = f"{self.url}/admin/realms/{REALM}/{path}".rstrip("/"), {"Authorization": f"Bearer {token}"}
        answer = requests.request(method, url, headers=headers, timeout=60, **options)
        answer.raise_for_status()
        return answer


@contextmanager
def keycloak_for(redirect_uri):
    with TemporaryDirectory(prefix="somgate-keycloak-") as folder:
        keycloak = Keycloak(Path(folder), redirect_uri)
        try:
            yield keycloak.wait()
        finally:
            keycloak.process.kill()
            keycloak.process.wait()


if __name__ == "__main__":
    print("Starting Keycloak. The first time, this fetches 176 MB.", file=sys.stderr)
    with (
        suppress(KeyboardInterrupt),
        keycloak_for(sys.argv[1] if sys.argv[1:] else "http://127.0.0.1:8080/") as started,
    ):
        for name, value in (started.settings | {"oidc_groups": groups_for("demo", "sport")}).items():
            print(f"export SOMGATE_{name.upper()}={shlex.quote(value)}")
        for name, groups in PEOPLE.items():
            print(f"# {name} is in {' and '.join(groups)}.")
        print(f"# Each has the password {PASSWORD}. Ctrl-C stops Keycloak.", flush=True)
        started.process.wait()
