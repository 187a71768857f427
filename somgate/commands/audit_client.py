"""Reads the audit routes for `somgate audit`."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from typing import IO, Any
from urllib.error import HTTPError
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

from somgate.client import Client
from somgate.commands.target import fail
from somgate.display import printable
from somgate.processes import LOOPBACK, StartError

_PATIENCE = 30  # for an index that is being opened
_PAGE = 500


class AuditClient:
    """Methods raise StartError."""

    def __init__(self, url: str, admin_token: str | None, client_id: str | None, secret: str | None) -> None:
        self._url = url.rstrip("/")
        self._token = Client(url, client_id, secret).token if client_id and secret else lambda: admin_token or ""
        self._scope = "/v1"
        self._warned = False

    def own_workspace(self) -> str:
        return str(self.get("session", {})["workspace"] or fail("The admin token needs --workspace or --no-workspace."))

    def enter(self, workspace: str | None) -> None:
        self._scope = "/v1/bus" if workspace is None else f"/v1/tenants/{_segment(workspace)}"

    def record(self, record_id: str) -> Any:
        return self.get(f"records/{_segment(record_id)}", {})

    def get(self, route: str, query: dict[str, str]) -> Any:
        with self._open(route, query) as response:
            answer = json.load(response)
        self._check(answer.get("complete", True))
        return answer

    def items(self, route: str, query: dict[str, str]) -> Iterator[Any]:
        query = query | {"limit": str(_PAGE)}
        while True:
            page = self.get(route, query)
            yield from page["items"]
            if page["next"] is None:
                return
            query["cursor"] = page["next"]

    def download(self, route: str, query: dict[str, str], output: IO[bytes]) -> None:
        with self._open(route, query) as response:
            self._check(response.headers["Somgate-Index-Complete"] == "true")
            while part := response.read(1 << 16):
                output.write(part)

    def _check(self, complete: bool) -> None:
        if not complete and not self._warned:
            self._warned = True
            print("somgate: the index is still catching up, so the latest records may be missing.", file=sys.stderr)

    @contextmanager
    def _open(self, route: str, query: dict[str, str]) -> Iterator[Any]:
        url = f"{self._url}{self._scope}/{route}?{urlencode(query, errors='replace')}"
        try:
            with self._answer(url) as response:
                yield response
        except BrokenPipeError:
            raise  # whoever read the output has had enough
        except (OSError, ValueError, HTTPException) as error:
            raise StartError(f"No full answer came from {self._url}: {getattr(error, 'reason', error)}") from None

    def _answer(self, url: str) -> Any:
        opener = build_opener(ProxyHandler({} if urlsplit(url).hostname == LOOPBACK else None))
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                return opener.open(Request(url, headers={"Authorization": f"Bearer {self._token()}"}), timeout=30)
            except HTTPError as error:
                with error:
                    refused = json.load(error)
                pause = refused.get("retry_after")
                if pause is None or time.monotonic() + pause > deadline:
                    raise StartError(printable(str(refused.get("message", error)))) from None
                time.sleep(pause)


def _segment(text: str) -> str:
    return quote(text, safe="", errors="replace")
