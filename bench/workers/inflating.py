"""A worker's peak memory on compressed records that inflate to many megabytes.

A direct producer has written zstd records of zeros, far over the size limit. Memory is the worker's peak resident size
while it refuses them.
"""

from bench import rig
from bench.rig import Rig, Series, WrongCountError
from streams.engine.fetch.record_batches import MAX_INFLATED_BYTES
from tests.harness import until

CASES = {"24 records of 50 MB": (24, 50_000_000), "8 at the limit": (8, MAX_INFLATED_BYTES - 1000)}


def measure(on: Rig) -> Series:
    return {name: [_peak_while_refusing(on, count, size)] for name, (count, size) in CASES.items()}


def _peak_while_refusing(on: Rig, count: int, size: int) -> float:
    with on.bus() as bus:
        producer = bus.producer(compression_type="zstd", message_max_bytes=2 * MAX_INFLATED_BYTES)
        for number in range(count):
            producer.produce(bus.topics.intake, bytes(size), partition=number % rig.PARTITIONS)
            producer.flush()
        worker = bus.add_worker().start().wait()
        until(lambda: worker.metric("somgate_worker_verdicts_total") >= count, "the verdicts")
        if len(bus.values_of("refused", status=413)) != count:
            raise WrongCountError("not every record was refused for its size")
        return rig.peak_megabytes(worker.process.pid)
