"""What Kafka has removed from a topic, as far as its offsets and timestamps tell."""

from collections.abc import Iterable

from confluent_kafka.admin import OffsetSpec

from streams import kafka
from streams.clock import TOLERANCE_MS, now_ms
from streams.kafka import Admin, TopicPartition

PATIENCE = 5


def first_from(admin: Admin, topic: str, partitions: Iterable[int], at: int) -> dict[int, tuple[int, int]]:
    """The offset and time of the first record written from `at` on, where there is one. Raises KafkaException."""
    if not (asked := {TopicPartition(topic, each): OffsetSpec.for_timestamp(max(at, 0)) for each in partitions}):
        return {}
    with admin.asking() as client:
        answers = client.list_offsets(asked, request_timeout=PATIENCE)
        found = {place.partition: answer.result() for place, answer in answers.items()}
    return {partition: (each.offset, each.timestamp) for partition, each in found.items() if each.offset >= 0}


def removed_up_to(admin: Admin, topic: str, partitions: Iterable[int], since: int) -> int | None:
    """How late a removed record may be, if that is `since` or later. Raises KafkaException.

    Nothing is known of a removed record but that it is older than the first that remains, give or take the clocks.
    """
    starts = kafka.offsets(admin, topic, partitions, earliest=True, timeout=PATIENCE)
    if not (shortened := [partition for partition, start in starts.items() if start > 0]):
        return None
    firsts = first_from(admin, topic, shortened, 0)
    latest = max(firsts[each][1] if each in firsts else now_ms() for each in shortened) + TOLERANCE_MS
    return min(latest, now_ms()) if latest >= since else None
