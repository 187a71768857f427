"""A process's copy of the registry, kept current by a thread."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import cached_property

from streams import kafka
from streams.bus.logs import fields, log
from streams.bus.runtime import SharedRefresh
from streams.bus.settings import KafkaSettings, SetupError
from streams.bus.topic_specs import Topics
from streams.gateway.grants import Terms
from streams.gateway.verdict import quote, refusal
from streams.kafka import KafkaException, Message
from streams.registry.model import (
    Connection,
    Entry,
    LinkMarks,
    Principal,
    PushSetup,
    StoryMarks,
    Workspace,
    decode_entry,
    require_known_version,
)
from streams.registry.removals import Removals
from streams.registry.vendor_schemas.entry import VendorSchema
from streams.wire import bus_record
from streams.wire.bus_record import BusRecord

_RECORDS_AT_ONCE = 500


class Registry:
    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self.workspaces: dict[str, Workspace] = {}
        self.deleted_workspaces: dict[str, Workspace] = {}
        self.marked: dict[str, dict[str, StoryMarks]] = {}  # by workspace and story id
        self.marked_links: dict[str, dict[str, LinkMarks]] = {}  # by workspace and link id
        self.connections: dict[str, Connection] = {}
        self.terms: dict[str, Terms] = {}
        self.schemas: dict[str, Mapping[str, VendorSchema]] = {}  # by workspace and type, without the deleted
        self.deleted_schemas: dict[str, VendorSchema] = {}  # by key
        self.principals: dict[Principal, str] = {}
        self.issuers: set[str] = set()
        self.last_change = -1  # the offset of the newest entry, apart from the bus's record
        self.bus: BusRecord | None = None
        self.push_setup: PushSetup | None = None
        self.on_bus_record: Callable[[BusRecord], None] = lambda _: None  # before any waiter goes on
        self.on_failure: Callable[[BaseException], None] = lambda _: None
        self._failure: BaseException | None = None
        self._members: defaultdict[str, set[str]] = defaultdict(set)  # client ids, by workspace
        self._removals: dict[str, Removals] = {}
        self._changing_removals = threading.Lock()
        self._topic = Topics.of(settings).registry
        self._reached = 0
        self._progress = threading.Condition()
        self._closing = False
        self._refresh = SharedRefresh()
        self._thread = threading.Thread(target=self._follow, name="registry", daemon=True)

    @cached_property
    def admin(self) -> kafka.Admin:
        return kafka.admin(self.settings)

    @property
    def record(self) -> BusRecord:
        """The bus's, for a process that has enrolled."""
        assert self.bus is not None
        return self.bus

    def start(self) -> None:
        """Load the registry, and keep following it. The topic must exist. Raises RefusalError or SetupError."""
        if self._thread.ident is None:
            self._thread.start()
        self.catch_up()

    def workspace(self, name: str) -> Workspace:
        """With the default policy if it is not here yet: compaction can leave it behind its connections."""
        return self.workspaces.get(name) or self.deleted_workspaces.get(name) or Workspace(name, 0)

    def existing_workspace(self, name: str) -> Workspace:
        """Raises RefusalError."""
        if name not in self.workspaces:
            raise refusal("route.not_found", f"There is no workspace {quote(name)}.")
        return self.workspaces[name]

    def all_workspaces(self) -> list[Workspace]:
        """With the deleted."""
        return list((self.deleted_workspaces | self.workspaces).values())

    def schemas_of(self, workspace: str) -> Mapping[str, VendorSchema]:
        """By message type. The result never changes."""
        return self.schemas.get(workspace, {})

    def removals(self, workspace: str) -> Removals:
        """As they are now. The result never changes."""
        if (known := self._removals.get(workspace)) is None:
            with self._changing_removals:
                entry, stories = self.workspace(workspace), dict(self.marked.get(workspace, ()))
                version = entry.reset_at + sum(each.erased_at + each.reset_at for each in stories.values())
                links = dict(self.marked_links.get(workspace, ()))
                version += sum(each.up_to for each in links.values())
                known = Removals(
                    entry.reset_at, entry.predecessor_ended_at, stories, version, links, entry.reset_stamped
                )
                if version or workspace in self.workspaces:  # or any name that is asked about would be remembered
                    self._removals[workspace] = known
        return known

    def live_connections(self, workspace: str | None = None) -> list[Connection]:
        """Oldest first, without the deleted."""
        live = [each for each in list(self.connections.values()) if each.deleted_at is None]
        return sorted((each for each in live if workspace in (None, each.workspace)), key=lambda each: each.created_at)

    def catch_up(self, timeout: float = kafka.TIMEOUT, *, with_open: bool = False) -> None:
        """Block until every change committed before the call is here. Raises RefusalError.

        An open transaction hides the changes behind it. `with_open` waits for those too, and so for its end.
        """
        try:
            end = kafka.offsets(self.admin, self._topic, [0], stable=not with_open, timeout=timeout)[0]
        except KafkaException as error:
            raise refusal("registry.unavailable", f"Kafka did not answer ({error.args[0].name()}).") from None
        self.wait_for(end, timeout)

    def wait_for(self, offset: int, timeout: float) -> None:
        with self._progress:
            reached = self._progress.wait_for(lambda: self._reached >= offset or self._failure, timeout)
        if self._failure:
            raise SetupError(f"The registry cannot be read. {self._failure}") from self._failure
        if not reached:
            raise refusal("registry.unavailable", "The registry topic could not be read to its end.")

    async def refresh(self, timeout: float = 2) -> None:
        """`catch_up` for the event loop."""
        await self._refresh.join(lambda: asyncio.to_thread(self.catch_up, timeout))

    def close(self) -> None:
        self._closing = True
        if self._thread.is_alive():
            self._thread.join()

    def _follow(self) -> None:
        try:
            config = {"enable.partition.eof": True, "fetch.wait.max.ms": 1000}
            with closing(kafka.reader(self.settings, config)) as consumer:
                consumer.assign([kafka.TopicPartition(self._topic, 0, kafka.OFFSET_BEGINNING)])
                for records in kafka.follow(consumer, _RECORDS_AT_ONCE):
                    if self._closing:
                        break
                    for record in records:
                        self._take(record)
                    if not records:
                        self._reach(consumer.positions()[0].offset)
        except BaseException as error:  # a copy that has stopped would go on admitting what was revoked
            with self._progress:
                self._failure = error
                self.on_failure(error)
                self._progress.notify_all()

    def _take(self, record: Message) -> None:
        offset = record.offset() or 0
        if record.error() is None:
            self._read(record.key(), record.value() or b"", offset)
            offset += 1
        self._reach(offset)

    def _reach(self, offset: int) -> None:
        with self._progress:
            self._reached = max(self._reached, offset)
            self._progress.notify_all()

    def _read(self, key: bytes | None, value: bytes, offset: int) -> None:
        if key == bus_record.KEY:
            self.bus = bus_record.decode(value)
            self.on_bus_record(self.bus)
            return
        try:
            entry = decode_entry(value)
        except (ValueError, RecursionError):
            require_known_version(key or b"", value)
            log.error("Ignored an unreadable registry entry", extra=fields(offset=offset))
            return
        if isinstance(entry, PushSetup):
            self.push_setup = entry
        else:
            self._put(entry)
            self.last_change = offset

    def _put_schema(self, entry: VendorSchema) -> None:
        held = {**self.schemas_of(entry.workspace), entry.message_type: entry}
        if entry.text is None:
            self.deleted_schemas[entry.key] = held.pop(entry.message_type)
        else:
            self.deleted_schemas.pop(entry.key, None)
        self.schemas[entry.workspace] = held

    def _put(self, entry: Entry) -> None:
        if isinstance(entry, VendorSchema):
            self._put_schema(entry)
            return
        if isinstance(entry, LinkMarks):
            with self._changing_removals:
                self.marked_links.setdefault(entry.workspace, {})[entry.link_id] = entry
                self._removals.pop(entry.workspace, None)
            return
        if isinstance(entry, StoryMarks):
            with self._changing_removals:
                self.marked.setdefault(entry.workspace, {})[entry.story_id] = entry
                self._removals.pop(entry.workspace, None)
            return
        if isinstance(entry, Workspace):
            living, deleted = self.workspaces, self.deleted_workspaces
            with self._changing_removals:
                (deleted if entry.deleted else living)[entry.name] = entry
                (living if entry.deleted else deleted).pop(entry.name, None)
                self._removals.pop(entry.name, None)
            affected = [self.connections[client_id] for client_id in self._members.get(entry.name, ())]
        else:
            self._members[entry.workspace].add(entry.client_id)
            affected = [entry]
        for connection in affected:
            self.terms[connection.client_id] = connection.terms(self.workspace(connection.workspace))
            self.connections[connection.client_id] = connection
            if principal := connection.principal:
                rival = self.connections.get(self.principals.get(principal, ""))
                if rival is None or rival.created_at <= connection.created_at:
                    self.principals[principal] = connection.client_id
                self.issuers.add(principal.issuer)
