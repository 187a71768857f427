"""`somgate check`: the gateway's stages on files, with no broker."""

import os
import sys
import time
from collections import Counter
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Annotated

import typer

from schemas import PackError, load_pack
from somgate.commands.files.explain import RulesOption, house_rules_or_exit
from somgate.commands.files.message_files import Files, files_in, read_messages, report
from somgate.commands.target import fail
from somgate.display import printable
from streams.gateway.conformance.som import SomStage
from streams.gateway.files.reader import LONGEST
from streams.gateway.grants import Terms
from streams.gateway.house import HouseRuleError
from streams.gateway.memory import MemoryLedger
from streams.gateway.stages import DEFAULT_MAX_BYTES, Gateway
from streams.gateway.verdict import body_of, refuse

SchemaDir = Annotated[
    Path | None, typer.Option(envvar="SOMGATE_SCHEMA_DIR", help="Use the schema pack in this folder.")
]
RuleTimeout = Annotated[
    float | None,
    typer.Option(envvar="SOMGATE_RULE_TIMEOUT_SECONDS", min=0.01, help="A house rule's time limit, if not 1 second."),
]


def check(
    files: Files,
    as_json: Annotated[bool, typer.Option("--json", help="Print each verdict, status and place as a line.")] = False,
    reference: Annotated[
        bool, typer.Option("--reference", help="Validate with the jsonschema library, as a slow second opinion.")
    ] = False,
    schema_dir: SchemaDir = None,
    rules: RulesOption = None,
    rule_timeout_seconds: RuleTimeout = None,
    max_message_bytes: Annotated[
        int | None,
        typer.Option(envvar="SOMGATE_MAX_MESSAGE_BYTES", min=1, help="The size limit, if not 240,000 bytes."),
    ] = None,
    refuse_unknown_types: Annotated[
        bool, typer.Option("--refuse-unknown-types", help="Refuse a type that has no schema, instead of noting it.")
    ] = False,
    refuse_non_owner: Annotated[
        bool, typer.Option("--refuse-non-owner", help="Refuse a snapshot from another system than the story's owner.")
    ] = False,
    refuse_killed: Annotated[
        bool, typer.Option("--refuse-killed", help="Refuse to commit or clear a link for a killed story.")
    ] = False,
) -> None:
    """Judge messages in order, as one workspace would. Needs no broker.

    Exits with 1 if any message is refused, and with 2 on a wrong call.
    """
    from streams.bus.settings import DEFAULT_RULE_SECONDS
    from streams.house.loading import cause_and_place
    from streams.house.rule_limit import RuleLimit

    files = files_in(files)  # a misspelt name stops the command here, before any verdict is printed
    gateway = Gateway(_som(schema_dir, reference), max_message_bytes or DEFAULT_MAX_BYTES, house_rules_or_exit(rules))
    ledger, progress = MemoryLedger(), _Progress(files)
    terms = Terms(
        refuse_unknown_types=refuse_unknown_types, refuse_non_owner=refuse_non_owner, refuse_killed=refuse_killed
    )
    counts: Counter[int] = Counter()
    watch = RuleLimit(gateway.house_rules, rule_timeout_seconds or DEFAULT_RULE_SECONDS) if rules else nullcontext()
    with ExitStack() as stack, watch as limit:
        stack.callback(progress.clear)
        for message in read_messages(files, max(gateway.max_bytes, LONGEST)):
            try:
                verdict = ledger.publish(gateway, message.raw, terms, watch=limit)
            except HouseRuleError as error:
                progress.clear()
                cause = cause_and_place(error.__cause__ or error)
                typer.echo(printable(f"{message.file}:{message.line}: {error}: {cause}"), err=True)
                verdict = refuse("bus.internal_error", "The message could not be judged.")
            status = verdict.status_code
            counts[status] += 1
            progress.make_way()
            typer.echo(report(message, body_of(verdict), status, as_json))
            progress.advance(len(message.raw))
    refused = counts.total() - counts[202] - counts[200]
    if not as_json:
        typer.echo(f"{counts[202]:,} accepted, {counts[200]:,} duplicate, {refused:,} refused")
    if refused:
        raise typer.Exit(1)


def _som(schema_dir: Path | None, reference: bool) -> SomStage:
    try:
        if not reference:
            return SomStage(load_pack(schema_dir))
        from somgate.commands.files.reference import ReferenceCheck

        return SomStage(load_pack(schema_dir), ReferenceCheck)
    except PackError as error:
        fail(str(error))


class _Progress:
    """A status line on standard error, if that is a terminal."""

    _EVERY = 0.1  # seconds

    def __init__(self, files: list[str]) -> None:
        self._total_bytes = sum(map(os.path.getsize, files)) if all(map(os.path.isfile, files)) else None  # or a pipe
        self._wanted, self._shares_terminal = sys.stderr.isatty(), sys.stdout.isatty()
        self._messages = self._bytes = 0
        self._due = 0.0
        self._text = ""

    def advance(self, size: int) -> None:
        self._messages += 1
        self._bytes += size + 1
        if not self._wanted or self._messages < 100:
            return
        if (now := time.monotonic()) >= self._due:
            self._due = now + self._EVERY
            share = f" ({min(1, self._bytes / self._total_bytes):.0%})" if self._total_bytes else ""
            self._text = f"Checked {self._messages:,} messages{share}"
        elif not self._shares_terminal:
            return
        typer.echo(f"\r{self._text}", err=True, nl=False)

    def make_way(self) -> None:
        if self._shares_terminal:
            self.clear()

    def clear(self) -> None:
        if self._text:
            typer.echo(f"\r{' ' * len(self._text)}\r", err=True, nl=False)
