"""Tells which software each broker runs, from its answer to ApiVersions. That takes no right.

A broker does not state its release. Apache Kafka does state the highest metadata.version that it supports,
and each minor release raises that.
"""

import asyncio
from collections.abc import Iterator, Mapping
from io import BytesIO
from typing import Any, NamedTuple

from aiokafka.errors import for_code
from aiokafka.protocol.api import Request, RequestStruct, Response, ResponseHeader_v0
from aiokafka.protocol.types import CompactArray, CompactString, Int16, Int32, Schema, TaggedFields

from streams import broker_requests
from streams.findings import Finding, Status
from streams.settings import KafkaSettings

_PATIENCE = 5
_LEADER_AND_ISR = 4  # only brokers that use ZooKeeper take this request
_FIRST_VENDOR_KEY = 10_000
_RELEASES = {0: "3.9 or older", 22: "4.0", 26: "4.1", 28: "4.2", 30: "4.3", 31: "4.4", 34: "4.5 or newer"}
_FIRST_WITH_BUG = 30
_TEXT = CompactString("utf-8")
_FEATURES = CompactArray(("name", _TEXT), ("least", Int16), ("most", Int16), ("tags", TaggedFields))
_SOUND = "Use Apache Kafka 4.0.2, or another release before 4.3. See 'Kafka version' in docs/clusters.md."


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


def release_findings(settings: KafkaSettings, cluster_id: str | None) -> Iterator[Finding]:
    """One finding for each kind of broker. Blocks."""
    try:
        brokers = broker_requests.ask(settings, _ask_each, 2 * _PATIENCE)
    except broker_requests.ERRORS as error:
        yield _unasked(f"The brokers were not asked for their release: {error!r}.")
        return
    kinds: dict[Finding, list[str]] = {}
    for node, answer in sorted(brokers.items()):
        found = judge(answer, cluster_id) if isinstance(answer, Abilities) else _unasked(f"no answer ({answer!r}).")
        kinds.setdefault(found, []).append(str(node))
    for found, nodes in kinds.items():
        yield found._replace(what=f"Broker {', '.join(nodes)}: {found.what}")


def judge(broker: Abilities, cluster_id: str | None) -> Finding:
    level = broker.features.get("metadata.version", 0 if _LEADER_AND_ISR in broker.api_keys else None)
    if (cluster_id or "").startswith("redpanda."):
        what = "Redpanda, which spends one more offset on each transaction, so that no worker can take a partition."
        return Finding("release", Status.FAILED, what, _SOUND)
    if level is None or max(broker.api_keys) >= _FIRST_VENDOR_KEY:
        what = "not Apache Kafka, or a build of it that cannot be told from the releases with KAFKA-20734."
        return Finding("release", Status.WARNING, what, _SOUND)
    release = _RELEASES[max(first for first in _RELEASES if first <= level)]
    if level < _FIRST_WITH_BUG:
        return Finding("release", Status.OK, f"Apache Kafka {release}, which does not have KAFKA-20734.")
    what = (
        f"Apache Kafka {release}. Releases 4.3.0 to 4.3.2 and 4.4.0 can drop a transaction's marker (KAFKA-20734), "
        "and so lose or double an accepted message. A broker does not tell its release any more exactly."
    )
    return Finding("release", Status.WARNING, what, f"See whether your release has the fix. If not: {_SOUND}")


def _unasked(what: str) -> Finding:
    return Finding("release", Status.NOT_CHECKED, what, "Compare it with 'Kafka version' in docs/clusters.md.")


async def _ask_each(client: Any) -> dict[int, Abilities | BaseException]:
    async def abilities(node: int) -> Abilities:
        answer = await asyncio.wait_for(client.send(node, _VersionsRequest()), _PATIENCE)
        if answer.error_code:
            raise for_code(answer.error_code)()
        features = _FEATURES.decode(BytesIO(answer.tags[0])) if 0 in answer.tags else []
        return Abilities(frozenset(key for key, *_ in answer.api_keys), {name: most for name, _, most, _ in features})

    nodes = [broker.nodeId for broker in client.cluster.brokers()]
    return dict(zip(nodes, await asyncio.gather(*map(abilities, nodes), return_exceptions=True), strict=True))
