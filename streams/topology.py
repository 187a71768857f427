"""The worker's topology: the intake comes in, one agent judges it against the tables, and records go out.

Whatever the agent writes for a fetch, to topics and to tables, is committed in one Kafka transaction.
"""

import faust

from streams.engine.app import App
from streams.engine.task import fetches
from streams.judge import metrics
from streams.judge.alarms.causes import AlarmCauses
from streams.judge.alarms.keeper import AlarmKeeper
from streams.judge.alarms.rounds import AlarmRounds
from streams.judge.alarms.table import WatchTable
from streams.judge.judge import Judge
from streams.judge.ledger import TableLedger
from streams.judge.marking import Marking
from streams.judge.recording import Recorder, pack_for_ingress
from streams.judge.setup import WorkerSetup
from streams.judge.upgrade.steps import Upgrade
from streams.wire import judge_tables as tables


def declare(app: App, bus: WorkerSetup) -> None:
    names = bus.layout.topics

    intake = app.topic(names.intake)

    # Every worker has a copy of all partitions. The app's own table "progress" holds the offset reached in each.
    stories = app.GlobalTable("stories", prefix=tables.STORY)  # each one's latest state, such as KILLED
    bare_ties = app.GlobalTable("bare_ties", prefix=tables.BARE_TIE)
    ledger = TableLedger(
        stories=stories,
        links=app.SharedTable(
            "links",
            tables.link_index_changes,
            prefix=tables.LINK,
            index_prefix=tables.LINK_BY_GROUP,
            index_version=tables.LINK_INDEX_VERSION,
        ),
        tellings=app.SharedTable(
            "tellings",
            tables.telling_index_changes,
            prefix=tables.TELLING,
            index_prefix=tables.OPEN_TELLING,
            index_version=1,
        ),
        bare_ties=bare_ties,
        ids=app.ExpiringTable("ids", prefix=tables.ID, seconds=bus.settings.id_retention_seconds),
        quotas=app.GlobalTable("quotas", prefix=tables.USAGE),
        earlier_quotas=app.GlobalTable("earlier_quotas", prefix=tables.EARLIER_USAGE),
        long_names=app.GlobalTable("long_names", prefix=tables.LONG_NAME),
        stories_by_term=app.Index(
            stories, tables.story_index_changes, prefix=tables.STORY_BY_TERM, version=tables.STORY_INDEX_VERSION
        ),
        stories_by_link=app.Index(bare_ties, tables.tie_index_changes, prefix=tables.STORY_BY_LINK, version=1),
        partitions=bus.layout.partitions,
    )
    waiting = app.GlobalTable("waiting", prefix=tables.WAITING)  # requests that slow house rules had no time for
    app.buffer.store.purge(tables.WAITING)  # of the bodies that an earlier release left in the files
    stuck = app.GlobalTable("stuck", prefix=tables.STUCK)  # messages on which a house rule could not be interrupted
    watches = WatchTable(app.GlobalTable("watches", prefix=tables.WATCH), bus.layout.partitions)  # causes for alarms

    marking = Marking(bus.registry, ledger, app.topic(names.registry))  # when a story was erased or reset
    keeper = AlarmKeeper(ledger, marking, watches, app.topic(names.alarms), bus.layout.found[names.alarms].id)
    alarms = AlarmRounds(app, causes := AlarmCauses(keeper))
    recorder = Recorder(
        bus,
        ledger,
        marking,
        causes,
        accepted=app.topic(names.accepted),
        refused=app.topic(names.refused),
        verdicts=app.topic(names.verdicts),  # for direct producers
        admin=app.topic(names.admin),
        replies=app.replies(names.replies, pack_for_ingress, kept=True),  # for ingresses, once the commit has ended
        verdict_count=app.counter(metrics.VERDICTS),
        killed_count=app.counter(metrics.KILLED),
    )

    # A message that is not on its story's partition goes round again, to the intake.
    judge = app.listener = Judge(bus, recorder, alarms, waiting, stuck, forwards=intake)

    @app.agent(intake)
    async def judge_intake(stream: faust.StreamT[bytes]) -> None:
        async for fetch in fetches(stream):
            requests = await judge.admit(fetch)  # identity, and the stages that need no state
            await judge.claim_ids(fetch, requests)  # so that no other worker accepts one of them meanwhile
            for part in fetch.in_transaction():
                judge.settle(part, requests[part.partition])  # the other stages, and each request's outcome

    app.timer(0.1)(judge.sweeper.step)  # what a workspace's reset has left in the tables
    app.each_round(alarms.round)  # the deadlines

    upgrade = Upgrade(bus, ledger, app.Table("last_updates", prefix=tables.LAST_UPDATE), watches.table)
    app.migrate(upgrade.steps, to_version=tables.APP_VERSION)  # once, for tables that an earlier release wrote
