"""`somgate config show|plan|apply`. They talk to Kafka, and only a workspace's deletion needs an ingress."""

import json
import os
import sys
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from somgate.commands.bus_access import AdminToken, Url, ViaIngress
from somgate.commands.managing.upkeep import Yes
from somgate.commands.option_groups import Commands
from somgate.commands.target import AsJson, ViaKafka, command_user, explained_setup, fail, kafka_settings
from somgate.display import printable, warn
from somgate.processes import StartError

if TYPE_CHECKING:
    from somgate.client import BusClient
    from somgate.commands.config.draft import Draft
    from somgate.commands.config.planning import Plan, Step
    from streams.registry.view import Registry

config = Commands("Keep the workspaces and connections in a file.")

LONGEST_MIB = 32

File = Annotated[str, typer.Argument(help="As `config show` prints it. - is standard input.")]
Prune = Annotated[bool, typer.Option("--prune", help="Delete what the file does not have.")]


@config.command()
def show(via: ViaKafka) -> None:
    """Print the workspaces and connections as YAML, with no secret."""
    from somgate.commands.config import document

    print(document.show(_present(via)), end="")


@config.command()
def plan(
    file: File,
    prune: Prune = False,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 if there is anything to change.")] = False,
    *,
    via: ViaKafka,
    as_json: AsJson = False,
) -> None:
    """Check a file, and show what applying it would change."""
    from somgate.commands.config import wording

    planned, _ = _plan(file, via, prune)
    print(wording.as_json(planned) if as_json else wording.as_text(planned))
    raise typer.Exit(1 if check and planned.steps else 0)


@config.command()
def apply(
    file: File,
    yes: Yes = False,
    prune: Prune = False,
    *,
    via: ViaKafka,
    url: Url = None,
    admin_token: AdminToken = None,
    as_json: AsJson = False,
) -> None:
    """Make the bus as a file says. New secrets go to standard output, once, and all else to standard error."""
    from somgate.commands.config import applying, wording

    planned, planned_on = _plan(file, via, prune)
    _say(wording.as_text(planned))
    if not planned.steps:
        return
    with ExitStack() as stack:
        client = _ingress(planned, via, url, admin_token, stack)
        if not yes and (file == "-" or not sys.stdin.isatty()):
            fail("There is no terminal to ask at, so nothing was changed. Add --yes.")
        if not yes and not _confirmed():
            fail("Nothing was changed.", 1)
        registry = stack.enter_context(via.registry())
        made = 0
        try:
            applying.require_same_configuration(registry, planned_on)
            for step in planned.steps:
                _make(step, registry, client, as_json)
                made += 1
        finally:
            if made < len(planned.steps):
                warn(f"Stopped after {made:,} of {len(planned.steps):,} changes. Run it again to see what is left.")


def _confirmed() -> bool:
    """Typer's own question puts a space on standard output, which is for the secrets."""
    print("Apply this plan? [y/N]: ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _make(step: "Step", registry: "Registry", client: "BusClient | None", as_json: bool) -> None:
    from somgate.commands.config import applying, wording

    if (step.kind, step.verb) == ("workspace", "delete"):
        assert client is not None
        applying.delete_workspace(step, registry, client)
    else:
        applying.make(step, registry, command_user(), partial(_hand_over, step, as_json))
    _say(f"{step.verb.capitalize()}d {wording.title(step)}.")
    if step.values.get("principal"):
        _say(f"It works once it has answered `somgate connection challenge {step.target}`.")


def _hand_over(step: "Step", as_json: bool, member: str, secret: str) -> None:
    parts = {"target": step.target, "member": member, "secret": secret}
    try:
        print(json.dumps(parts) if as_json else " ".join(parts.values()), flush=True)
    except OSError as error:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115 - or the last flush would fail again
        raise StartError(f"The {member} of {step.target} cannot be written: {error.strerror}.") from None


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def _ingress(
    planned: "Plan", via: ViaKafka, url: str | None, token: str | None, stack: ExitStack
) -> "BusClient | None":
    """If the plan deletes a workspace. It is tried before anything is changed."""
    from somgate.commands.config import applying
    from streams.registry.model import Workspace

    doomed = [step.entry for step in planned.steps if step.verb == "delete" and isinstance(step.entry, Workspace)]
    if not doomed:
        return None
    is_local = not via.kafka and (via.data_dir or not os.environ.get("SOMGATE_KAFKA"))
    if not is_local and not (url and token):
        fail("Deleting a workspace needs an ingress, so nothing was changed. Give --url and --admin-token.")
    name = doomed[0].name
    access = ViaIngress(name, data_dir=via.data_dir) if is_local else ViaIngress(name, url, admin_token=token)
    client = stack.enter_context(access.client())
    for workspace in doomed:
        applying.require_same_bus(client, workspace)
    return client


def _present(via: ViaKafka) -> "Draft":
    """It makes no topic of a new bus, whose partition count would then be fixed."""
    from somgate.commands.config.draft import Draft
    from streams.bus.topic_specs import Topics
    from streams.kafka import topics

    settings = kafka_settings(via.data_dir, via.kafka)
    with explained_setup():
        found = topics.patiently(settings, lambda admin: topics.find(admin, list(Topics.of(settings))), patience=10)
    if not found:
        warn(f"This bus is new: no topic of it has the prefix {settings.topic_prefix!r} yet.")
        return Draft()
    with via.registry() as registry:
        return Draft.of(registry)


def _plan(file: str, via: ViaKafka, prune: bool) -> tuple["Plan", "Draft"]:
    """With the registry as it was planned on."""
    content = content_of(file)
    present = _present(via)
    return plan_on(present, file, content, prune=prune), present


def plan_on(present: "Draft", file: str, content: bytes, *, prune: bool = False, status: int = 1) -> "Plan":
    """Ends the command with `status` if the file has faults."""
    from somgate.commands.config import document, planning

    planned = planning.plan(document.read(content, present, os.environ), present, prune=prune)
    faults = set(planned.faults)  # an alias repeats those of its anchor
    for line, message in sorted(faults or set(planned.notes)):
        _say(printable(f"{'stdin' if file == '-' else file}:{line}: {message}"))
    if faults:
        fail(f"The file has {len(faults):,} {'fault' if len(faults) == 1 else 'faults'}. Nothing was changed.", status)
    return planned


def content_of(file: str, status: int = 1) -> bytes:
    """Ends the command with `status` if it is too long."""
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb") as stream:
            content = stream.read((LONGEST_MIB << 20) + 1)
    except OSError as error:
        fail(f"Cannot read {file}: {error.strerror}.")
    if len(content) > LONGEST_MIB << 20:
        fail(f"{file} is longer than {LONGEST_MIB} MiB.", status)
    return content
