"""The worker's Prometheus metrics."""

from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from streams.metrics import LATENCY_BUCKETS
from streams.worker.cursor import Cause

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


def _gauge(name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(f"somgate_worker_{name}", meaning, labels, registry=REGISTRY)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"somgate_worker_{name}", meaning, labels, registry=REGISTRY)


def _histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
    return Histogram(f"somgate_worker_{name}", meaning, buckets=buckets, registry=REGISTRY)


VERDICTS = _counter("verdicts_total", "Committed verdicts on publishes.", "workspace", "status", "rule")
LOST = _counter("intake_lost_offsets_total", "Intake offsets that could not be judged.", "cause")
DROPPED_MARKERS = _counter("dropped_markers_total", "Commit markers that Kafka left out of the changelog.")
TAKEOVERS = _counter("takeovers_total", "Assignments taken over.")
RESTORED = _counter("restored_records_total", "Changelog records replayed or followed.")
LATENCY = _histogram("latency_seconds", "From append to commit, for each batch's oldest record.", LATENCY_BUCKETS)
COMMIT = _histogram("commit_seconds", "The time of one transaction.", LATENCY_BUCKETS)
BATCH = _histogram("batch_records", "Intake records in one transaction.", (1, 3, 10, 30, 100, 300, 1000, 3000))
PARTITIONS = _gauge("partitions", "Partitions that this worker is judging.")
LAG = _gauge("lag_offsets", "Stable intake offsets not yet committed.", "partition")
HELD = _gauge("held_seconds", "How long an open transaction has held an intake partition.", "partition")
RESTORE_REMAINING = _gauge("restore_remaining_offsets", "Changelog offsets still to replay in a take-over.")
SURPLUS = _gauge("surplus_partitions", "Partitions that the intake topic has gained since the bus was made.")
DISK_FREE = _gauge("disk_free_bytes", "Room on the disk of the store.")
for cause in get_args(Cause):
    LOST.labels(cause)
