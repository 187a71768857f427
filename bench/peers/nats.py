"""NATS JetStream: one work-queue stream in files, which drops repeated ids, and a pull consumer with explicit acks."""

import asyncio
import json
import os
import subprocess
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any
from uuid import uuid4

import uvloop

from bench.headline.turns import MOST, Publish, Puller, Snapshot
from bench.peers.contenders import BUILT, serving
from bench.rig import Rig, WrongCountError
from somgate import processes
from somgate.processes import LOOPBACK

VERSION = "2.15.3"
_NAME = "bench"  # of the stream, its subject and its consumer
_ID = b"Nats-Msg-Id: "


def _program() -> str:
    program = BUILT / f"nats-v{VERSION}" / "nats-server"
    if not program.exists():
        env = os.environ | {"GOBIN": str(program.parent), "CGO_ENABLED": "0"}
        subprocess.run(["go", "install", f"github.com/nats-io/nats-server/v2@v{VERSION}"], env=env, check=True)
    return str(program)


class _Client:
    """As light as the load tool's HTTP. It has one subscription, for all answers."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer, self._inbox = reader, writer, uuid4().hex
        writer.write(f'CONNECT {{"verbose":false,"headers":true}}\r\nSUB {self._inbox} 1\r\n'.encode())
        self._asked_for = 0
        self._ack_subject = b""

    def _send(self, subject: str, body: bytes, message_id: str = "") -> None:
        headers = b"NATS/1.0\r\n%b%b\r\n\r\n" % (_ID, message_id.encode()) if message_id else b""
        sizes = f"{len(headers)} {len(headers) + len(body)}" if headers else len(body)
        line = f"{'HPUB' if headers else 'PUB'} {subject} {self._inbox} {sizes}\r\n"
        self._writer.write(b"%b%b%b\r\n" % (line.encode(), headers, body))

    async def _receive(self) -> tuple[list[bytes], bytes]:
        """The next message's line, in words, and its headers and body."""
        while True:
            words = (await self._reader.readuntil(b"\r\n")).split()
            if words[0] in (b"MSG", b"HMSG"):
                return words, await self._reader.readexactly(int(words[-1]) + 2)
            if words[0] == b"PING":
                self._writer.write(b"PONG\r\n")
            elif words[0] != b"INFO":
                raise WrongCountError(f"NATS said {b' '.join(words)!r}")

    async def ask(self, subject: str, body: bytes, message_id: str = "") -> None:
        self._send(subject, body, message_id)
        answer = json.loads((await self._receive())[1])
        if "error" in answer or answer.get("duplicate"):
            raise WrongCountError(f"NATS answered {answer}")

    async def publish(self, snapshot: Snapshot) -> None:
        await self.ask(_NAME, snapshot.body, snapshot.message_id)

    async def pull(self) -> list[str]:
        """NATS sends a pull's messages one by one, as they come."""
        if not self._asked_for:
            self._asked_for = MOST
            self._send(f"$JS.API.CONSUMER.MSG.NEXT.{_NAME}.{_NAME}", b'{"batch":%d}' % MOST)
        words, content = await self._receive()
        self._asked_for, self._ack_subject = self._asked_for - 1, words[3]
        return [content[:200].partition(_ID)[2].partition(b"\r")[0].decode()]

    async def ack(self) -> None:
        self._writer.write(b"PUB %b 0\r\n\r\n" % self._ack_subject)


class Nats:
    def __init__(self, port: int) -> None:
        self._port = port

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[_Client]:
        reader, writer = await asyncio.open_connection(LOOPBACK, self._port, limit=1 << 22)
        try:
            yield _Client(reader, writer)
        finally:
            writer.close()
            await writer.wait_closed()

    async def create(self) -> None:
        stream = {"name": _NAME, "subjects": [_NAME], "storage": "file", "retention": "workqueue"}
        consumer = {"stream_name": _NAME, "config": {"durable_name": _NAME, "ack_policy": "explicit"}}
        wanted: dict[str, Any] = {f"STREAM.CREATE.{_NAME}": stream, f"CONSUMER.CREATE.{_NAME}.{_NAME}": consumer}
        async with self._client() as client:
            for subject, config in wanted.items():
                await client.ask(f"$JS.API.{subject}", json.dumps(config).encode())

    @asynccontextmanager
    async def producer(self) -> AsyncIterator[Publish]:
        async with self._client() as client:
            yield client.publish

    @asynccontextmanager
    async def consumer(self) -> AsyncIterator[Puller]:
        async with self._client() as client:
            yield client


@contextmanager
def running(on: Rig) -> Iterator[Nats]:
    folder, port = on.folder / f"nats-{uuid4().hex[:8]}", processes.free_port()
    command = [_program(), "--addr", LOOPBACK, "--port", str(port), "--jetstream", "--store_dir", str(folder)]
    with serving(command, folder / "output.log", "Server is ready"):
        uvloop.run((nats := Nats(port)).create())
        yield nats
