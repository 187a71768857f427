"""Bits that flip in the broker's files. This broker also forgets idle transactional ids at once."""

from uuid import uuid4

import pytest

from somgate.local.kafka_node import LocalKafka
from streams.engine import cursor
from tests.chaos.cluster import events
from tests.chaos.damage import flip_bit
from tests.harness import Bus, until
from tests.messages import snapshot
from tests.somgate.commands import settings_of, somgate
from tests.streams.engine.feeding import read_to_the_end

FORGETFUL = {
    "transactional.id.expiration.ms": "1000",
    "transaction.remove.expired.transaction.cleanup.interval.ms": "200",
}
# The place in a batch of a byte of each field, and a bit to flip there.
FIELDS = {
    "first offset, a little lower": (7, 0x01),
    "first offset, a little higher": (7, 0x04),
    "first offset, far higher": (3, 0x01),
    "length, shorter or longer": (11, 0x04),
    "length, past the file": (9, 0x10),
    "format": (16, 0x01),
    "CRC": (18, 0x01),
    "codec": (22, 0x01),
    "last offset, lower": (26, 0x02),
    "last offset, higher": (24, 0x01),
    "count": (60, 0x04),
    "value": (70, 0x01),
}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with LocalKafka(tmp_path_factory.mktemp("kafka"), properties=FORGETFUL) as node:
        yield node


@pytest.fixture
def bus(broker, tmp_path):
    with Bus(broker.address, tmp_path, partitions=1) as made:
        yield made


@pytest.fixture(scope="module")
def four_batches(broker, tmp_path_factory):
    """Of three records each, with the log file and where each batch begins in it."""
    with Bus(broker.address, tmp_path_factory.mktemp("batches"), partitions=1) as bus:
        folder, starts = broker.folder / "data" / f"{bus.topics.intake}-0", []
        (segment,) = until(lambda: list(folder.glob("*.log")), "the broker to make the log")
        producer = bus.producer(linger_ms=60_000)
        producer.list_topics(bus.topics.intake, 30)
        for first in range(0, 12, 3):
            starts.append(segment.stat().st_size)
            for offset in range(first, first + 3):
                producer.produce(bus.topics.intake, b"record %d" % offset, partition=0)
            assert not producer.flush(30)
        yield bus, segment, starts


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("batch", [1, 3], ids=["in the middle", "the last"])
def test_every_offset_is_either_read_as_written_or_reported(four_batches, monkeypatch, field, batch):
    monkeypatch.setattr(cursor, "EMPTY_ANSWER_SECONDS", 0.2)
    (bus, segment, starts), (place, bit) = four_batches, FIELDS[field]
    sound = segment.read_bytes()
    with segment.open("r+b", buffering=0) as file:
        try:
            file.seek(place := starts[batch] + place)
            file.write(bytes([sound[place] ^ bit]))
            records, losses = read_to_the_end(bus)
        finally:
            file.seek(0)
            file.write(sound)
    assert records == {offset: b"record %d" % offset for offset in records}
    ((lost, cause),) = losses
    assert (sorted([*records, *lost]), lost.start, cause) == (list(range(12)), 3 * batch, "damaged")
    assert len(lost) == 3 or "length" in field  # then the broker itself cannot find the batches that follow


def test_altered_text_is_never_accepted_and_a_damaged_changelog_or_registry_stops_the_process(broker, bus):
    client, data = bus.connect(name="Night desk"), broker.folder / "data"
    before, _, after = (client.backlog([snapshot(headline=f"{count} person hurt")]) for count in ("No", 1, "A"))
    flip_bit(data, bus.topics.intake, 0, "1 person")
    worker = bus.add_worker().start()
    assert bus.statuses(before + after) == {202: 2}
    details = {"partition": 0, "first_offset": 1, "last_offset": 1, "cause": "damaged"}
    assert [each["details"] for each in bus.values_of("admin", action="intake.lost")] == [details]
    assert worker.metric("somgate_worker_intake_lost_offsets_total", cause="damaged") == 1
    assert len(bus.accepted(client.workspace)) == 2

    story_id = str(uuid4())
    assert client.direct(snapshot(story_id, headline="The last"))["status"] == 202
    assert client.direct(snapshot(headline="The very last"))["status"] == 202
    flip_bit(data, bus.topics.accepted, 0, "The last")
    shown = somgate("tail", "accepted", "--no-follow", "--json", **settings_of(bus))
    assert ("he last" in shown.stdout, "The very last" in shown.stdout) == (False, True)
    assert "has a damaged batch" in shown.stderr

    worker.stop().lose_store()
    undo = flip_bit(data, bus.topics.changelog, 0, story_id)
    assert f"{bus.topics.changelog} has a damaged batch" in worker.start().complaint()
    undo()
    flip_bit(data, bus.topics.registry, 0, "Night desk")
    for role in (worker.start(), bus.add_ingress().start()):
        assert f"{bus.topics.registry} has a damaged batch" in role.complaint()


def test_a_worker_whose_transactional_id_has_expired_goes_on(broker, bus):
    client, worker = bus.connect(), bus.add_worker().start()

    def expiries():
        transactions = broker.folder / "data" / "__transaction_state-0"
        tombstone = f"{bus.settings.topic_prefix}worker-0".encode() + b"\x01"  # the key, then a length of -1
        return sum(segment.read_bytes().count(tombstone) for segment in transactions.glob("*.log"))

    assert client.direct(snapshot())["status"] == 202
    for count in (1, 400):
        before = expiries()
        until(lambda: expiries() > before, "Kafka to forget the id")  # noqa: B023
        assert bus.statuses(client.backlog([snapshot() for _ in range(count)])) == {202: count}
    assert worker.alive
    assert sum("idle id has expired" in event["event"] for event in events(worker)) >= 2
    assert len(bus.accepted(client.workspace)) == 402
