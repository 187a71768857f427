"""One change to the registry, in a transaction with its record on the admin topic."""

import logging
import random
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec

from streams import kafka
from streams.clock import now_ms
from streams.gateway.verdict import refusal
from streams.kafka import KafkaException
from streams.logs import fields, log
from streams.records import admin_record
from streams.registry.view import Registry
from streams.topic_specs import Topics

_PATIENCE = 10
_one_writer = threading.Lock()
# Being fenced is usual here, and librdkafka logs it as critical. `commit` logs each failure itself.
_unheard = logging.getLogger("librdkafka.registry")
_unheard.disabled = True


class Write(NamedTuple):
    entries: Mapping[bytes, msgspec.Struct]
    workspace: str | None
    action: str | None  # None: it gets no admin record
    target: str
    details: dict[str, Any]


def commit(registry: Registry, who: str, make: Callable[[int], Write | None]) -> None:
    """`make` gets the time, reads the registry, and may be called again. Blocks. Raises RefusalError.

    All writers share a transactional id, so one that read a stale entry is fenced and reads again.
    """
    deadline = time.monotonic() + _PATIENCE
    with _one_writer:
        while True:
            registry.catch_up(3)
            if make(now_ms()) is None:  # a wrong or needless request should disturb no other writer
                return
            try:
                end = _attempt(registry, who, make)
                break
            except KafkaException as error:
                if time.monotonic() > deadline:
                    raise _unconfirmed(error) from None
                log.info("A registry change is tried again", extra=fields(cause=error.args[0].str()))
                time.sleep(random.uniform(0.05, 0.5))
    registry.wait_for(end, kafka.TIMEOUT)


def _attempt(registry: Registry, who: str, make: Callable[[int], Write | None]) -> int:
    """The registry offset after the change."""
    topics, ends = Topics.of(registry.settings), [0]
    producer: Any = kafka.transactional(registry.settings, topics.registry, {"logger": _unheard})
    registry.catch_up(3)
    if (write := make(now := now_ms())) is None:
        return 0
    producer.begin_transaction()
    if write.action:
        record = admin_record(write.workspace, who, now, write.action, write.target, write.details)
        producer.produce(topics.admin, record, write.workspace and write.workspace.encode(), 0)
    for key, entry in write.entries.items():
        value = msgspec.json.encode(entry)
        producer.produce(topics.registry, value, key, 0, lambda _, sent: ends.append((sent.offset() or 0) + 1))
    try:
        producer.commit_transaction(kafka.TIMEOUT)
    except KafkaException as error:
        if error.args[0].retriable():  # it may yet be committed, so it must not be made again
            raise _unconfirmed(error) from None
        raise
    return max(ends)


def _unconfirmed(error: KafkaException) -> Exception:
    return refusal("registry.unavailable", f"Kafka did not confirm the change ({error.args[0].str()}).")
