"""`somgate workspace …` and `somgate connection …`. These write to Kafka, and need no ingress."""

import json
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from schemas import FAMILY_OF_TYPE
from somgate.commands.managing.queue import starting_place
from somgate.commands.option_groups import Commands
from somgate.commands.target import AsJson, ViaKafka, fail, given
from somgate.display import show, show_all, warn

workspace = Commands("Manage workspaces.")
connection = Commands("Manage connections and their grants.")

ClientId = Annotated[str, typer.Argument(help="As `connection list` shows it.")]
Strictness = Literal["warn", "refuse"] | None


@dataclass(frozen=True)
class PolicyOptions:
    ownership: Annotated[Strictness, typer.Option(help="For a snapshot from another than the owner.")] = None
    unknown_types: Annotated[Literal["allow", "refuse"] | None, typer.Option(help="For a type with no schema.")] = None
    killed_stories: Annotated[
        Strictness, typer.Option(help="For a link that is committed or cleared after a kill.")
    ] = None
    keep_snapshots: Annotated[
        bool | None, typer.Option(help="Keep each story's latest snapshot. Off removes them.")
    ] = None
    own_topics: Annotated[
        bool | None, typer.Option(help="Copy its accepted and refused records to topics of its own.")
    ] = None
    kill_deadline_seconds: Annotated[
        float | None, typer.Option(metavar="N", help="How long after a kill an alarm opens, if it is not heeded.")
    ] = None
    allowed_origins: Annotated[
        list[str] | None,
        typer.Option("--allowed-origin", metavar="URL", help="A site that may read the links, or 'none'. Repeatable."),
    ] = None
    alarm_url: Annotated[str | None, typer.Option(metavar="URL", help="Where alarms are pushed, or 'none'.")] = None

    def values(self) -> dict[str, Any]:
        values = given(**vars(self))
        if self.allowed_origins == ["none"]:
            values["allowed_origins"] = []
        if self.alarm_url == "none":
            values["alarm_url"] = None
        return values


@dataclass(frozen=True)
class GrantOptions:
    system_ids: Annotated[
        list[str] | None,
        typer.Option("--system-id", metavar="ID", help="A system it may speak for or receives from, or *. Repeatable."),
    ] = None
    message_types: Annotated[
        list[str] | None,
        typer.Option("--type", metavar="TYPE", help="A type it may send or receives, prefix.* or *. Repeatable."),
    ] = None
    daily_quota: Annotated[str | None, typer.Option(metavar="N", help="Accepted messages per UTC day, or 'none'.")] = (
        None
    )
    rate_limit: Annotated[
        str | None, typer.Option(metavar="N", help="Requests a second, or 'none' for the bus's default.")
    ] = None
    read_snapshots: Annotated[bool | None, typer.Option(help="Let a producer read the stories' latest snapshots.")] = (
        None
    )
    max_receives: Annotated[
        str | None,
        typer.Option(metavar="N", help="A consumer's receives before a message is a dead letter, or 'none'."),
    ] = None
    kill_wait_seconds: Annotated[
        str | None,
        typer.Option(metavar="N", help="The longest that a kill waits in a consumer's queue, or 'none' for its turn."),
    ] = None
    push_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Where a consumer's queue is pushed, or 'none' to pull it.")
    ] = None
    skills: Annotated[
        str | None, typer.Option(metavar="FILE", help="A JSON list of a consumer's skills, - for stdin, or 'none'.")
    ] = None

    def values(self) -> dict[str, Any]:
        values = given(**vars(self))
        numbers = {"daily_quota": int, "rate_limit": float, "max_receives": int, "kill_wait_seconds": float}
        for name, number in numbers.items():
            if (text := values.get(name)) is not None:
                try:
                    values[name] = None if text.lower() == "none" else number(text)
                except ValueError:
                    fail(f"--{name.replace('_', '-')} takes a number or 'none', not {text!r}.")
        if self.push_url == "none":
            values["push_url"] = None
        if self.skills is not None:
            values["skills"] = [] if self.skills == "none" else _json_in(self.skills, "--skills")
        return values

    def warn_of_unknown_types(self, own_types: Iterable[str]) -> None:
        """A newsroom may have types of its own, but a typing error would leave a queue empty in silence."""
        from streams.gateway.grants import covers

        types = [*FAMILY_OF_TYPE, *own_types]
        for pattern in self.message_types or ():
            if not any(covers((pattern,), known) for known in types):
                warn(f"--type {pattern!r} matches no message type of SOM 1.0, and none of the workspace's schemas.")


def _show(entry: dict[str, Any], as_json: bool) -> None:
    """A connection. For people, a skill is its id and label."""
    paused = {True: ", paused", False: ""}
    skills = [f"{it['skill_id']} ({it['instance_label']}{paused[it.get('paused', False)]})" for it in entry["skills"]]
    show(entry if as_json else entry | {"skills": skills or None}, as_json)


def _json_in(path: str, option: str) -> Any:
    try:
        return json.loads(sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes())
    except OSError as error:
        fail(f"{option} takes a file, and {path!r} cannot be read: {error.strerror}.")
    except (ValueError, RecursionError) as error:
        fail(f"The file of {option} is not JSON: {error}.")


@workspace.command("create")
def create_workspace(
    name: Annotated[str, typer.Argument(help="Letters, digits, - and _.")],
    policy: PolicyOptions,
    via: ViaKafka,
    as_json: AsJson = False,
) -> None:
    """Create a workspace. By default it warns rather than refuses, and keeps no snapshots."""
    with via.editor() as editor:
        show(editor.create_workspace(name, **policy.values()).public(whole_url=True) | editor.shown_once, as_json)


@workspace.command("update")
def update_workspace(name: str, policy: PolicyOptions, via: ViaKafka, as_json: AsJson = False) -> None:
    """Change a workspace's policy."""
    with via.editor() as editor:
        show(editor.update_workspace(name, **policy.values()).public(whole_url=True) | editor.shown_once, as_json)


@workspace.command("list")
def list_workspaces(via: ViaKafka, as_json: AsJson = False) -> None:
    """List the workspaces."""
    from streams.registry.model import POLICY

    with via.registry() as registry:
        entries = [entry.public(whole_url=True) for _, entry in sorted(registry.workspaces.items())]
    show_all(entries, ["name", *POLICY, "alarm_url", "created_at"], as_json)


@connection.command("create")
def create_connection(
    workspace: str,
    name: Annotated[str, typer.Argument(help="For people.")],
    grants: GrantOptions,
    role: Literal["producer", "consumer", "auditor", "admin"] = "producer",
    start: Annotated[
        str | None, typer.Option(help="Where a consumer's queue begins: now, snapshots, an instant or an age like 2h.")
    ] = None,
    issuer: Annotated[str | None, typer.Option(help="Bind it to this OIDC issuer, instead of a secret.")] = None,
    audience: Annotated[str | None, typer.Option(help="With --issuer: the token's aud, or else its client_id.")] = None,
    subject: Annotated[str | None, typer.Option(help="With --issuer: the token's sub.")] = None,
    jwks_uri: Annotated[str | None, typer.Option(help="With --issuer: its keys' URL, in place of discovery.")] = None,
    client_id: Annotated[str | None, typer.Option(help="Keep the id that it has on another bus.")] = None,
    client_secret_file: Annotated[
        typer.FileText | None,
        typer.Option(
            encoding="utf-8-sig", errors="replace", help="Keep its secret too, from this file. - is standard input."
        ),
    ] = None,
    *,
    via: ViaKafka,
    as_json: AsJson = False,
) -> None:
    """Create a connection, and show its secret once. It sends or receives every type unless --type is given."""
    principal = given(issuer=issuer, audience=audience, subject=subject)
    if len(principal) not in (0, 3):
        fail("--issuer, --audience and --subject go together.")
    if jwks_uri is not None and not principal:
        fail("--jwks-uri needs --issuer, --audience and --subject.")
    if role == "producer" and not grants.system_ids:
        fail("A producer needs at least one --system-id. Use '*' for any.")
    values = grants.values() | given(name=name, role=role, principal=principal or None, jwks_uri=jwks_uri)
    values |= given(client_id=client_id, client_secret=client_secret_file and client_secret_file.read(4096).strip())
    values |= {} if start is None else {"start": starting_place(start, "--start")}
    with via.editor() as editor:
        created, secret = editor.create_connection(workspace, **values)
    grants.warn_of_unknown_types(editor.registry.schemas_of(workspace))
    once = given(client_secret=None if client_secret_file else secret) | editor.shown_once
    _show(created.public(whole_url=True) | once, as_json)


@connection.command("update")
def update_connection(
    client_id: ClientId, name: str | None = None, *, grants: GrantOptions, via: ViaKafka, as_json: AsJson = False
) -> None:
    """Change a connection's grants or limits. A list that is given replaces the old one."""
    values = grants.values() | given(name=name)
    with via.editor() as editor:
        updated = editor.update_connection(client_id, **values)
    _show(updated.public(whole_url=True) | editor.shown_once, as_json)
    grants.warn_of_unknown_types(editor.registry.schemas_of(updated.workspace))


@connection.command("list")
def list_connections(
    workspace: Annotated[str | None, typer.Argument(help="Only this one's.")] = None,
    *,
    via: ViaKafka,
    as_json: AsJson = False,
) -> None:
    """List the connections, without the deleted ones."""
    with via.registry() as registry:
        if workspace is not None and workspace not in registry.workspaces:
            fail(f"There is no workspace {workspace!r}.", 1)
        entries = [entry.public(whole_url=True) for entry in registry.live_connections(workspace)]
    show_all(entries, ["client_id", "workspace", "name", "role", "status", "system_ids", "message_types"], as_json)


@connection.command("show")
def show_connection(client_id: ClientId, via: ViaKafka, as_json: AsJson = False) -> None:
    """Show a connection, with its skills and the last use of its old secret."""
    with via.registry() as registry:
        found = registry.connections.get(client_id)
    if found is None or found.deleted_at is not None:
        fail(f"There is no connection {client_id!r}.", 1)
    _show(found.public(whole_url=True), as_json)


@connection.command()
def rotate(
    client_id: ClientId,
    overlap_seconds: Annotated[
        float, typer.Option(metavar="N", help="How long the old secret goes on working. 30 days at most.")
    ] = 0,
    *,
    via: ViaKafka,
    as_json: AsJson = False,
) -> None:
    """Give a connection a new secret. Without an overlap, every earlier one and its tokens stop at once."""
    with via.editor() as editor:
        rotated, secret = editor.rotate(client_id, overlap_seconds)
    _show(rotated.public() | {"client_secret": secret}, as_json)


@connection.command()
def challenge(client_id: ClientId, via: ViaKafka, as_json: AsJson = False) -> None:
    """Make the one-time code with which an outside identity proves itself. It lasts an hour."""
    with via.editor() as editor:
        challenged, code = editor.challenge(client_id)
    _show(challenged.public() | {"challenge": code}, as_json)


def _add_status_command(verb: str, summary: str) -> None:
    @connection.command(verb, help=summary)
    def command(client_id: ClientId, via: ViaKafka, as_json: AsJson = False) -> None:
        with via.editor() as editor:
            _show(getattr(editor, verb)(client_id).public(), as_json)


_add_status_command(
    "suspend", "Refuse a connection's requests until it is resumed. A consumer's queue goes on filling."
)
_add_status_command("resume", "End a suspension.")
_add_status_command("delete", "End a connection for good.")
