"""A light HTTP load tool: requests are built beforehand, and a response is read for its status and length only."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from typing import cast

from bench import workload
from bench.rig import WrongCountError

LONE = 100  # requests in a turn of lone ones
PAUSE = 0.015  # before each, so that the last transaction's markers are written
Call = Callable[[bytes, int], Awaitable[bytes]]  # from a request and the status that it must get, to the body
_STATUS_OF_FATE = {"accepted": 202, "resend": 200, "stale": 409, "invalid": 400}


def request(path: str, authorization: str, body: bytes, method: str = "POST") -> bytes:
    head = f"{method} {path} HTTP/1.1\r\nHost: bench\r\nAuthorization: {authorization}\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def singles(workspace: str, authorization: str, numbers: range) -> list[bytes]:
    return [request(f"/v1/tenants/{workspace}/messages", authorization, workload.item(n).body) for n in numbers]


def bulk(workspace: str, authorization: str, numbers: range) -> bytes:
    body = b'{"events":[%b]}' % b",".join(workload.item(n).body for n in numbers)
    return request(f"/v1/tenants/{workspace}/messages/bulk", authorization, body)


def expected_statuses(numbers: range) -> Counter[int]:
    return Counter(_STATUS_OF_FATE[workload.fate(n)] for n in numbers)


class Connection(asyncio.Protocol):
    """Sends requests one after another, each when the last is answered."""

    def __init__(self) -> None:
        self.statuses: Counter[int] = Counter()
        self._received = b""
        self._missing = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def send(self, requests: Iterator[bytes]) -> asyncio.Future[None]:
        self._requests = requests
        self._done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._next()
        return self._done

    def _next(self) -> None:
        if (following := next(self._requests, None)) is None:
            self._done.set_result(None)
        else:
            self.transport.write(following)

    def data_received(self, data: bytes) -> None:
        if self._missing:
            self._missing -= len(data)
        else:
            head, ended, body = (self._received + data).partition(b"\r\n\r\n")
            self._received = b"" if ended else head
            if not ended:
                return
            self.statuses[int(head[9:12])] += 1
            self._missing = _length(head) - len(body)
        if not self._missing:
            self._next()

    def connection_lost(self, error: Exception | None) -> None:
        if not self._done.done():
            self._done.set_exception(error or ConnectionError("the server closed the connection"))


@asynccontextmanager
async def calls(port: int) -> AsyncIterator[Call]:
    """A connection for a caller that needs the answers."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=1 << 22)

    async def call(request: bytes, status: int) -> bytes:
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(_length(head))
        if int(head[9:12]) != status:
            raise WrongCountError(f"{request[:80]!r} got {int(head[9:12])}: {body[:300]!r}")
        return body

    try:
        yield call
    finally:
        writer.close()


def _length(head: bytes) -> int:
    return int(head.partition(b"Content-Length: ")[2].partition(b"\r")[0])


async def connect(port: int) -> Connection:
    return (await asyncio.get_running_loop().create_connection(Connection, "127.0.0.1", port))[1]


async def run(ports: list[int], lanes: list[Iterator[bytes]]) -> tuple[float, Counter[int]]:
    """One connection for each lane, spread over the ports. Returns the seconds and the statuses."""
    connections = [await connect(ports[number % len(ports)]) for number in range(len(lanes))]
    began = time.perf_counter()
    await asyncio.gather(*(connection.send(lane) for connection, lane in zip(connections, lanes, strict=True)))
    seconds = time.perf_counter() - began
    for connection in connections:
        connection.transport.close()
    return seconds, sum((connection.statuses for connection in connections), Counter[int]())


async def one_by_one(port: int, requests: Iterable[bytes], pause: float, only: int | None = None) -> list[float]:
    """Each request's milliseconds. Raises WrongCountError if one has another status than `only`."""
    connection, times = await connect(port), []
    for each in requests:
        await asyncio.sleep(pause)
        began = time.perf_counter()
        await connection.send(iter([each]))
        times.append((time.perf_counter() - began) * 1000)
    connection.transport.close()
    if only and connection.statuses.keys() != {only}:
        raise WrongCountError(f"the statuses were {dict(connection.statuses)}")
    return times
