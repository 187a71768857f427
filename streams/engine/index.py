"""A local index of a global table. Every instance derives its own, so it costs the changelog nothing."""

from itertools import islice

from streams.engine.batch import Buffer, after
from streams.engine.store import Derivation

LEAST_PREFIX = 16  # bytes. Uncommitted entries are grouped by so many, so a look-up need not go through them all.


class Index:
    def __init__(self, buffer: Buffer, derivation: Derivation) -> None:
        self._buffer = buffer
        self._prefix, self._table_prefix, _, self._changes = derivation
        buffer.store.keep_index(derivation)

    def write_row(self, key: bytes, value: bytes | None) -> None:
        """Put a row of the table, or delete it. The table's own `put` is only for a row whose entries stay the same."""
        buffer, row = self._buffer, self._table_prefix + key
        gone, come = self._changes(key, buffer.get(row), value)
        buffer.put(row, value)
        for entries, present in ((gone, False), (come, True)):
            for entry in entries:
                stored = self._prefix + entry
                buffer.open.indexed.setdefault(stored[: 1 + LEAST_PREFIX], {})[stored] = present

    def find(self, prefix: bytes, most: int) -> list[bytes]:
        """Any `most` of the entries that begin so, or all if there are fewer. Only within a transaction."""
        if len(prefix) < LEAST_PREFIX:
            raise ValueError(f"a look-up needs at least {LEAST_PREFIX} bytes")
        buffer, start = self._buffer, self._prefix + prefix
        group = start[: 1 + LEAST_PREFIX]
        newest, flying = buffer.open.indexed.get(group, {}), buffer.flying_indexed.get(group, {})
        stored = buffer.store.scan(start, after(start))
        if not (newest or flying):
            return [key[1:] for key, _ in islice(stored, most)]
        sources = (
            (key for key, present in newest.items() if present and key.startswith(start)),
            (key for key, present in flying.items() if present and key.startswith(start) and key not in newest),
            (key for key, _ in stored if key not in newest and key not in flying),
        )
        return [key[1:] for key in islice((key for source in sources for key in source), most)]
