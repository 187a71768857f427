"""The indexer: a child process of the ingress that copies the topics into the index, using only spare CPU.

Once the index on disk is known to be this bus's, it writes lines to its output. Each is a time of the monotonic
clock at which the topics held nothing that the index lacks, or -inf.
"""

import fcntl
import math
import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from ingress.portal.index import database
from ingress.portal.index.places import TOPICS, Topic
from ingress.portal.index.removed import all_removed, fingerprint
from ingress.portal.index.writing import purge
from ingress.portal.index.writing.entries import UNREADABLE, IndexEntry, Receipt, entry_of, receipt_of
from ingress.portal.index.writing.writer import IndexWriter
from streams import kafka
from streams.bus import children, logs
from streams.bus.logs import fields, log, warn_seldom
from streams.bus.settings import KafkaSettings
from streams.gateway.verdict import RefusalError
from streams.kafka import Admin, KafkaException, TopicPartition
from streams.kafka.admin_client import HIDDEN
from streams.registry.removals import Removals
from streams.registry.view import Registry

_SURVEY_SECONDS = 2
_CLEANING_RETRY_SECONDS = 60
_BATCH = 4000
_BATCH_SECONDS = 0.3
# The broker answers twice a second, or when it has a megabyte: not after every commit.
_LAZY = {
    "fetch.min.bytes": 1 << 20,
    "fetch.wait.max.ms": 500,
    "fetch.queue.backoff.ms": 100,
    "fetch.error.backoff.ms": 500,
    "enable.partition.eof": True,
}

Log = tuple[Topic, int]


class Survey(NamedTuple):
    topic_ids: str
    receipts_id: str | None  # None until the delivery role has made that topic
    starts: dict[Log, int]
    ends: dict[Log, int]  # short of open transactions
    began_at: float


def survey(admin: Admin, prefix: str) -> Survey:
    """Raises KafkaException."""
    began_at, receipts = time.monotonic(), f"{prefix}receipts"
    described = admin.describe([prefix + topic for topic in TOPICS], may_lack=[receipts], may_be_hidden=[receipts])
    ids, starts, ends = {}, dict[Log, int](), dict[Log, int]()
    for topic in TOPICS:
        name = prefix + topic
        if (found := described.get(name)) is HIDDEN:
            warn_seldom("This Kafka user may not read the receipts topic, so the portal shows no acks")
        elif found:
            ids[topic], partitions = found.id, range(found.partitions)
            starts |= {(topic, p): at for p, at in admin.offsets(name, partitions, earliest=True, timeout=5).items()}
            ends |= {(topic, p): at for p, at in admin.offsets(name, partitions, stable=True, timeout=5).items()}
    receipts_id = ids.pop("receipts", None)
    return Survey(" ".join(ids.values()), receipts_id, starts, ends, began_at)


class Follower:
    def __init__(self, settings: KafkaSettings, path: Path) -> None:
        self._settings = settings
        self._path = path
        self._admin = kafka.admin(settings)
        self._topics: dict[str, Topic] = {settings.topic_prefix + topic: topic for topic in TOPICS}
        self._registry = Registry(settings)
        self._registry.on_failure = lambda error: logs.exit_now("The indexer cannot read the registry", error)
        self._obeyed: int | None = None  # the registry's last change that the writer knows
        self._fingerprints: dict[str, int] = {}
        self._clean_from = 0.0

    def run(self) -> None:
        while True:
            try:
                kafka.note_brokers(self._settings, self._admin.overview(timeout=5))
                self._registry.start()
                self._follow(survey(self._admin, self._settings.topic_prefix))
            except (KafkaException, RefusalError) as error:
                log.warning("The index is waiting for Kafka", extra=fields(cause=str(error)))
                time.sleep(1)
            except sqlite3.Error as error:
                if not database.is_damage(error):
                    raise
                log.warning("The index is damaged, and will be rebuilt", extra=fields(cause=str(error)))
                database.remove(self._path)
                time.sleep(1)

    def _follow(self, known: Survey) -> None:
        """Returns when the index has to be opened anew."""
        db = database.open_to_write(self._path, known.topic_ids)
        with closing(db), closing(kafka.reader(self._settings, _LAZY, skip_damage=True)) as consumer:
            writer, inode, prefix = IndexWriter(db), self._inode(), self._settings.topic_prefix
            writer.follow_receipts(known.receipts_id)
            stored = writer.progress()
            if any(at > known.ends.get(each, 0) for each, at in stored.items()):
                log.warning("The topics have lost records that the index holds, so it will be rebuilt")
                database.remove(self._path)
                return
            reached = {each: max(start, stored.get(each, 0)) for each, start in known.starts.items()}
            consumer.assign([TopicPartition(prefix + topic, part, at) for (topic, part), at in reached.items()])
            self._obeyed = None
            self._obey(writer)
            writer.trim(known.starts)
            writer.add([], {}, _covers(reached, known.ends))
            _report(-math.inf)

            due: Survey | None = known  # the oldest that the index has yet to cover
            first, surveyed_at = known, time.monotonic()
            while inode is not None and self._inode() == inode:
                entries, receipts, progress = self._read(consumer.consume(_BATCH, _BATCH_SECONDS))
                reached |= progress
                self._obey(writer)
                covered = next((each for each in (known, due) if each and _covers(reached, each.ends)), None)
                writer.add(entries, progress, _covers(reached, first.ends), receipts)
                if covered and due:
                    _report(covered.began_at)
                    due = None if covered is known else known
                self._clean_files(db)
                if time.monotonic() - surveyed_at > _SURVEY_SECONDS:
                    latest = survey(self._admin, prefix)
                    same_ids = (latest.topic_ids, latest.receipts_id) == (known.topic_ids, known.receipts_id)
                    if not same_ids or latest.ends.keys() != known.ends.keys():
                        return
                    writer.trim(latest.starts)
                    due, known, surveyed_at = due or latest, latest, time.monotonic()
            database.remove(self._path)  # first, or closing would write the log into whatever is there now

    def _obey(self, writer: IndexWriter) -> None:
        if (change := self._registry.last_change) != self._obeyed:
            writer.obey(removed := all_removed(self._registry))
            self._obeyed, self._fingerprints = change, _fingerprints(removed)

    def _clean_files(self, db: sqlite3.Connection) -> None:
        """It takes long for a large index, and gives way to a further removal, for which queries wait."""
        if time.monotonic() < self._clean_from:
            return
        obeyed = self._obeyed

        def is_more_removed() -> bool:
            nonlocal obeyed
            seen, obeyed = obeyed, self._registry.last_change
            return seen != obeyed and self._fingerprints != _fingerprints(all_removed(self._registry))

        try:
            if not purge.clean_files(db, is_more_removed):
                warn_seldom("The index's files still hold what was removed, and will be cleaned in a moment")
        except sqlite3.Error as error:
            if not database.may_pass(error):
                raise
            log.error("The index's files could not be cleaned of what was removed", extra=fields(cause=str(error)))
            self._clean_from = time.monotonic() + _CLEANING_RETRY_SECONDS

    def _read(self, records: list[Any]) -> tuple[list[IndexEntry], list[Receipt], dict[Log, int]]:
        entries, receipts, progress = [], [], {}
        for record in records:
            topic, partition, offset = self._topics[record.topic()], record.partition(), record.offset()
            if record.error():  # the end of a partition
                progress[topic, partition] = offset
                continue
            progress[topic, partition] = offset + 1
            try:
                if topic == "receipts":
                    receipts.append(receipt_of(partition, offset, record.value()))
                else:
                    headers = kafka.headers_of(record)[0]
                    entries.append(entry_of(topic, partition, offset, record.timestamp()[1], record.value(), headers))
            except UNREADABLE:
                where = fields(topic=topic, partition=partition, offset=offset)
                log.warning("The index left out an unreadable record", extra=where)
        return entries, receipts, progress

    def _inode(self) -> int | None:
        """None if the file has been deleted or emptied."""
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return None
        return status.st_ino if status.st_size else None


def _fingerprints(removed: dict[str, Removals]) -> dict[str, int]:
    return {workspace: fingerprint(each) for workspace, each in removed.items()}


def _covers(reached: dict[Log, int], ends: dict[Log, int]) -> bool:
    return all(reached[each] >= end for each, end in ends.items())


def _report(complete_at: float) -> None:
    os.write(1, b"%f\n" % complete_at)


def main() -> None:
    values, file = children.take_job(tuple[dict[str, Any], str], niceness=19)
    settings, path = KafkaSettings(**values), Path(file)
    logs.configure(settings.log_level)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # the indexer of a killed ingress may not have gone yet
            Follower(settings, path).run()
    except Exception as error:
        logs.exit_now("The indexer failed", error)


if __name__ == "__main__":
    main()
