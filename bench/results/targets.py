"""The targets, each as a function of the measured series."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from bench.peers.releases import BEFORE_STORY_ORDER, NOW
from bench.saved import Results
from tests.release import LATEST


def ratios(ours: list[float], theirs: list[float]) -> list[float]:
    """One for each round, so that a ratio compares runs that stand close in time."""
    return [a / b for a, b in zip(ours, theirs, strict=True)]


@dataclass(frozen=True)
class Target:
    label: str
    measure: str
    ours: str
    against: str | None  # None: the figure itself is held against the bound
    unit: str
    bound: float
    at_least: bool = True

    def values(self, results: Results) -> list[float]:
        series = results[self.measure]
        return series[self.ours] if self.against is None else ratios(series[self.ours], series[self.against])

    def is_met(self, results: Results) -> bool:
        reached = median(self.values(results))
        return reached >= self.bound if self.at_least else reached <= self.bound


TARGETS = (
    *(
        Target(
            f"Rate at {n} connections, against `{LATEST}`",
            "connections",
            f"{NOW} {n} rate",
            f"{LATEST} {n} rate",
            "/s",
            2,
        )
        for n in (4, 16, 64)
    ),
    Target("p50 at 4 connections, against one", "connections", f"{NOW} 4 p50", f"{NOW} 1 p50", " ms", 1.5, False),
    Target(
        "Publish to a waiting consumer, against a lone publish",
        "connections",
        f"{NOW} to consumer",
        f"{NOW} lone",
        " ms",
        1.4,
        False,
    ),
    Target("CPU of an idle `up`", "connections", f"{NOW} idle all", None, "% of a core", 3, False),
    Target("Mixed backlog, against Quix Streams", "mix", NOW, "Quix Streams", "/s", 1.5),
    Target("Mixed backlog, against Kafka Streams", "mix", NOW, "Kafka Streams", "/s", 1.25),
    Target("A killed worker's partitions pause", "failover", "its own", None, " s", 4, False),
    Target("The other workers' partitions pause", "failover", "the others", None, " s", 1, False),
    Target("A request whose only worker dies gets its verdict", "in-flight", "one worker", None, " s", 4, False),
    Target("The same, with a second worker", "in-flight", "two workers", None, " s", 4, False),
    Target("Verdicts pause for the worst of three brokers' deaths", "leader", "verdicts", None, " s", 6, False),
    Target("A waiting consumer's messages pause", "leader", "a waiting consumer", None, " s", 6, False),
    Target("Backlog, against Kafka Streams", "drain", NOW, "Kafka Streams", "/s", 1.8),
    Target("Backlog, against the bare loop", "drain", NOW, "bare loop", "/s", 0.9),
    Target("Backlog, against no story order", "drain", NOW, BEFORE_STORY_ORDER, "/s", 0.9),
    Target("Backlog with no codec, against LZ4", "drain", "uncompressed", NOW, "/s", 0.9),
    Target("Rebuilding, against judging", "drain", "rebuild", NOW, "/s", 10),
    Target("200/s p50, against Kafka Streams", "steady", "somgate p50", "Kafka Streams p50", " ms", 1, False),
    Target("200/s p99, against Kafka Streams", "steady", "somgate p99", "Kafka Streams p99", " ms", 1, False),
    Target("1,000,000 stored, against 100,000", "state", "1,000,000 rate", "100,000 rate", "/s", 0.85),
    Target("Memory with 1,000,000 stored", "state", "1,000,000 MB", None, " MB", 300, False),
    Target("Memory while rebuilding 1,000,000", "state", "1,000,000 MB restoring", None, " MB", 300, False),
    Target("Memory, against Kafka Streams", "state", "1,000,000 MB", "Kafka Streams MB", " MB", 1, False),
    Target("Memory on 24 records of 50 MB", "inflating", "24 records of 50 MB", None, " MB", 600, False),
    Target("Memory on batches at the limit", "inflating", "8 at the limit", None, " MB", 600, False),
    Target("500 assets, against 50", "assets", "500", "50", " µs", 12, False),
    Target("Lone p99 beside bulks, against quiet", "neighbours", "beside bulks", "quiet", " ms", 10, False),
    Target("Lone telling p50, against a snapshot", "telling", "telling", "snapshot", " ms", 1.3, False),
    Target("A story's links p50, of 1,000,000", "links", "story", None, " ms", 10, False),
    Target("100 of a destination's links p50", "links", "destination", None, " ms", 10, False),
    Target("Memory with 1,000,000 links", "links", "MB", None, " MB", 300, False),
    Target("Memory that 500 streams add", "streams", "MB", None, " MB", 100, False),
    Target("From a kill's 202 to the last of 500 streams, at worst", "streams", "slowest", None, " ms", 250, False),
    Target("Draining a queue, against bulk", "queue", "queue", "bulk", "/s", 1),
    Target("Pushing a queue, against pulling by tens", "push", "push", "pull", "/s", 0.5),
    Target("HTTP with 50 idle consumers, against none", "idle-consumers", "polling", "none", "/s", 0.9),
    Target("Poll p99 by a stuck story, against usual", "stuck", "stuck", "usual", " ms", 2, False),
    Target("Delivery's memory, 1,000,000 behind", "behind", "MB", None, " MB", 300, False),
)
KILL_CASES = {  # each with its target in seconds
    "one failing": ("Behind one message of its story that the handler always fails", 2),
    "two failing": ("Behind two of them", 2),
    "held": ("Its story is held by a client that has crashed", 6),
    "backlog": ("Behind 100,000 messages of other stories, at a slow consumer", 2),
    "crash": ("The delivery process of `somgate up` gets `kill -9`", 6),
}
NOISE_CASES = {
    "reset": "A reset, with 1,000 consumers",
    "seeks": "8 loops of seeks",
    "status": "16 loops of status calls",
    "looks": "128 loops of looks, of 4 MB each",
    "consumers": "4 loops of `GET consumers`",
}
NOISE_BOUND = 2


def measured(results: Results) -> Iterator[Target]:
    return (
        target
        for target in TARGETS
        if {target.ours, target.against or target.ours} <= results.get(target.measure, {}).keys()
    )
