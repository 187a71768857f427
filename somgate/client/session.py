"""One connection's dealings with a bus: its token, and the rules for sending a request again."""

import base64
import json
import logging
import os
import random
import ssl
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Generic, Literal, Self, TypeVar
from urllib.parse import quote, urlencode
from uuid import uuid4

import httpx

from somgate.client import exact_json
from somgate.client.answers import Json, Verdict
from somgate.client.bus_rules import timestamp
from somgate.client.errors import ClientError, InDoubtError, RefusedError, UnavailableError, is_untrusted
from somgate.client.shaping import shaped
from somgate.client.steps import Call, HttpRequest, Process, Sleep, Steps

T = TypeVar("T")
Query = Mapping[str, object]

log = logging.getLogger("somgate.client")
_FORM = {"Content-Type": "application/x-www-form-urlencoded"}
_PAGE = 500
_LONGEST_BACKOFF = 5
_UNSENT = httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError
_REPEATABLE = {"messages", "bulk", "validate", "imports", "plan", "ack", "nack", "extend"}  # ends of routes
_FILE_MEMBERS = {
    "producer": {"client_id": "client_id", "client_secret": "client_secret"},
    "consumer": {"client_id": "consumer_id", "client_secret": "consumer_secret"},
    "admin": {"token": "admin_token"},
}


class ClientSession:
    """The part of a client that is the same whether it blocks or not."""

    def __init__(
        self,
        url: str,
        client_id: str | None = None,
        client_secret: str | None = None,
        *,
        token: str | Callable[[], str | Awaitable[str]] | None = None,
        workspace: str | None = None,
        system_id: str | None = None,
        system_type: str = "custom",
        patience: float = 60,
        timeout: float = 15,
        wait_for_bus: bool = True,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """Give a connection's id and secret, or a `token`, or a function that is asked for one before each request.

        A request is sent again for up to `patience` seconds: after a 429 or a 5xx, and with `wait_for_bus` also when
        nothing answers. `system_id` and `system_type` go into the envelopes that the client makes.
        """
        self.url = url.strip().rstrip("/")
        try:
            address = httpx.URL(self.url)
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise ValueError(f"The bus's URL must look like https://som.example.org, and is {url!r}.")
        if (token is None) != bool(client_secret) or (client_secret and not client_id):
            raise ValueError("Give either client_id and client_secret, or token.")
        self.client_id = client_id and client_id.strip()
        self.system_id, self.system_type = system_id, system_type
        self.patience, self.timeout, self.wait_for_bus = patience, timeout, wait_for_bus
        self._secret = client_secret and client_secret.strip()
        self._given_token = token
        self._workspace = workspace
        self._issued = "", float("-inf")  # the token, and when to renew it
        # A proxy cannot reach this machine's loopback. Plain HTTP is spared loading the certificate authorities.
        self._use_proxy = address.host not in ("127.0.0.1", "localhost", "::1")
        self._tls = tls or (_system_trust() if address.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        self._pools: dict[tuple[Process, bool], Any] = {}
        self._parting: set[Any] = set()  # a future for each async call that is cancelled, and not yet over

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str] = ".somgate/connection.json",
        role: Literal["producer", "consumer", "admin"] = "producer",
        **options: Any,
    ) -> Self:
        """For the bus of `somgate up`, as its demo producer, its demo consumer or its admin."""
        try:
            bus = json.loads(Path(path).read_bytes())
            given = {option: bus[member] for option, member in _FILE_MEMBERS[role].items()}
            return cls(**{"url": bus["url"], "workspace": bus["workspace"]} | given | options)
        except (OSError, json.JSONDecodeError, KeyError) as error:
            raise ClientError(f"{path} names no running bus with a {role}. Start `somgate up`. ({error})") from None

    def envelope(
        self, message_type: str, payload: Json, *, correlation_id: str | None = None, cause: Json | None = None
    ) -> Json:
        """A new message. It takes the correlation id of the envelope that is its `cause`, or else gets a new one."""
        if self.system_id is None:
            raise ValueError("To make a message, the client needs a system_id.")
        return {
            "som_version": "1.0.0",
            "message_id": str(uuid4()),
            "correlation_id": correlation_id or (cause["correlation_id"] if cause else str(uuid4())),
            **({"causation_id": cause["message_id"]} if cause else {}),
            "message_type": message_type,
            "timestamp": timestamp(),
            "originating_system": {"system_id": self.system_id, "system_type": self.system_type},
            "topic": f"som.{message_type}",
            "payload": payload,
        }


class Patience:
    """The pauses between the attempts at one thing."""

    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._backoff = 0.1

    def pause(
        self, cause: str, verdict: Verdict | None = None, retry_after: float = 0, longest: float = _LONGEST_BACKOFF
    ) -> Steps[None]:
        """Raises UnavailableError if the next attempt would come too late."""
        left = self._deadline - time.monotonic()
        if retry_after >= left:
            raise UnavailableError(cause, verdict)
        seconds = min(left, max(retry_after, self._backoff) * random.uniform(1, 1.25))
        self._backoff = min(2 * self._backoff, longest)
        log.warning("Trying again in %.1f s, after %r", seconds, cause)
        yield Sleep(seconds)


def current_token(session: ClientSession) -> Steps[str]:
    """The bearer token. One that the bus issued is renewed when half of its time has passed."""
    return (yield from _token(session, Patience(session.patience)))


def _token(session: ClientSession, patience: Patience) -> Steps[str]:
    if (given := session._given_token) is not None:
        return str(given if isinstance(given, str) else (yield Call(given))).strip()
    token, renew_at = session._issued
    if time.monotonic() >= renew_at:
        form = {"grant_type": "client_credentials", "client_id": session.client_id, "client_secret": session._secret}
        body = urlencode(form, errors="replace").encode()
        request = HttpRequest("POST", f"{session.url}/v1/oauth/token", body, _FORM, session.timeout)
        issued = _shaped(checked((yield from _persist(session, request, patience))), _Issued)
        token = issued.access_token
        session._issued = token, time.monotonic() + issued.expires_in / 2
    return token


@dataclass(frozen=True)
class _Issued:
    access_token: str
    expires_in: float


def workspace_path(session: ClientSession, patience: Patience) -> Steps[str]:
    if session._workspace is None:
        claims = (yield from _token(session, patience)).split(".")[1:2]
        try:
            session._workspace = str(json.loads(base64.urlsafe_b64decode(claims[0] + "=="))["tenant"])
        except (LookupError, ValueError, TypeError):
            raise ValueError("This token names no workspace, so the client needs one.") from None
    return f"/v1/tenants/{segment(session._workspace)}"


def send(
    session: ClientSession,
    method: str,
    path: str,
    body: bytes | None = None,
    query: Query | None = None,
    *,
    extra_time: float = 0,
    patience: Patience | None = None,
    sink: Callable[[bytes], object] | None = None,
    is_poll: bool = False,
    once: bool = False,
    key: str | None = None,
) -> Steps[httpx.Response]:
    """An answer that sending again would not change. `path` is below the workspace's, unless it starts with a slash.

    With `once`, it is sent again only if it has surely had no effect. By a `key`, the bus knows a repeat.
    """
    patience = patience or Patience(session.patience)
    url = session.url + (path if path.startswith("/") else f"{(yield from workspace_path(session, patience))}/{path}")
    if given := {name: value for name, value in (query or {}).items() if value is not None}:
        url += f"?{urlencode(given, errors='replace')}"
    for _ in range(2):
        token = yield from _token(session, patience)
        if not (token.isascii() and token.isprintable() and token):
            raise ValueError("The token is empty, or holds a character that no token has.")
        headers = {"Authorization": f"Bearer {token}", **({"Content-Type": "application/json"} if body else {})}
        headers |= {"Idempotency-Key": key} if key else {}
        request = HttpRequest(method, url, body, headers, session.timeout + extra_time, sink, is_poll)
        response = yield from _persist(session, request, patience, once)
        if response.status_code != 401 or isinstance(session._given_token, str):
            break
        session._issued = "", float("-inf")
    return response


def _persist(
    session: ClientSession, request: HttpRequest, patience: Patience, once: bool = False
) -> Steps[httpx.Response]:
    while True:
        try:
            response: httpx.Response = yield request
        except httpx.RequestError as error:
            cause = f"No somgate answered at {session.url}: {str(error) or type(error).__name__}"
            if once and not isinstance(error, _UNSENT):
                raise _in_doubt(cause) from error
            if not session.wait_for_bus or is_untrusted(error):
                raise UnavailableError(cause) from error
            yield from patience.pause(cause)
            continue
        if response.status_code != 429 and response.status_code < 500:
            return response
        try:
            verdict = verdict_of(response)
        except ClientError as error:  # from a proxy
            verdict = Verdict(response.status_code, {"message": str(error)})
        if once and response.status_code != 429:
            raise _in_doubt(str(verdict), verdict)
        asked = response.headers.get("Retry-After", "")
        yield from patience.pause(str(verdict), verdict, float(asked) if asked.isdecimal() else 0)


def _in_doubt(cause: str, verdict: Verdict | None = None) -> InDoubtError:
    what = "This may or may not have been done, so it was not sent again. Look before you repeat it."
    return InDoubtError(f"{what} {cause}", verdict)


def verdict_of(response: httpx.Response) -> Verdict:
    try:
        body = exact_json.decode(response.content)
    except ValueError:
        body = None
    if not isinstance(body, dict) and response.status_code == 413:
        what = "A proxy before the bus refuses a request of this size. Raise its limit, such as client_max_body_size."
        violation = {"source": "proxy", "rule": "message.too_large", "message": what}
        body = {"accepted": False, "error": "PAYLOAD_TOO_LARGE", "message": what, "violations": [violation]}
    if not isinstance(body, dict):
        moved = f" It points to {response.headers['Location']}." if response.has_redirect_location else ""
        raise ClientError(f"No somgate answered at {response.url}: a {response.status_code} without JSON came.{moved}")
    return Verdict(response.status_code, body)


def checked(response: httpx.Response) -> Json:
    """The body of a success. Raises RefusedError."""
    verdict = verdict_of(response)
    if not response.is_success:
        raise RefusedError(verdict)
    return verdict.body


def _shaped(value: Any, shape: type[T]) -> T:
    try:
        return shaped(value, shape)
    except ValueError as error:
        raise ClientError(f"The answer is not one of somgate's: {error}") from None


def ask(
    session: ClientSession,
    shape: type[T],
    method: str,
    path: str,
    body: Json | bytes | None = None,
    query: Query | None = None,
    **options: Any,
) -> Steps[T]:
    content = body if body is None or isinstance(body, bytes) else exact_json.encode(body)
    return _shaped(checked((yield from send(session, method, path, content, query, **options))), shape)


def request(
    session: ClientSession, method: str, path: str, body: Json | bytes | None = None, query: Query | None = None
) -> Steps[Json]:
    """Call any JSON route. `path` is below the workspace's own, unless it starts with a slash. Bytes go as they are.

    A change that gets no clear answer raises InDoubtError, unless a repeat of its route is harmless.
    """
    once = not (method.upper() == "GET" or (method.upper() == "POST" and path.rpartition("/")[2] in _REPEATABLE))
    return (yield from ask(session, Json, method, path, body, query, once=once))


def download(
    session: ClientSession, path: str, write: Callable[[bytes], object], query: Query | None = None
) -> Steps[Mapping[str, str]]:
    """Give a route's body to `write` as it arrives, and return the headers. Nothing is written twice."""
    response = yield from send(session, "GET", path, query=query, extra_time=session.timeout, sink=write)
    if not response.is_success:
        raise RefusedError(verdict_of(response))
    return response.headers


@dataclass(frozen=True)
class _Listed:
    items: list[Any]
    next: str | None


@dataclass
class Listing(Generic[T]):
    """A route's items, which a client asks for page by page."""

    session: ClientSession
    shape: type[T]
    path: str
    query: Query | None = None
    cursor: str | None = None
    more: bool = True

    def next_page(self) -> Steps[list[T]]:
        query = {"limit": _PAGE, **(self.query or {}), "cursor": self.cursor}
        page = yield from ask(self.session, _Listed, "GET", self.path, query=query)
        self.cursor, self.more = page.next, page.next is not None
        return [_shaped(item, self.shape) for item in page.items]


def segment(text: str) -> str:
    """For a path. Dots too, or a story called ".." would name the route above."""
    if not text:
        raise ValueError("An id must not be empty.")
    return quote(text, safe="", errors="surrogatepass").replace(".", "%2E")


@cache
def _system_trust() -> ssl.SSLContext:
    return ssl.create_default_context()
