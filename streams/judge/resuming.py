"""Where judging goes on in an intake partition, when topics may have been lost."""

from streams import kafka
from streams.bus_record import ANY_INTAKE
from streams.engine.entries import Progress
from streams.judge.bus import Bus
from streams.kafka import Admin
from streams.settings import SetupError


def progress_for(bus: Bus, admin: Admin, partition: int, stored: Progress | None) -> Progress:
    """Blocks. Raises SetupError or KafkaException."""
    topics, intake_id = bus.layout.topics, bus.layout.intake_id
    if stored is None:
        if (starts := bus.record.intake_starts) is not None:
            return Progress(starts.get(partition, 0))
        if partition < bus.layout.partitions and kafka.offsets(admin, topics.accepted, [partition])[partition]:
            raise SetupError(
                f"{topics.accepted} has records that {topics.changelog} knows nothing of, so the changelog has been "
                "emptied. Judging the intake again would publish them twice. See 'Kafka lost data' in docs/recovery.md."
            )
        return Progress()
    if stored.intake_id in (None, intake_id):
        return stored
    if {stored.intake_id, ANY_INTAKE}.isdisjoint(bus.record.former_intakes) and bus.settings.adopt_intake != intake_id:
        raise SetupError(
            f"The topic {topics.intake} has been recreated, so its unjudged records are gone. "
            f"To go on from the start of the new one, set SOMGATE_ADOPT_INTAKE={intake_id}"
        )
    return Progress(partitions=stored.partitions)
