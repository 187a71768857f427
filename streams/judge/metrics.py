"""The judge's Prometheus metrics, served with the engine's."""

from streams.engine.metrics import counter, gauge

VERDICTS = counter("verdicts_total", "Committed verdicts on publishes.", "workspace", "status", "rule")
SURPLUS = gauge("surplus_partitions", "Partitions that the intake topic has gained since the bus was made.")
