"""The `somgate` command. Each subcommand imports what it needs when it runs, so that all start quickly."""

import gc
import os
import sys
from typing import Annotated, NoReturn

import typer

from schemas import PackError
from somgate.commands.auditing import alarms, audit, evidence, links, tail, trace
from somgate.commands.config.command import config
from somgate.commands.doctor.command import doctor
from somgate.commands.files import check, explain, importing, publish
from somgate.commands.managing import manage, queue, upkeep, webhook
from somgate.commands.option_groups import Commands
from somgate.commands.rehearsal.command import rehearse
from somgate.commands.running import recovery, start
from somgate.commands.target import refusal_in_words
from somgate.display import printable
from somgate.processes import StartError
from streams.gateway.verdict import RefusalError

app = Commands(
    "A gateway for SOM 1.0 newsroom messages on Apache Kafka.",
    rich_markup_mode=None,  # the boxed help shows every flag as if it took a <bool>
    pretty_exceptions_enable=False,  # they would print local variables, and so secrets
)
for commands in (
    (start.up, start.ingress, start.worker, start.delivery),
    (check.check, publish.publish, explain.explain, rehearse),
    (links.links, alarms.alarms, tail.tail, audit.audit, trace.trace, evidence.export, evidence.verify),
    (recovery.restored, doctor),
):
    for command in commands:
        app.command()(command)
app.command("import")(importing.import_stories)
app.add_typer(recovery.registry, name="registry")
app.add_typer(manage.workspace, name="workspace")
app.add_typer(manage.connection, name="connection")
app.add_typer(config, name="config")
app.add_typer(queue.queue, name="queue")
app.add_typer(webhook.webhook, name="webhook")
app.add_typer(upkeep.story, name="story")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"somgate {version('somgate')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def run_command() -> int:
    """The one in `sys.argv`. Gives its exit status."""
    gc.set_threshold(50_000)  # imports leave little to collect, and looking for it is a quarter of a role's start
    status: str | int | None = None
    try:
        app(prog_name="somgate")
    except SystemExit as end:
        status = end.code
    except RefusalError as error:
        status = f"somgate: {printable(refusal_in_words(error))}"
    except (StartError, PackError) as error:
        status = f"somgate: {error}"
    if isinstance(status, str):
        print(status, file=sys.stderr)
        return 1
    return status or 0


def main() -> NoReturn:
    """Skips the C libraries' clean-up, which can crash the process while a Kafka client's thread still uses TLS."""
    status = run_command()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    os._exit(status)
