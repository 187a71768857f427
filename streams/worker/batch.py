"""What one transaction will write, and the buffer through which tables see it early."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice

from streams.attestation import ReplyTo
from streams.records import Headers, Reply
from streams.worker import entries
from streams.worker.store import Store

MAX_RECORDS = 2000
MAX_BYTES = 8 << 20
_IDS_PER_PACK = 500
ANY_PARTITION = -1

Output = tuple[str, bytes, bytes | None, int, Headers | None]  # topic, value, key, partition, headers


class PartitionChanges:
    __slots__ = ("entries", "ids", "latest", "next")

    def __init__(self) -> None:
        self.entries: dict[bytes, bytes | None] = {}
        self.ids: dict[bytes, bytes] = {}
        self.latest = 0  # the newest record time
        self.next = 0  # the intake offset reached

    def packs(self, partition: int) -> Iterator[tuple[bytes, bytes]]:
        """The new ids as a few changelog entries, not one each."""
        ids = iter(self.ids.items())
        for number in range(-(-len(self.ids) // _IDS_PER_PACK)):
            pack = entries.encode_pack(dict(islice(ids, _IDS_PER_PACK)))
            yield entries.pack_key(partition, self.latest, self.next, number), pack


class Batch:
    __slots__ = ("bytes", "oldest", "outputs", "partitions", "reached", "records", "replies", "verdicts", "written")

    def __init__(self) -> None:
        self.written: dict[bytes, bytes] = {}  # every table write, for reads
        self.partitions: defaultdict[int, PartitionChanges] = defaultdict(PartitionChanges)
        self.reached: dict[int, int] = {}  # the next offset of each intake partition
        self.outputs: list[Output] = []
        self.replies: defaultdict[ReplyTo, list[Reply]] = defaultdict(list)
        self.verdicts: Counter[tuple[str | None, int, str]] = Counter()  # by workspace, status and rule
        self.records = 0
        self.bytes = 0
        self.oldest: int | None = None  # the earliest append time

    @property
    def full(self) -> bool:
        return self.records >= MAX_RECORDS or self.bytes >= MAX_BYTES


class Buffer:
    """Reads see the open batch, then the batch in flight, then the disk."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.open = Batch()
        self.flying: dict[bytes, bytes] = {}
        self.changes = PartitionChanges()  # of the partition being judged

    def turn_to(self, partition: int) -> PartitionChanges:
        self.changes = self.open.partitions[partition]
        return self.changes

    def get(self, key: bytes) -> bytes | None:
        return self.open.written.get(key) or self.flying.get(key) or self.store.get(key)

    def put(self, key: bytes, value: bytes) -> None:
        self.open.written[key] = self.changes.entries[key] = value

    def put_id(self, key: bytes, value: bytes) -> None:
        self.open.written[key] = self.changes.ids[key] = value

    def take(self) -> Batch:
        batch, self.open = self.open, Batch()
        self.flying = batch.written
        return batch
