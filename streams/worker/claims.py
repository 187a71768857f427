"""Keeps a message id unique across workers.

Before it judges a fetch, a worker appends the fetch's ids to a log that all workers read, and
reads until they come back. Where an earlier claim shares an id, the worker waits until the local
store shows how that claim ended; the ids table then gives the verdict. Waits only ever point
backwards in the log, so they cannot form a cycle.
"""

import asyncio
import secrets
import threading
import time
from collections.abc import Callable, Set
from typing import Any, Literal

import msgspec

from streams import kafka
from streams.kafka import KafkaException
from streams.logs import exit_for, exit_now, fields, log, warn_seldom
from streams.renewal import DamagedError, OffsetGoneError
from streams.runtime import resolve
from streams.settings import KafkaSettings
from streams.topic_specs import Topics
from streams.worker.replica import Replica

PATIENCE = 2.0  # seconds, for a rival's commit
_NEW_TOPIC_SECONDS = 5


class Stake(msgspec.Struct, array_like=True, gc=False):
    """The ids of one partition's fetched records."""

    partition: int
    epoch: int
    last_offset: int
    ids: list[bytes]


class _Claim(msgspec.Struct, array_like=True, gc=False):
    format: Literal[1]
    stakes: list[Stake]


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Claim).decode


def _report(error: Any, _: Any) -> None:
    if error is not None:
        warn_seldom("Kafka did not take a claim", cause=error.str())


class Claims:
    """Its thread also keeps the store level with the other workers' partitions."""

    def __init__(self, settings: KafkaSettings, replica: Replica, start: int) -> None:
        self._topic = Topics.of(settings).claims
        self._replica = replica
        self._producer = kafka.producer(settings, {"linger.ms": 0, "acks": "all", "retry.backoff.ms": 20})
        self._me = secrets.token_bytes(8)
        self._serial = 0
        self._awaited: tuple[bytes, asyncio.Future[list[Stake]]] | None = None
        self._unsettled: list[Stake] = []
        self._closing = False
        self._producer.list_topics(self._topic, kafka.TIMEOUT)
        replica.also_read(self._topic, start)
        self._thread = threading.Thread(target=self._follow, name="follower", daemon=True)
        self._thread.start()

    async def claim(self, stakes: list[Stake], wanted: Set[bytes], before_waiting: Callable[[], None]) -> Set[bytes]:
        """Those of `wanted` that another worker may still accept. Raises TimeoutError if Kafka is silent."""
        self._serial += 1
        key = self._me + self._serial.to_bytes(8)
        returned: asyncio.Future[list[Stake]] = asyncio.get_running_loop().create_future()
        self._awaited = key, returned
        try:
            self._producer.produce(self._topic, _encode(_Claim(1, stakes)), key, 0, _report)
        except KafkaException as error:  # the topic is gone, and the take-over for its successor ends this wait
            _report(error.args[0], None)
        async with asyncio.timeout(kafka.TIMEOUT):
            earlier = await returned
        rivals = [stake for stake in earlier if not wanted.isdisjoint(stake.ids)]
        if rivals:
            before_waiting()
        deadline = time.monotonic() + PATIENCE
        while (rivals := [*filter(self._is_open, rivals)]) and time.monotonic() < deadline and not self._closing:
            await asyncio.sleep(0.002)
        return {id_key for stake in rivals for id_key in stake.ids if id_key in wanted}

    def _is_open(self, stake: Stake) -> bool:
        """Whether the store has yet to show its records judged, or its maker fenced."""
        seen = self._replica.seen[stake.partition]
        return seen.epoch <= stake.epoch and seen.next_intake <= stake.last_offset

    def _follow(self) -> None:
        try:
            while not self._closing:
                for record in self._replica.step():
                    self._read(record)
                self._unsettled = [*filter(self._is_open, self._unsettled)]
                self._producer.poll(0)
        except BaseException as error:
            if isinstance(error, OffsetGoneError | DamagedError) and error.topic == self._topic:
                self._lost_track(error)
            else:
                exit_for(error, "Following the other workers")

    def _lost_track(self, error: Exception) -> None:
        """A missed claim could double an id. A new topic brings a new take-over, and so does a restart."""
        log.error("The claims cannot be followed", extra=fields(cause=str(error)))
        deadline = time.monotonic() + _NEW_TOPIC_SECONDS
        while not self._closing:
            if time.monotonic() > deadline:
                exit_now("Following the other workers failed", error)
            time.sleep(0.05)

    def _read(self, record: Any) -> None:
        key = record.key() or b""
        if not key.startswith(self._me):
            try:
                stakes = _decode(record.value() or b"").stakes
            except (ValueError, RecursionError):
                log.error("Ignored an unreadable claim", extra=fields(offset=record.offset()))
            else:
                self._unsettled += [stake for stake in stakes if stake.partition in self._replica.seen]
        elif (awaited := self._awaited) and awaited[0] == key:
            awaited[1].get_loop().call_soon_threadsafe(resolve, awaited[1], self._unsettled.copy())

    def abandon(self) -> None:
        """End a claim's wait at once. Its result then means nothing."""
        self._closing = True
        if self._awaited:
            resolve(self._awaited[1], [])

    def close(self) -> None:
        self._closing = True
        self._thread.join()
        self._replica.close()
