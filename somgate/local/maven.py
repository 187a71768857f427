"""Fetches jars from a Maven repository. A file enters the cache only when it is whole."""

import hashlib
import io
import os
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import requests
from jgo.constants import MAVEN_CENTRAL_URL
from jgo.maven import Artifact, MavenContext, PythonResolver
from requests.auth import HTTPBasicAuth

from somgate.local.download_cache import write_whole
from somgate.processes import StartError

MIRROR_VARIABLE = "SOMGATE_MAVEN_MIRROR"
_TIMEOUT_SECONDS = 30
_OTHER_WAYS = f"name a Maven mirror in {MIRROR_VARIABLE}, or name a running cluster with --kafka"


def fetch_jars(coordinates: Iterable[str], folder: Path, on_download: Callable[[str], None]) -> list[Path]:
    """With all that they need to run. One process at a time may use `folder`. Raises StartError."""
    with requests.Session() as session:
        resolver = _Resolver(session, on_download)
        context = MavenContext(resolver, repo_cache=folder, local_repos=[], remote_repos={})
        asked, implied = resolver.resolve([context.create_dependency(each) for each in coordinates])
        artifacts = [each.artifact for each in (*asked, *implied) if each.scope in (None, "compile", "runtime")]
        return [jar if zipfile.is_zipfile(jar := each.resolve()) else resolver.download(each) for each in artifacts]


class _Resolver(PythonResolver):
    """jgo's own download writes in place, only warns of a wrong checksum, and calls a 401 "not found".

    It also skips a dependency whose download raises OSError, so every failure here is a StartError.
    """

    def __init__(self, session: requests.Session, on_download: Callable[[str], None]) -> None:
        super().__init__()
        self._session, self._on_download = session, on_download
        scheme, _, rest = (os.environ.get(MIRROR_VARIABLE, "").strip() or MAVEN_CENTRAL_URL).partition("://")
        login, _, place = rest.rpartition("@")
        if scheme.lower() not in ("http", "https") or not place:
            raise StartError(f"{MIRROR_VARIABLE} must be a URL that starts with https:// or http://.")
        self._url = f"{scheme}://{place.rstrip('/')}"  # without the login, so that no message shows it
        if login:
            user, _, password = login.partition(":")
            session.auth = HTTPBasicAuth(unquote(user).encode(), unquote(password).encode())

    def download(self, artifact: Artifact) -> Path:
        self._on_download(artifact.filename)
        url = f"{self._url}/{artifact.component.path_prefix.as_posix()}/{artifact.filename}"
        response = self._get(url)
        if response.status_code != 200:
            raise StartError(f"{url} answered {response.status_code}. {_advice(response.status_code)}")
        if not _is_whole(artifact.filename, response.content):
            raise StartError(
                f"{url} gave something other than that file, such as a sign-in page or a part of it. "
                f"Check the proxy, {_OTHER_WAYS}."
            )
        checksum = self._get(f"{url}.sha1")  # not every mirror has them
        if checksum.ok and hashlib.sha1(response.content).hexdigest() not in checksum.text.lower():
            raise StartError(f"{url} does not match its checksum. Run this again, {_OTHER_WAYS}.")
        assert artifact.cached_path
        write_whole(artifact.cached_path, response.content)
        return artifact.cached_path

    def _get(self, url: str) -> requests.Response:
        try:
            return self._session.get(url, timeout=_TIMEOUT_SECONDS)
        except requests.exceptions.SSLError as error:
            advice = "If your company has its own certificate authority, name its PEM file in REQUESTS_CA_BUNDLE."
            raise StartError(f"{url} could not be fetched ({error}). {advice}") from error
        except (OSError, ValueError) as error:
            raise StartError(f"{url} could not be fetched ({error}). Check the network, {_OTHER_WAYS}.") from error


def _advice(status: int) -> str:
    if status in (401, 403):
        return f"It needs a login that it accepts: set {MIRROR_VARIABLE} to https://USER:PASSWORD@HOST/PATH."
    if status == 404:
        return f"Set {MIRROR_VARIABLE} to the root of a repository that mirrors Maven Central."
    return f"Run this again later, {_OTHER_WAYS}."


def _is_whole(name: str, content: bytes) -> bool:
    if name.endswith(".jar"):
        return zipfile.is_zipfile(io.BytesIO(content))
    try:
        return ElementTree.fromstring(content).tag.endswith("project")
    except ElementTree.ParseError:
        return False
