"""`somgate publish`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from somgate.display import describe, printable
from somgate.message_files import STDIN, read_messages
from somgate.target import AsJson, DataDir, fail, local_bus

_LONGEST = 8_000_000  # the highest size limit that a bus can have


def publish(
    files: Annotated[list[str], typer.Argument(help="One message each, or JSON Lines. - is standard input.")],
    url: Annotated[str | None, typer.Option(envvar="SOMGATE_URL", help="The ingress's base URL.")] = None,
    client_id: Annotated[str | None, typer.Option(envvar="SOMGATE_CLIENT_ID")] = None,
    client_secret: Annotated[str | None, typer.Option(envvar="SOMGATE_CLIENT_SECRET")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only ask what the verdict would be.")] = False,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Publish messages in order, and print each verdict. Exits 1 if any is refused."""
    import jwt

    from somgate.client import Client

    for name in files:
        if name != STDIN and (Path(name).is_dir() or not Path(name).exists()):
            fail(f"{printable(name)} is not a file. Nothing was sent.")
    if data_dir or not url:
        bus = local_bus(data_dir, "give --url, --client-id and --client-secret")
        url, client_id, client_secret = bus["url"], client_id or bus["client_id"], client_secret or bus["client_secret"]
    if not (url and client_id and client_secret):
        fail("--url needs --client-id and --client-secret.")
    client = Client(url, client_id, client_secret)
    workspace = jwt.decode(client.token(), options={"verify_signature": False})["tenant"]
    path = f"/v1/tenants/{workspace}/{'validate' if dry_run else 'messages'}"

    any_refused = False
    for label, body in _messages(files):
        status, verdict = client.publish(body, path)
        any_refused |= status >= 400
        text = f"{printable(label)}: {'dry run: ' if dry_run else ''}{describe(verdict, status)}"
        print(json.dumps(verdict | {"status": status}) if as_json else text, flush=True)
        if status == 429 or status >= 500:  # a later snapshot would overtake this one, and so shut it out
            fail(f"Stopped at {printable(label)}. Run this again later: what was accepted will not be doubled.", 1)
    raise typer.Exit(int(any_refused))


def _messages(files: list[str]) -> Iterator[tuple[str, bytes]]:
    for name in files:
        try:
            yield from read_messages(name, _LONGEST)
        except OSError as error:
            fail(f"{printable(name)}: {error.strerror}")
