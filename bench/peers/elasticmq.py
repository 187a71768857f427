"""ElasticMQ: one FIFO queue in memory, over SQS's JSON protocol. A story is a message group."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any
from uuid import uuid4

import jgo
import msgspec

from bench import load
from bench.consumer import Envelope
from bench.headline.turns import Publish, Puller, Snapshot
from bench.peers.contenders import serving
from bench.rig import Rig, WrongCountError
from somgate import processes
from somgate.processes import LOOPBACK

VERSION = "1.7.1"
_QUEUE = "bench.fifo"
_MOST = 10  # all that SQS allows
_WAIT_SECONDS = 1
_CONFIG = """
include classpath("application.conf")
node-address {{ host = "{host}", port = {port} }}
rest-sqs {{ bind-hostname = "{host}", bind-port = {port} }}
rest-stats.enabled = false
queues {{ "{queue}" {{ fifo = true }} }}
"""


class _Client:
    def __init__(self, call: load.Call, port: int) -> None:
        self._call, self._queue = call, f"http://{LOOPBACK}:{port}/000000000000/{_QUEUE}"
        self._pulled: list[dict[str, Any]] = []

    async def _ask(self, action: str, **members: Any) -> Any:
        body = msgspec.json.encode({"QueueUrl": self._queue, **members})
        head = f"POST / HTTP/1.1\r\nHost: bench\r\nX-Amz-Target: AmazonSQS.{action}\r\n"
        head += f"Content-Type: application/x-amz-json-1.0\r\nContent-Length: {len(body)}\r\n\r\n"
        return msgspec.json.decode(await self._call(head.encode() + body, 200))

    async def publish(self, snapshot: Snapshot) -> None:
        ids = {"MessageGroupId": snapshot.story_id, "MessageDeduplicationId": snapshot.message_id}
        await self._ask("SendMessage", MessageBody=snapshot.body.decode(), **ids)

    async def pull(self) -> list[str]:
        answer = await self._ask("ReceiveMessage", MaxNumberOfMessages=_MOST, WaitTimeSeconds=_WAIT_SECONDS)
        self._pulled = answer.get("Messages", [])
        return [msgspec.json.decode(message["Body"], type=Envelope).message_id for message in self._pulled]

    async def ack(self) -> None:
        entries = [{"Id": str(at), "ReceiptHandle": each["ReceiptHandle"]} for at, each in enumerate(self._pulled)]
        if failed := (await self._ask("DeleteMessageBatch", Entries=entries)).get("Failed"):
            raise WrongCountError(f"ElasticMQ did not delete {failed}")


class ElasticMq:
    def __init__(self, port: int) -> None:
        self._port = port

    @asynccontextmanager
    async def producer(self) -> AsyncIterator[Publish]:
        async with load.calls(self._port) as call:
            yield _Client(call, self._port).publish

    @asynccontextmanager
    async def consumer(self) -> AsyncIterator[Puller]:
        async with load.calls(self._port) as call:
            yield _Client(call, self._port)
        await asyncio.sleep(_WAIT_SECONDS + 0.2)  # it would give the next message to the pull that was left


@contextmanager
def running(on: Rig) -> Iterator[ElasticMq]:
    folder, port = on.folder / f"elasticmq-{uuid4().hex[:8]}", processes.free_port()
    folder.mkdir()
    (config := folder / "elasticmq.conf").write_text(_CONFIG.format(host=LOOPBACK, port=port, queue=_QUEUE))
    class_path = os.pathsep.join(map(str, jgo.build(f"org.elasticmq:elasticmq-server_2.13:{VERSION}").all_jars))
    command = ["java", "-Xmx768m", f"-Dconfig.file={config}", "-cp", class_path, "org.elasticmq.server.Main"]
    with serving(command, folder / "output.log", "=== ElasticMQ server"):
        yield ElasticMq(port)
