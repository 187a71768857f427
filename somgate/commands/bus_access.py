"""The options and the client of commands that go through an ingress, as a connection or as the bus's admin."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from somgate.commands.target import fail, local_bus, open_client

if TYPE_CHECKING:
    from somgate.client import BusClient

Url = Annotated[str | None, typer.Option(envvar="SOMGATE_URL", help="The ingress's base URL.")]
ClientId = Annotated[str | None, typer.Option(envvar="SOMGATE_CLIENT_ID", help="The connection to act as.")]
Secret = Annotated[str | None, typer.Option(envvar="SOMGATE_CLIENT_SECRET")]
AdminToken = Annotated[str | None, typer.Option(envvar="SOMGATE_ADMIN_TOKEN", help="Instead of a connection.")]
Workspace = Annotated[str | None, typer.Option(help="By default the connection's, or the local bus's.")]


@contextmanager
def bus_client(
    url: str | None,
    client_id: str | None,
    secret: str | None,
    admin_token: str | None,
    workspace: str | None,
    data_dir: Path | None,
) -> Iterator["BusClient"]:
    """As the connection that is given, or else as the admin. The local bus's admin means the demo consumer's queue."""
    if bool(client_id) != bool(secret):
        fail("--client-id and --client-secret go together.")
    queue_id = client_id
    if data_dir or not url:
        bus = local_bus(data_dir, "give --url with --client-id and --client-secret, or with --admin-token")
        url = str(bus["url"])
        if not client_id:
            admin_token, workspace = bus["admin_token"], workspace or bus["workspace"]
            queue_id = bus.get("consumer_id") if workspace == bus["workspace"] else None
    if not (client_id or (admin_token and workspace)):
        fail("--url needs --client-id and --client-secret, or --admin-token and --workspace.")
    with open_client(url, queue_id, secret, token=None if secret else admin_token, workspace=workspace) as client:
        yield client
