"""The exceptions to a queue's position, by story: which are ready, which wait for a time, and what is unsaved."""

import heapq
from bisect import insort
from collections import OrderedDict
from collections.abc import Iterator

from streams.delivery.queue import entries
from streams.delivery.queue.entries import HELD, ITEM, Entries, Held, Item, key_of


class Group:
    """A story's unsettled messages, or a key's."""

    __slots__ = ("due", "held", "items", "key")

    def __init__(self, key: bytes) -> None:
        self.key = key
        self.items: list[Item] = []  # by offset
        self.held: Held | None = None
        self.due = 0  # when the first of its items that are out or delayed comes back

    def item_at(self, offset: int) -> Item | None:
        return next((item for item in self.items if item.head.offset == offset), None)


class Groups:
    def __init__(self, table: Entries) -> None:
        """Loads them. Each must then be scheduled."""
        self.all: dict[bytes, Group] = {}
        self.ready: OrderedDict[bytes, Group] = OrderedDict()  # in the order of their turns
        self.item_count = 0
        self.unsaved: dict[bytes, Item | Held | None] = {}
        self._table = table
        self._due: list[tuple[int, bytes]] = []  # a heap. An entry counts only if its group still has that time.
        for _, value in table.scan(ITEM):
            item = entries.decode_item(value)
            self.open(item.head.group).items.append(item)
            self.item_count += 1
        for key, value in table.scan(HELD):
            self.open(key[len(HELD) :]).held = entries.decode_held(value)

    def open(self, key: bytes) -> Group:
        """A new one is ready."""
        if (group := self.all.get(key)) is None:
            group = self.all[key] = self.ready[key] = Group(key)
        return group

    def add(self, group: Group, item: Item) -> None:
        insort(group.items, item, key=lambda each: each.head.offset)
        self.item_count += 1
        self.changed(item)

    def changed(self, item: Item) -> None:
        self.unsaved[key_of(ITEM, item.head)] = item

    def remove(self, group: Group, item: Item) -> None:
        group.items.remove(item)
        self.item_count -= 1
        self.unsaved[key_of(ITEM, item.head)] = None

    def hold(self, group: Group, held: Held | None) -> None:
        group.held = self.unsaved[HELD + group.key] = held

    def schedule(self, group: Group) -> None:
        due = min([item.until for item in group.items if item.until], default=0)
        if not due and (group.items or group.held):
            self.ready.setdefault(group.key, group)
        else:
            self.ready.pop(group.key, None)
            if not due:
                del self.all[group.key]
            elif due != group.due:
                heapq.heappush(self._due, (due, group.key))
        group.due = due
        if len(self._due) > 2 * len(self.all) + 1000:  # acks leave their entries behind, for up to twelve hours
            self._due = sorted((each.due, key) for key, each in self.all.items() if each.due)

    @property
    def next_due(self) -> int | None:
        return self._due[0][0] if self._due else None

    def come_due(self, now: int) -> Iterator[Group]:
        while self._due and self._due[0][0] <= now:
            due, key = heapq.heappop(self._due)
            if (group := self.all.get(key)) and group.due == due:
                yield group

    def save(self) -> None:
        for key, value in self.unsaved.items():
            if value is None:
                self._table.delete(key)
            else:
                self._table.put(key, entries.encode(value))
        self.unsaved.clear()
