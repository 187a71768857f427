"""This instance as the owner of its partitions: it passes on requests and arrivals, and trims the copy."""

import asyncio
from collections import Counter, defaultdict, deque
from time import monotonic

from streams import kafka
from streams.bus.clock import now_ms
from streams.delivery import metrics
from streams.delivery.copy.erased import is_removed
from streams.delivery.copy.local_copy import ACCEPTED, REFUSED, Arrivals
from streams.delivery.owned_partition import OwnedPartition, PendingBytes
from streams.delivery.push.pushers import Pushers
from streams.delivery.queue.log import Head
from streams.delivery.services import Services
from streams.delivery.serving.admission import QueueAdmission
from streams.delivery.serving.owned_queue import OwnedQueue
from streams.delivery.sharing.guarded_queue import GuardedQueue
from streams.delivery.sharing.shares import Shares
from streams.engine.group.assignment import Assignment, AssignmentListener, Within
from streams.engine.task import Part
from streams.registry.model import Connection
from streams.wire.attestation import ReplyTo
from streams.wire.changelog import Progress
from streams.wire.queue_requests import ALL_LOST, WAITING, QueueRequest, ReadPushes, partition_of_queue
from streams.wire.records import Reply

_TRIM_SECONDS = 2
_PLAN_SECONDS = 0.02  # between looks at all queues, for those whose time has come
_FORGET_SECONDS = 1


class Owner(AssignmentListener):
    app_version = 1  # it added queues of format 2, and stand-ins among the kept snapshots

    def __init__(self, services: Services) -> None:
        self._services = services
        self._admission = QueueAdmission(services.bus.settings, services.app)
        self._admin = self._admission.admin
        self._metered: set[str] = set()  # the consumers that it may have metrics of
        self._trim_at = self._plan_at = 0.0
        self._begin()
        services.follower.on_arrival = self._arrived

    def _begin(self) -> None:
        self._shares = Shares(self._services.app.buffer)
        self._partitions: dict[int, OwnedPartition] = {}
        self._in_turn: deque[OwnedPartition] = deque()
        self._queues: defaultdict[str, dict[str, GuardedQueue]] = defaultdict(dict)  # by workspace and client id
        self._connections: dict[str, Connection] = {}  # these three: as it has followed the registry
        self._removals: dict[str, int] = {}
        self._registry_change: int | None = None
        self._ends_in_kafka: list[int] = []
        self._last_tickets: list[tuple[int, str, int]] = []  # that earlier owners took, by partition and ingress

    async def before_joining(self) -> None:
        self._pushers = Pushers(self._services, self._queue_of)
        self._services.follower.keep_tidy(self._services.registry)
        self._services.follower.start(self._forget_deleted())
        await self._services.follower.catch_up()

    async def _forget_deleted(self) -> None:
        """Apart from the queues, because a counter outlasts its partition's move to another instance."""
        gone: list[Connection] = []
        while True:
            await asyncio.sleep(_FORGET_SECONDS)
            known = map(self._services.registry.connections.__getitem__, self._metered)
            deleted = [each for each in known if each.deleted_at is not None]
            for each in deleted + gone:  # twice, because a transaction in flight may yet count
                metrics.forget(each.workspace, each.client_id)
            self._metered -= {each.client_id for each in deleted}
            gone = deleted

    def resume(self, partition: int, stored: Progress | None) -> Progress:
        """Requests matter only for seconds, so their topic may be made again or cut short."""
        intake = self._services.app.topics.intake
        end = kafka.offsets(self._admin, intake.name, [partition])[partition]
        self._admission.ends_at_takeover[partition] = end
        if stored is None or stored.intake_id != intake.id or stored.next > end:
            return Progress(kafka.offsets(self._admin, intake.name, [partition], earliest=True)[partition])
        return stored

    def assigned(self, assignment: Assignment) -> None:
        services, layout = self._services, self._services.bus.layout
        found = kafka.offsets(self._admin, layout.topics.accepted, range(layout.partitions))
        self._ends_in_kafka = [found[partition] for partition in range(layout.partitions)]
        self._admission.progress, pending = assignment.progress, PendingBytes()
        self._partitions = {each: OwnedPartition(services, each, self._shares, pending) for each in assignment.epochs}
        self._in_turn = deque(self._partitions.values())
        for number, progress in assignment.progress.items():
            self._last_tickets += [(number, ingress, ticket) for ingress, (ticket, _) in progress.senders.items()]

    def revoked(self) -> None:
        for queue in self._all_queues():
            metrics.forget(queue.connection.workspace, queue.connection.client_id, metrics.GAUGES)
        self._pushers.revoked()
        self._begin()

    def take(self, part: Part) -> None:
        for request, size in self._admission.admit(part):
            self._take(request, size)

    def _take(self, request: QueueRequest, size: int) -> None:
        if isinstance(request.ask, ReadPushes):
            steps = self._pushers.answer(request, request.ask)
            self._shares.add(steps, request.workspace, request.partition, request.ask.holder, chore=True)
            return
        self._partitions[request.partition].take(request, size)

    def _take_from_pushers(self, within: Within) -> None:
        inbox = self._pushers.requests.inbox
        while inbox:
            if (request := inbox.popleft()).partition in self._partitions:  # or its pusher has been stopped
                with within(request.partition):
                    self._take(request, 0)

    def _queue_of(self, consumer: Connection) -> OwnedQueue | None:
        queue = self._queues[consumer.workspace].get(consumer.client_id)
        return queue.owned if queue else None

    @property
    def can_wait(self) -> bool:
        """So a confirmation shares the transaction of an ack, and a poll that of its answer."""
        batch = self._services.app.buffer.open
        return not batch.outputs and all(each.status == WAITING for to in batch.replies.values() for each in to)

    def round(self, within: Within) -> None:
        more = False
        self._report_lost(within)
        self._follow_registry(within)
        self._take_from_pushers(within)
        self._pushers.round(within)
        self._in_turn.rotate()
        for partition in self._in_turn:
            if partition.jobs_are_due:
                with within(partition.number):
                    more |= partition.turn_jobs()
        if monotonic() >= self._plan_at:
            self._plan_at, now = monotonic() + _PLAN_SECONDS, now_ms()
            for queue in self._all_queues():
                queue.plan(now)
        if self._shares.round(within) | self._trim() | more:
            self._services.app.wake()

    def _report_lost(self, within: Within) -> None:
        """Or a client whose answer died with the last owner would wait for its ingress's time-out, and pull nothing."""
        while self._last_tickets:
            number, ingress, ticket = self._last_tickets.pop()
            topics, reply = self._services.bus.delivery, Reply(ticket, ALL_LOST, b"%d" % number)
            with within(number):
                for partition in range(topics.found[topics.topics.queue_replies].partitions):  # it reads one of them
                    self._services.replies.send_soon(ReplyTo(ingress, partition), reply, 0)

    def _follow_registry(self, within: Within) -> None:
        """It only notes what has changed. The queues act on it in their workspaces' shares."""
        registry = self._services.registry
        if (change := registry.last_change) == self._registry_change:
            return
        for client_id, connection in list(registry.connections.items()):
            if connection is not self._connections.get(client_id) and connection.role == "consumer":
                self._connections[client_id] = connection
                self._follow(connection)
        for workspace, queues in self._queues.items():
            if (version := registry.removals(workspace).version) != self._removals.get(workspace):
                self._removals[workspace] = version
                for queue in queues.values():
                    queue.change(queue.connection)
        for partition in self._in_turn:
            with within(partition.number):
                partition.jobs.follow_registry()
            partition.registry_change = max(0, change)
        self._pushers.follow_registry(change, self._partitions, within)
        self._registry_change = change

    def _follow(self, connection: Connection) -> None:
        client_id, services = connection.client_id, self._services
        partition = self._partitions.get(partition_of_queue(client_id, services.bus.layout.partitions))
        if partition is None:
            return
        queue = partition.queues.pop(client_id, None) or GuardedQueue(
            services, self._shares, self._admission, partition.number, connection, self._ends_in_kafka
        )
        queue.change(connection)
        if connection.deleted_at is None:
            partition.queues[client_id] = self._queues[connection.workspace][client_id] = queue
            self._metered.add(client_id)
        else:
            self._queues[connection.workspace].pop(client_id, None)

    def _arrived(self, partition: int, stop: int, arrivals: Arrivals) -> None:
        for workspace, heads in arrivals.items():
            if queues := self._queues.get(workspace):
                removals = self._services.registry.removals(workspace)
                kinds = _kinds_of([head for head in heads if not is_removed(removals, head)])
                for queue in queues.values():
                    queue.arrived(partition, stop, kinds)

    def _all_queues(self) -> list[GuardedQueue]:
        return [queue for queues in self._queues.values() for queue in queues.values()]

    def _trim(self) -> bool:
        """What Kafka has removed leaves the copy once it has been counted as expired. Whether there is more."""
        partitions = self._partitions.values()
        if monotonic() < self._trim_at:
            return False
        guarded, done = self._all_queues(), True
        queues = [each.owned.queue for each in guarded if each.owned]
        if len(queues) < len(guarded):  # what the others have counted is not known
            return False
        for source in (ACCEPTED, REFUSED):
            for number, start in enumerate(self._services.follower.starts(source)):
                needed = [offset for each in partitions for offset in each.jobs.needed_from(source, number)]
                needed += [queue.starts[number] for queue in queues] if source == ACCEPTED else []
                done = done and self._services.copy.trim(source, number, min([start, *needed]))
        self._trim_at = monotonic() + (_TRIM_SECONDS if done else 0.02)
        return not done


def _kinds_of(heads: list[Head]) -> list[tuple[Head, int]]:
    """One head for all that a filter cannot tell apart, with their number. So a queue costs an arrival little."""
    keys = [(head.message_type, head.system_id, head.is_restriction, head.ends_story, head.gate) for head in heads]
    examples = dict(zip(keys, heads, strict=True))
    return [(examples[key], count) for key, count in Counter(keys).items()]
