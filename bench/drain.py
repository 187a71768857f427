"""One worker draining a backlog, and rebuilding the store that this leaves."""

import time
from collections import defaultdict
from functools import partial

from bench import contenders, rig, workload
from bench.rig import Rig, Series
from streams import kafka
from streams.settings import WorkerSettings
from streams.worker.store import Store
from streams.worker.takeover import TakeOver
from tests.harness import Bus

WARM_UP = 25_000  # enough for the JVM's compiler
MEASURED = 25_000
CONTENDERS: dict[str, contenders.Start] = {
    "somgate": contenders.somgate,
    "uncompressed": partial(contenders.somgate, compression="none"),
    "bare loop": contenders.bare_loop,
    "Kafka Streams": contenders.kafka_streams,
    "Quix Streams": contenders.quix,
}


def measure(on: Rig, names: tuple[str, ...] = tuple(CONTENDERS)) -> Series:
    series: Series = defaultdict(list)
    numbers = range(WARM_UP + MEASURED)
    with on.bus() as bus:
        rig.fill_intake(bus, numbers)
        for round_, name in rig.in_turn(list(names), on.rounds):
            rig.empty_topics(bus, "accepted", "refused", "changelog")
            with contenders.running(CONTENDERS[name], bus, f"{name.split()[0]}-{round_}") as process:
                rig.wait_until_drained(bus, process, workload.fates(numbers)["accepted"])
            series[name].append(rig.rate(rig.check_topics(bus, numbers)[WARM_UP:]))
            if name == "somgate":
                series["rebuild"].append(workload.fates(numbers)["accepted"] / _rebuild_seconds(bus, round_))
    return series


def _rebuild_seconds(bus: Bus, round_: int) -> float:
    """A whole take-over with no local store, fencing included."""
    settings = WorkerSettings(**bus.settings.model_dump())
    store = Store(bus.folder / f"rebuilt-{round_}", bus.layout)
    began = time.perf_counter()
    holding = TakeOver(settings, bus.layout, bus.registry.bus, store, kafka.admin(settings)).run(
        list(range(rig.PARTITIONS)), 0
    )
    seconds = time.perf_counter() - began
    store.close()
    if (reached := sum(progress.next for progress in holding.progress.values())) != WARM_UP + MEASURED:
        raise rig.WrongCountError(f"the rebuilt store has reached {reached}")
    return seconds
