"""Single requests to a broker, through aiokafka, for what librdkafka does not tell, and what their refusals mean.

Those that are no coroutines block, in an event loop too, and raise one of ERRORS.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from io import BytesIO
from typing import Any, NamedTuple, TypeVar

from aiokafka import AIOKafkaClient, errors
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.admin import DescribeGroupsRequest
from aiokafka.protocol.api import Request, RequestStruct, Response, ResponseHeader_v0
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.group import JoinGroupRequest, LeaveGroupRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.types import CompactArray, CompactString, Int16, Int32, Schema, TaggedFields
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import decode_varint as decode_varint  # for the reader of raw batches

from streams.bus.logs import warn_seldom
from streams.bus.settings import KafkaSettings
from streams.kafka.admin_client import Address
from streams.kafka.security import aiokafka_options

CLIENT_ID = "somgate"
ERRORS = (errors.KafkaError, OSError)  # a time-out is an OSError
_RETRY_SECONDS = 1  # as Amazon asks of a client whose connection MSK refuses
_GROUP_COORDINATOR = 0
_USUAL_LEAST_SECONDS = 6
_FETCH_BYTES = 1 << 20
_TEXT = CompactString("utf-8")
_FEATURES = CompactArray(("name", _TEXT), ("least", Int16), ("most", Int16), ("tags", TaggedFields))

T = TypeVar("T")


class Connector:
    """Opens connections that have logged in. Making one blocks and raises as `aiokafka_options` does."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._options = aiokafka_options(settings)
        self.seeds: list[Address] = [each[:2] for each in collect_hosts(self._options.pop("bootstrap_servers"))]

    async def connect(self, address: Address, timeout_ms: int) -> Any:
        return await create_conn(*address, client_id=CLIENT_ID, request_timeout_ms=timeout_ms, **self._options)


async def keep_connecting(connect: Callable[[], Awaitable[None]]) -> None:
    """aiokafka gives each bootstrap server one try. The caller bounds the wait."""
    while True:
        try:
            return await connect()
        except errors.KafkaConnectionError as error:
            warn_seldom("Connecting to Kafka failed, and is tried again", cause=str(error))
            await asyncio.sleep(_RETRY_SECONDS)


def _run(work: Coroutine[Any, Any, T]) -> T:
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()


def _ask(settings: KafkaSettings, questions: Callable[[Any], Awaitable[T]], seconds: float) -> T:
    """Gives `questions` a connected AIOKafkaClient."""

    async def connected() -> T:
        client = AIOKafkaClient(client_id=CLIENT_ID, **aiokafka_options(settings))
        try:
            async with asyncio.timeout(seconds):
                await keep_connecting(client.bootstrap)
                return await questions(client)
        finally:
            await client.close()

    return _run(connected())


def _ask_each(settings: KafkaSettings, brokers: Mapping[int, Address], request: Any, seconds: float) -> dict[int, Any]:
    """Each broker's response, or one of ERRORS. They are asked side by side, so one that hangs holds up no other."""
    connector = Connector(settings)

    async def one(address: Address) -> Any:
        try:
            async with asyncio.timeout(seconds):
                with closing(await connector.connect(address, int(seconds * 1000))) as connection:
                    return await connection.send(request)
        except ERRORS as error:
            return error

    async def every() -> list[Any]:
        return await asyncio.gather(*map(one, brokers.values()))

    return dict(zip(brokers, _run(every()), strict=True))


def silent(settings: KafkaSettings, brokers: Mapping[int, Address], seconds: float) -> list[Address]:
    """The brokers that give no answer after a login at their own address."""
    answers = _ask_each(settings, brokers, MetadataRequest([]), seconds)
    return [brokers[node] for node, answer in answers.items() if isinstance(answer, Exception)]


class _Versions(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 18, 3
    SCHEMA = Schema(
        ("error_code", Int16),
        ("api_keys", CompactArray(("key", Int16), ("least", Int16), ("most", Int16), ("tags", TaggedFields))),
        ("throttle_time_ms", Int32),
        ("tags", TaggedFields),
    )


class _VersionsStruct(RequestStruct):  # type: ignore[misc]
    """aiokafka stops at version 2, which has no features."""

    API_KEY, API_VERSION, FLEXIBLE_VERSION, RESPONSE_TYPE = 18, 3, True, _Versions
    SCHEMA = Schema(("software_name", _TEXT), ("software_version", _TEXT), ("tags", TaggedFields))

    def parse_response_header(self, read_buffer: BytesIO) -> Any:
        return ResponseHeader_v0.decode(read_buffer)  # this one response never has a flexible header


class _VersionsRequest(Request[_VersionsStruct]):  # type: ignore[misc]
    API_KEY = 18

    def build(self, request_struct_class: type[_VersionsStruct]) -> _VersionsStruct:
        return request_struct_class("somgate", "1", {})


class Abilities(NamedTuple):
    api_keys: frozenset[int]
    features: Mapping[str, int]  # the highest level of each


def abilities(
    settings: KafkaSettings, brokers: Mapping[int, Address], seconds: float
) -> dict[int, Abilities | Exception]:
    """Each broker's answer to ApiVersions, or why it gave none."""
    answers = _ask_each(settings, brokers, _VersionsRequest(), seconds)
    return {node: each if isinstance(each, Exception) else _abilities_in(each) for node, each in answers.items()}


def _abilities_in(answer: Any) -> Abilities | Exception:
    if answer.error_code:
        return errors.for_code(answer.error_code)()  # type: ignore[no-any-return]
    features = _FEATURES.decode(BytesIO(answer.tags[0])) if 0 in answer.tags else []
    return Abilities(frozenset(key for key, *_ in answer.api_keys), {name: most for name, _, most, _ in features})


def batches(settings: KafkaSettings, leader: int, topic: str, partition: int, span: range, seconds: float) -> list[Any]:
    """The log's own batches at these offsets, with the markers that consumers are not shown. Raises PermissionError."""

    async def fetch(client: Any) -> list[Any]:
        at, found = span.start, []
        while at < span.stop:
            request = FetchRequest(100, 1, _FETCH_BYTES, 0, [(topic, [(partition, at, _FETCH_BYTES)])])
            ((_, ((_, code, *_, log),)),) = (await client.send(leader, request)).topics
            if code == errors.TopicAuthorizationFailedError.errno:
                raise PermissionError(topic)
            if code:
                raise errors.for_code(code)()
            fetched = MemoryRecords(log)
            while at < span.stop and fetched.has_next():
                found.append(fetched.next_batch())
                at = found[-1].next_offset
        return found

    return _ask(settings, fetch, seconds)


def group_members(settings: KafkaSettings, groups: Iterable[str], seconds: float) -> list[tuple[str, str, str]]:
    """Each one's group, client id and host.

    Not through librdkafka, which can abort the process if a broker fails meanwhile (its issue 4605).
    """

    async def describe(client: Any) -> list[tuple[str, str, str]]:
        found = []
        for group in groups:
            coordinator = await client.coordinator_lookup(_GROUP_COORDINATOR, group)
            answer = await client.send(coordinator, DescribeGroupsRequest([group]))
            code, _, _, _, _, members, *_ = answer.groups[0]
            if code:
                raise errors.for_code(code)()
            found += [(group, client_id, host.lstrip("/")) for _, client_id, host, *_ in members]
        return found

    return _ask(settings, describe, seconds)


def _ask_coordinator(settings: KafkaSettings, group: str, request: Any, harmless: Any, seconds: float) -> bool:
    """Waits for a coordinator that is ready. False if it answers with the `harmless` kind of error."""

    async def ask(client: Any) -> bool:
        while True:
            try:
                answer = await client.send(await client.coordinator_lookup(_GROUP_COORDINATOR, group), request)
                if answer.error_code in (errors.NoError.errno, harmless.errno):
                    return not answer.error_code
                raise errors.for_code(answer.error_code)()
            except errors.BrokerResponseError as error:
                if not error.retriable:
                    raise
            await asyncio.sleep(0.1)

    return _ask(settings, ask, seconds)


def remove_member(settings: KafkaSettings, group: str, member_id: str, seconds: float) -> bool:
    """False if it has left already, or timed out."""
    return _ask_coordinator(settings, group, LeaveGroupRequest(group, member_id), errors.UnknownMemberIdError, seconds)


def try_joining(settings: KafkaSettings, group: str, session_seconds: float, seconds: float) -> None:
    """Kafka checks the right and the timeout, then asks for a second request, which is never sent."""
    request = JoinGroupRequest(group, int(session_seconds * 1000), 1000, "", None, "consumer", [("doctor", b"")])
    _ask_coordinator(settings, group, request, errors.MemberIdRequired, seconds)


def forbids_group(error: BaseException | None) -> bool:
    return isinstance(error, errors.GroupAuthorizationFailedError)


def explain_refusal(error: BaseException | None, group: str, session_seconds: float) -> tuple[str, str] | None:
    """The cause and the advice, for an error that only an operator can end."""
    if forbids_group(error):
        return (
            f"Kafka does not let this user join the group {group}.",
            "Grant it Read on the groups that start with the topic prefix: see 'Kafka ACLs' in docs/clusters.md.",
        )
    if not isinstance(error, errors.InvalidSessionTimeoutError):
        return None
    default = f" Kafka's own least is {_USUAL_LEAST_SECONDS} s." if session_seconds < _USUAL_LEAST_SECONDS else ""
    return (
        f"The brokers refuse a session timeout of {session_seconds:g} s.",
        "Set SOMGATE_SESSION_TIMEOUT_SECONDS between their group.min.session.timeout.ms and "
        f"group.max.session.timeout.ms. Or change those to allow {int(session_seconds * 1000)}, "
        f"and restart the brokers.{default}",
    )
