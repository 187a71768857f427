"""The command's options, and the proposal that they describe. It talks to Kafka, and only reads."""

import json
import sys
from contextlib import ExitStack, closing, redirect_stdout
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from schemas import load_pack
from somgate.commands.config.command import content_of, plan_on
from somgate.commands.files.check import RuleTimeout, SchemaDir
from somgate.commands.files.explain import house_rules_or_exit
from somgate.commands.target import (
    WRONG_CALL,
    AsJson,
    Period,
    ViaKafka,
    explained_setup,
    fail,
    kafka_settings,
    refusal_in_words,
)
from somgate.display import printable
from streams.gateway.conformance.som import SomStage
from streams.gateway.stages import Gateway
from streams.gateway.verdict import RefusalError

if TYPE_CHECKING:
    from somgate.commands.config.draft import Draft
    from somgate.commands.rehearsal.report import Report
    from somgate.commands.topic_reader import SideBySide

_NONE = "none"


@dataclass(frozen=True)
class Proposal:
    """`rules` and `config` are lists only so that a second one is refused, and does not replace the first."""

    rules: Annotated[
        list[str] | None, typer.Option(metavar="MODULE", help="These house rules in place of the bus's, or 'none'.")
    ] = None
    config: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="The policies and grants of this file of `somgate config`.")
    ] = None
    schema: Annotated[
        list[str] | None,
        typer.Option(metavar="TYPE=FILE", help="This schema of the --workspace's, or TYPE=none. Repeat it for more."),
    ] = None


@dataclass(frozen=True)
class AsWorkers:
    """Settings that the bus keeps no record of."""

    schema_dir: SchemaDir = None
    rule_timeout_seconds: RuleTimeout = None
    id_retention_seconds: Annotated[
        float | None,
        typer.Option(envvar="SOMGATE_ID_RETENTION_SECONDS", min=0, help="How long an id is taken, if not 7 days."),
    ] = None


def rehearse(
    *,
    period: Period,
    proposal: Proposal,
    workspace: Annotated[str | None, typer.Option(help="Only this one's messages.")] = None,
    examples: Annotated[int, typer.Option(min=0, max=1000, help="Messages to list for a rule and producer.")] = 3,
    workers: AsWorkers,
    via: ViaKafka,
    as_json: AsJson = False,
) -> None:
    """Judge the bus's history again with other rules, policies or schemas, and list the verdicts that would change.

    It writes nothing. Exits with 1 if any would change or the change could not be tried, and with 2 on a wrong call.
    """
    from somgate.commands.rehearsal.report import Report
    from streams.bus.clock import ms_in, now_ms

    asked = {name: max(0, ms_in(text)) for name, text in period.query().items()}
    now = now_ms() + 1
    report = Report(asked.get("since", 0), min(asked.get("until", now), now), workspace, examples)
    if report.since >= report.until:
        fail("--since must be in the past, and before --until.")
    if proposal.schema and not workspace:
        fail("--schema needs --workspace, because a schema is one workspace's.")
    for option, given in {"--rules": proposal.rules, "--config": proposal.config}.items():
        if given and len(given) > 1:
            fail(f"{option} can be given only once. Put everything into one file.")
    report.has_change = bool(proposal.rules or proposal.config or proposal.schema)
    with explained_setup(), redirect_stdout(sys.stderr):  # a house rule may print
        _run(report, proposal, workers, via)
    print(json.dumps(report.as_json()) if as_json else "\n".join(map(printable, report.lines())))
    raise typer.Exit(0 if report.is_all_clear else 1)


def _run(report: "Report", proposal: Proposal, workers: AsWorkers, via: ViaKafka) -> None:
    from somgate.commands.config.draft import Draft
    from somgate.commands.rehearsal.history import TOPICS, History
    from somgate.commands.rehearsal.ledgers import Ledgers
    from somgate.commands.rehearsal.replay import Replay, Setup
    from somgate.commands.topic_reader import SideBySide
    from streams.bus.settings import DEFAULT_RULE_SECONDS, WorkerSettings
    from streams.house.rule_limit import RuleLimit

    (module,) = proposal.rules or [_NONE]
    if not module:
        fail("--rules is empty. Give a module, or 'none'.")
    rules = house_rules_or_exit(None if module == _NONE else module)
    som, settings = SomStage(load_pack(workers.schema_dir)), kafka_settings(via.data_dir, via.kafka)
    id_seconds = workers.id_retention_seconds or WorkerSettings.model_fields["id_retention_seconds"].default
    with ExitStack() as stack:
        reader = stack.enter_context(closing(SideBySide(settings, TOPICS)))
        registry = stack.enter_context(via.registry(whole_bus=False))
        today = Draft.of(registry)
        if report.workspace is not None and report.workspace not in today.workspaces:
            fail(f"There is no workspace {report.workspace!r}.")
        report.producer_names = {client_id: each.name for client_id, each in today.connections.items()}
        replay = Replay(
            Setup(Gateway(som, settings.max_message_bytes), today),
            Setup(Gateway(som, settings.max_message_bytes, rules), _proposed(today, proposal, report)),
            bool(proposal.rules),
            Ledgers(id_seconds * 1000),
            report,
        )
        if rules:
            replay.watch = stack.enter_context(RuleLimit(rules, workers.rule_timeout_seconds or DEFAULT_RULE_SECONDS))
        if sys.stderr.isatty():
            _show_progress(reader, stack)
        replay.run(History(reader, registry, report).events())


def _proposed(today: "Draft", proposal: Proposal, report: "Report") -> "Draft":
    from somgate.commands.config.draft import Draft
    from streams.registry.vendor_schemas import changes
    from streams.registry.vendor_schemas.entry import VendorSchema

    draft, workspace = Draft.of(today), report.workspace or ""
    if proposal.config:
        (file,) = proposal.config
        plan = plan_on(today, file, content_of(file, WRONG_CALL), status=WRONG_CALL)
        draft = plan.outcome
        report.leave_out(
            "rate_limit", sum(step.verb == "update" and "rate_limit" in step.values for step in plan.steps)
        )
        report.untried |= {(step.kind, step.target) for step in plan.steps if step.verb == "create"}
        report.leave_out("unpruned", sum(step.verb == "delete" for step in plan.unpruned))
    for given in proposal.schema or ():
        message_type, _, file = given.partition("=")
        if not file:
            fail(f"--schema takes TYPE=FILE or TYPE=none, not {given!r}.")
        try:
            if file == _NONE:
                changes.existing(draft.schemas_of(workspace), message_type)
            text = None if file == _NONE else changes.checked_text(message_type, content_of(file, WRONG_CALL))
        except RefusalError as error:
            fail(f"--schema {given}: {refusal_in_words(error)}")
        draft.put(VendorSchema(workspace, message_type, text, 0))
        report.untried.add(("type", message_type))
    return draft


def _show_progress(reader: "SideBySide", stack: ExitStack) -> None:
    from rich.console import Console
    from rich.progress import Progress

    progress = stack.enter_context(Progress(console=Console(stderr=True), transient=True, refresh_per_second=4))
    task = progress.add_task("Rehearsing", total=reader.total)
    reader.on_progress = lambda offsets: progress.advance(task, offsets)
