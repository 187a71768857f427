"""Every measure, in the order of a whole run. One whose margin is wide has fewer rounds."""

from collections.abc import Callable
from typing import NamedTuple

from bench import recovery
from bench.headline import connections, queue_peers
from bench.queues import fairness, kills, push, rates
from bench.queues import latency as queue_latency
from bench.results.targets import TARGETS
from bench.rig import Rig, Series
from bench.workers import assets, drain, inflating, large_state, latency, links, streams, tellings


class Measure(NamedTuple):
    run: Callable[[Rig], Series]
    rounds: int
    seconds: int  # about, on two idle cores
    shares_broker: bool = True


MEASURES = {
    "connections": Measure(connections.measure, 3, 225, shares_broker=False),
    "queue-peers": Measure(queue_peers.measure, 1, 40, shares_broker=False),
    "mix": Measure(drain.measure_mix, 3, 150),
    "failover": Measure(recovery.measure_failover, 2, 30),
    "in-flight": Measure(recovery.measure_in_flight, 2, 35),
    "leader": Measure(recovery.measure_leader, 1, 55, shares_broker=False),
    "leader-defaults": Measure(recovery.measure_leader_with_defaults, 1, 80, shares_broker=False),
    "kills": Measure(kills.measure, 1, 50),
    "drain": Measure(drain.measure, 3, 230),
    "steady": Measure(latency.measure_steady, 4, 75),
    "neighbours": Measure(latency.measure_beside_bulks, 2, 25),
    "telling": Measure(tellings.measure, 2, 15),
    "assets": Measure(assets.measure, 2, 3, shares_broker=False),
    "inflating": Measure(inflating.measure, 1, 15),
    "streams": Measure(streams.measure, 1, 25),
    "queue": Measure(rates.measure_drain, 1, 25),
    "push": Measure(push.measure, 1, 20),
    "idle-consumers": Measure(rates.measure_idle, 3, 40),
    "stuck": Measure(queue_latency.measure_stuck, 2, 30),
    "fairness": Measure(fairness.measure, 1, 40),
    "links": Measure(links.measure, 2, 95),
    "behind": Measure(rates.measure_behind, 1, 70),
    "state": Measure(large_state.measure, 2, 170),
}
_ON_THE_PAGE = {"queue-peers", "kills", "fairness", *(target.measure for target in TARGETS)}
WHOLE_RUN = [name for name in MEASURES if name in _ON_THE_PAGE]  # any other runs only when it is named
