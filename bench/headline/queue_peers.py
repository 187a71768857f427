"""`queue-peers`: the load of `connections` on NATS JetStream and on ElasticMQ, each with the machine to itself.

Neither checks a token, judges a message, keeps an index or syncs before it answers. ElasticMQ writes no file at all.
NATS keeps no order within a story, speaks no HTTP, and does not answer an ack.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager

import uvloop

from bench.headline.turns import Service, Traffic
from bench.peers import elasticmq, nats
from bench.rig import Rig, Series

PEERS: dict[str, Callable[[Rig], AbstractContextManager[Service]]] = {
    "NATS": nats.running,
    "ElasticMQ": elasticmq.running,
}
_LONE = 40


def measure(on: Rig) -> Series:
    series: Series = defaultdict(list)
    for name, running in PEERS.items():
        with running(on) as peer:
            uvloop.run((traffic := Traffic(peer)).warm_up(on.sized(on.warm_up)))
            for _ in range(on.rounds):
                for connections in on.connections:
                    # At their rates, a shorter turn still has more messages than somgate's.
                    for figure, value in uvloop.run(traffic.turn(connections, on.seconds / 3)).items():
                        series[f"{name} {connections} {figure}"].append(value)
                for figure, value in uvloop.run(traffic.lone(on.sized(_LONE))).items():
                    series[f"{name} {figure}"].append(value)
    return series
