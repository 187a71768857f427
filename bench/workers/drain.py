"""One worker draining a backlog, and rebuilding the store that this leaves.

- `drain`: snapshots wait on the intake. The rate is taken from the broker's append times, after a warm-up. The rebuild
  reads the backlog's uncompacted changelog.
- `mix`: the same with the mixed workload. somgate finds each telling's story and checks it for a kill. The peers do
  neither.

With `--against`, those commits take the peers' place.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from bench import rig, workload
from bench.peers import contenders
from bench.peers.releases import BEFORE_STORY_ORDER, NOW, commands_for
from bench.rig import Rig, Series
from streams import kafka
from streams.engine.group.assignment import AssignmentListener
from streams.engine.group.takeover import TakeOver
from streams.engine.state.store import Derivation, Store
from streams.judge.setup import stream_topics
from streams.wire import judge_tables
from tests.harness import Bus

MEASURED = 15_000
MEASURED_MIXED = 20_000
LONG_WARM_UP = 25_000  # enough for the JVM's compiler
SHORT_WARM_UP = 2 * workload.STORIES  # after it, all of a workload is alike


class _Contender(NamedTuple):
    start: contenders.Start
    warm_up: int = SHORT_WARM_UP


_KAFKA_STREAMS = _Contender(contenders.kafka_streams, LONG_WARM_UP)


def _commits(on: Rig, commits: Iterable[str]) -> dict[str, _Contender]:
    commands = commands_for(on, commits).items()
    return {name: _Contender(partial(contenders.somgate, command=command)) for name, command in commands}


def measure(on: Rig) -> Series:
    if on.against is not None:
        return _in_turns(on, _commits(on, on.against), workload.item)
    all_ = _commits(on, [BEFORE_STORY_ORDER]) | {
        NOW: _Contender(contenders.somgate, LONG_WARM_UP),  # so that the rebuild is not mostly its start
        "uncompressed": _Contender(partial(contenders.somgate, compression="none")),
        "bare loop": _Contender(contenders.bare_loop, LONG_WARM_UP),  # so that both judge the same messages
        "Kafka Streams": _KAFKA_STREAMS,
    }
    return _in_turns(on, all_, workload.item)


def measure_mix(on: Rig) -> Series:
    peers = {"Kafka Streams": _KAFKA_STREAMS, "Quix Streams": _Contender(contenders.quix)} if on.against is None else {}
    return _in_turns(on, _commits(on, on.against or ()) | peers, workload.mixed_item, MEASURED_MIXED)


def _in_turns(on: Rig, all_: Mapping[str, _Contender], make: workload.Workload, measured: int = MEASURED) -> Series:
    """Each has a bus of its own, because a release does not start on one that a later release has used."""
    series: Series = defaultdict(list)
    backlogs = {name: range(on.sized(each.warm_up + measured)) for name, each in all_.items()}
    with ExitStack() as stack:
        buses = {name: stack.enter_context(on.bus()) for name in all_}
        for name, bus in buses.items():
            rig.fill_intake(bus, backlogs[name], make)
        for round_, name in rig.in_turn(list(all_), on.rounds):
            bus, numbers = buses[name], backlogs[name]
            accepted = workload.fates(numbers)["accepted"]
            rig.empty_topics(bus, "accepted", "refused", "changelog")
            with contenders.running(all_[name].start, bus, f"round-{round_}") as process:
                rig.wait_until_drained(bus, process, accepted)
            series[name].append(rig.rate(rig.check_topics(bus, numbers)[on.sized(all_[name].warm_up) :]))
            if name == NOW and make is workload.item:
                series["rebuild"].append(accepted / _rebuild_seconds(bus, round_, len(numbers)))
    return series


def _rebuild_seconds(bus: Bus, round_: int, judged: int) -> float:
    """A whole take-over with no local store, fencing and the stories' index included."""
    settings, topics = bus.settings, stream_topics(bus.layout)
    store = Store(bus.folder / f"rebuilt-{round_}", topics)
    store.keep_index(
        Derivation(
            judge_tables.STORY_BY_TERM,
            judge_tables.STORY,
            judge_tables.STORY_INDEX_VERSION,
            judge_tables.story_index_changes,
        )
    )
    listener = AssignmentListener()
    listener.app_version = judge_tables.APP_VERSION
    began = time.perf_counter()
    name, admin = f"{settings.topic_prefix}worker", kafka.admin(settings)
    assignment = TakeOver(name, settings, topics, store, admin, listener).run(list(range(rig.PARTITIONS)), 0)
    seconds = time.perf_counter() - began
    store.close()
    if (reached := sum(progress.next for progress in assignment.progress.values())) != judged:
        raise rig.WrongCountError(f"the rebuilt store has reached {reached}")
    return seconds
