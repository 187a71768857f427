"""An instance's RocksDB: a copy of the changelog's committed entries, for all partitions."""

import fcntl
import threading
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import rocksdict

from streams.bus.clock import now_ms
from streams.bus.logs import fields, log
from streams.bus.settings import SetupError
from streams.engine.state import disk
from streams.engine.state.database import Database, KeyRange, after, usual_options
from streams.engine.state.kept_replies import KeptReplies
from streams.engine.stream_topics import StreamTopics
from streams.wire import changelog
from streams.wire.changelog import APPLIED, ORIGIN, PACK, PURGE, Origin, partition_key, split_timed

_BLOCK_CACHE = 32 << 20
_ROWS_PER_WRITE = 2000

Entries = Mapping[bytes, bytes | None]
IndexWrites = dict[bytes, dict[bytes, bool]]  # by the entries' first bytes: whether each is now present
# From a row's key, old value and new value: the entries of an index that go, and those that come.
IndexChanges = Callable[[bytes, bytes | None, bytes | None], tuple[Iterable[bytes], Iterable[bytes]]]


class Derivation(NamedTuple):
    """How an index follows from a table. Its entries are keys alone, and are never in the changelog."""

    prefix: bytes
    table_prefix: bytes
    version: int  # a store with another is indexed again
    changes: IndexChanges


def _options(cache: rocksdict.Cache) -> rocksdict.Options:
    blocks = rocksdict.BlockBasedOptions()
    blocks.set_block_cache(cache)
    blocks.set_bloom_filter(10, False)  # nearly every key looked up is new
    options = usual_options(blocks)
    options.set_memtable_prefix_bloom_ratio(0.05)
    options.set_memtable_whole_key_filtering(True)
    return options


class Store(Database):
    """Never holds what Kafka has not committed. After a rebuild, the next take-over fills it from the changelog."""

    def __init__(self, data_dir: Path, topics: StreamTopics) -> None:
        """Raises SetupError."""
        try:
            data_dir.mkdir(parents=True, exist_ok=True)
            self._lock_file = (data_dir / "worker.lock").open("w")
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(f"Another worker is using {data_dir}. Give each its own SOMGATE_DATA_DIR.") from None
        except OSError as error:
            raise disk.unusable(data_dir, error) from None
        self._topics = topics
        self._applying = threading.Lock()
        self._cache = rocksdict.Cache(_BLOCK_CACHE)
        self._derivations: list[Derivation] = []
        self.shared_prefixes: set[int] = set()  # of the tables whose rows keep their highest version
        self.kept_replies = KeptReplies()
        self.replays = 0  # how often the indexes have changed by other means than the buffer
        self._found_indexes: dict[str, int] = {}
        self._kept_indexes: dict[str, int] = {}
        super().__init__("local store", data_dir / "rocksdb", data_dir / "rebuild", _options(self._cache))

    def _check_origin(self) -> str | None:
        if (stored := self._db.get(ORIGIN)) is None:
            self._db[ORIGIN] = self._origin()
            return None
        origin = changelog.decode_origin(stored)
        if origin.format != changelog.FORMAT:
            return f"it has format {origin.format}"
        if origin.changelog_id != self._topics.changelog.id:
            return "it is from another cluster or changelog"
        if origin.restored_at != self._topics.restored_at:
            return "the bus has been restored from a backup"
        if now_ms() - origin.current_at > self._topics.tombstone_ms:
            return "it is older than the changelog's tombstones"
        self._found_indexes = origin.indexes
        return None

    def _origin(self) -> bytes:
        topics = self._topics
        return changelog.encode(
            Origin(changelog.FORMAT, topics.changelog.id, now_ms(), topics.restored_at, self._kept_indexes)
        )

    def keep_index(self, derivation: Derivation) -> None:
        """From now on. If the store's last user did not keep it, this blocks while it is made from the table."""
        name = derivation.prefix.decode("latin-1")
        if self._found_indexes.get(name) != derivation.version:
            self._index_afresh(derivation)
        self._derivations.append(derivation)
        self._kept_indexes[name] = derivation.version

    def _index_afresh(self, derivation: Derivation) -> None:
        prefix, table_prefix, _, changes = derivation
        stale = self.scan(prefix, after(prefix))
        while some := list(islice(stale, _ROWS_PER_WRITE)):
            with self._writing() as batch:
                for key, _ in some:
                    batch.delete(key)
        rows, count = self.scan(table_prefix, after(table_prefix)), 0
        while some := list(islice(rows, _ROWS_PER_WRITE)):
            if count % (50 * _ROWS_PER_WRITE) == 0:
                table = table_prefix.decode("latin-1")
                log.info("Indexing a table of the local store", extra=fields(table=table, done=count))
            with self._writing() as batch:
                for key, value in some:
                    for entry in changes(key[1:], None, value)[1]:
                        batch.put(prefix + entry, b"")
            count += len(some)

    def applied(self, partition: int) -> int:
        return int(self.get(partition_key(APPLIED, partition)) or 0)

    def apply(
        self,
        changes: Entries,
        applied: Mapping[int, int],
        unpacked: Mapping[bytes, bytes] | None = None,
        indexed: IndexWrites | None = None,
    ) -> None:
        """Write changelog entries and the offsets that they reach, atomically.

        The committer passes what its packs hold, and what the indexes gain and lose. A replay works both out here.
        """
        purges: list[KeyRange] = []
        with self._applying, self._writing(purges) as batch:
            put = batch.put
            if outdated := self._outdated(changes):
                changes, indexed = {key: value for key, value in changes.items() if key not in outdated}, None
            for key, value in changes.items():
                if value is not None:
                    put(key, value)
                elif key.startswith(PURGE):
                    purges.append((key[1:], after(key[1:])))
                else:
                    batch.delete(key)
                    for expired in self._keys_only_in(key):
                        batch.delete(expired)
            for key, value in (self._newest_in_packs(changes) if unpacked is None else unpacked).items():
                put(key, value)
            if indexed is None:
                self._derive(changes, batch)
            else:
                for alike in indexed.values():
                    for key, present in alike.items():
                        if present:
                            put(key, b"")
                        else:
                            batch.delete(key)
            for partition, offset in applied.items():
                put(partition_key(APPLIED, partition), b"%d" % offset)
            put(ORIGIN, self._origin())
        if indexed is None:
            self.replays += 1

    def _outdated(self, changes: Entries) -> set[bytes]:
        """Partitions replay in any order, so a shared row's earlier version can arrive after a later one."""
        if not (shared := self.shared_prefixes) or not (keys := [key for key in changes if key[0] in shared]):
            return set()
        return {key for key, held in zip(keys, self._db.get(keys), strict=True) if is_older(changes[key], held)}

    def free_memory(self) -> None:
        """Empties RocksDB's write buffer and block cache. What a rebuild leaves there is of no use to processing."""
        try:
            self._db.flush(wait=True)
        except Exception as error:
            self._failed(error)
        self._cache.set_capacity(0)
        self._cache.set_capacity(_BLOCK_CACHE)

    def _derive(self, changes: Entries, batch: rocksdict.WriteBatch) -> None:
        put = batch.put
        for prefix, table_prefix, _, changes_of in self._derivations:
            table, added = table_prefix[0], list[bytes]()
            keys = [key for key in changes if key[0] == table]
            for key, old in zip(keys, self._db.get(keys), strict=True):
                gone, come = changes_of(key[1:], old, changes[key])
                for entry in gone:
                    batch.delete(prefix + entry)
                added += come
            for entry in sorted(added):  # RocksDB inserts neighbours faster
                put(prefix + entry, b"")

    def _keys_only_in(self, pack_key: bytes) -> list[bytes]:
        """A key may have been put anew since it expired, and then it stays."""
        if not pack_key.startswith(PACK) or (stored := self._db.get(pack_key)) is None:
            return []
        pack = changelog.decode_pack(stored)
        return [key for key, held in zip(pack, self._db.get(list(pack)), strict=True) if held == pack[key]]

    def _newest_in_packs(self, changes: Entries) -> dict[bytes, bytes]:
        """Partitions replay in any order, so an expired value of a key can arrive after a later one."""
        unpacked: dict[bytes, bytes] = {}
        for key, value in changes.items():
            if value is not None and key.startswith(PACK):
                pack = changelog.decode_pack(value)
                for again in pack.keys() & unpacked.keys():
                    pack[again] = max(pack[again], unpacked[again], key=_time_of)
                unpacked |= pack
        for key, held in zip(unpacked, self._db.get(list(unpacked)), strict=True):
            if held is not None:
                unpacked[key] = max(unpacked[key], held, key=_time_of)
        return unpacked

    def close(self) -> None:
        super().close()
        self._lock_file.close()


def is_older(value: bytes | None, held: bytes | None) -> bool:
    """Of a shared table's row. Its values begin with their version."""
    return value is not None and held is not None and value < held


def _time_of(timed: bytes) -> int:
    return split_timed(timed)[1]
