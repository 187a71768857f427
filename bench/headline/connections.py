"""`connections`: rate, latency and CPU of `somgate up` as it comes, in turns with that of an earlier commit.

Each side has its own broker, with its own Kafka release, JVM options and partition count. Both brokers sync. Both sides
are warmed with the same number of messages. A turn's CPU time is counted until its side has fallen quiet, and the side
that waits has the lowest priority.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import uvloop

from bench import rig, versions
from bench.headline import up
from bench.headline.priority import giving_way
from bench.headline.turns import Traffic
from bench.rig import Rig, Series

LONE = 60


def measure(on: Rig) -> Series:
    series: Series = defaultdict(list)
    commands = versions.commands_for(on, list(on.against))
    for commit in on.against:
        up.make_syncing(Path(commands[commit][-1]))
    with ExitStack() as stack:
        sides = {name: stack.enter_context(up.running(on, command)) for name, command in commands.items()}
        traffic = {name: Traffic(side) for name, side in sides.items()}
        for name, side in sides.items():
            uvloop.run(traffic[name].warm_up(on.warm_up))
            side.settle()

        @contextmanager
        def turn_of(name: str) -> Iterator[None]:
            with ExitStack() as waiting:
                for other in sides.keys() - {name}:
                    waiting.enter_context(giving_way(sides[other].processes))
                yield
            sides[name].settle()

        for round_ in range(on.rounds):
            for connections in on.connections:
                for name in rig.order_in(round_, list(sides)):
                    before, sent = sides[name].cpu_seconds(), traffic[name].sent
                    with turn_of(name):
                        figures = uvloop.run(traffic[name].turn(connections, on.seconds))
                    after, count = sides[name].cpu_seconds(), traffic[name].sent - sent
                    figures |= {part: (after[part] - before[part]) * 1000 / count for part in (*up.PARTS, "all")}
                    for figure, value in figures.items():
                        series[f"{name} {connections} {figure}"].append(value)
            for name in rig.order_in(round_, list(sides)):
                with turn_of(name):
                    for figure, value in uvloop.run(traffic[name].lone(5 if on.small else LONE)).items():
                        series[f"{name} {figure}"].append(value)
    return series
