"""Tells a commit marker that Kafka has written twice from another producer's write."""

from streams.bus.logs import fields, log
from streams.bus.settings import KafkaSettings
from streams.kafka import KafkaException, Producer, broker_requests

_MOST_MARKERS = 10
_PATIENCE = 3
_COMMIT = b"\x00\x00\x00\x01"  # a marker's key: its version and its type


def only_commit_markers(
    settings: KafkaSettings, producer: Producer, topic: str, partition: int, last: int, count: int
) -> bool:
    """Whether the `count` offsets after the record at `last` are all commit markers of that record's producer.

    A coordinator writes a marker again if its leader, or the coordinator before it, died before the answer.
    Blocks. False if Kafka does not show them.
    """
    if not 0 < count <= _MOST_MARKERS:
        return False
    span = range(last, last + count + 1)
    try:
        leader = producer.list_topics(topic, _PATIENCE).topics[topic].partitions[partition].leader
        own, *others = broker_requests.batches(settings, leader, topic, partition, span, _PATIENCE)
    except (KafkaException, LookupError, *broker_requests.ERRORS) as error:
        log.warning("Unexpected offsets could not be read", extra=fields(partition=partition, cause=repr(error)))
        return False
    return [batch.next_offset - 1 for batch in (own, *others)] == list(span) and all(
        batch.is_control_batch
        and (batch.producer_id, batch.producer_epoch) == (own.producer_id, own.producer_epoch)
        and [record.key for record in batch] == [_COMMIT]
        for batch in others
    )
