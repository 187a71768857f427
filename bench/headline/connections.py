"""`connections`: rate, latency and CPU of `somgate up` as it comes, in turns with that of the last release.

Each side has its own broker, with its own Kafka release, JVM options and partition count. Both brokers sync. Both sides
are warmed with the same number of messages. A turn's CPU time is counted until its side has fallen quiet, and the side
that waits has the lowest priority. At the end, both stand idle, with no client.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import uvloop

from bench import rig
from bench.headline import up
from bench.headline.priority import giving_way
from bench.headline.turns import Traffic
from bench.peers.releases import NOW, commands_for
from bench.rig import Rig, Series
from tests.release import LATEST

_LONE = 40
_IDLE_TURNS = 1.5  # an idle spell's length, in turns


def measure(on: Rig) -> Series:
    series: Series = defaultdict(list)
    commands = commands_for(on, [LATEST] if on.against is None else on.against)
    for commit in commands.keys() - {NOW}:
        up.make_syncing(Path(commands[commit][-1]))
    with ExitStack() as stack:
        sides = {name: stack.enter_context(up.running(on, command)) for name, command in commands.items()}
        traffic = {name: Traffic(side) for name, side in sides.items()}
        for name in sides:
            with _turn_of(name, sides):
                uvloop.run(traffic[name].warm_up(on.sized(on.warm_up)))
        for round_ in range(on.rounds):
            order = rig.order_in(round_, list(sides))
            for connections in on.connections:
                for name in order:
                    before, sent = sides[name].cpu_seconds(), traffic[name].sent
                    with _turn_of(name, sides):
                        figures = uvloop.run(traffic[name].turn(connections, on.seconds))
                    after, count = sides[name].cpu_seconds(), traffic[name].sent - sent
                    figures |= {part: (after[part] - before[part]) * 1000 / count for part in up.PARTS}
                    for figure, value in figures.items():
                        series[f"{name} {connections} {figure}"].append(value)
            for name in order:
                with _turn_of(name, sides):
                    for figure, value in uvloop.run(traffic[name].lone(on.sized(_LONE))).items():
                        series[f"{name} {figure}"].append(value)
        return series | _idle(sides, on.rounds, on.seconds * _IDLE_TURNS)


@contextmanager
def _turn_of(name: str, sides: Mapping[str, up.Up]) -> Iterator[None]:
    with ExitStack() as waiting:
        for other in sides.keys() - {name}:
            waiting.enter_context(giving_way(sides[other].processes))
        yield
    sides[name].settle()


def _idle(sides: Mapping[str, up.Up], rounds: int, seconds: float) -> Series:
    """Each part's share of a core, in percent."""
    series: Series = defaultdict(list)
    time.sleep(seconds)
    for _ in range(rounds):
        before, began = {name: side.cpu_seconds() for name, side in sides.items()}, time.perf_counter()
        time.sleep(seconds)
        after, passed = {name: side.cpu_seconds() for name, side in sides.items()}, time.perf_counter() - began
        for name in sides:
            for part in up.PARTS:
                series[f"{name} idle {part}"].append((after[name][part] - before[name][part]) * 100 / passed)
    return series
