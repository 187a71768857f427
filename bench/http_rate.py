"""Publishing as fast as a bus takes it: singly from 256 connections, or in bulks from two."""

import time

import uvloop

from bench import load
from bench.rig import WORKSPACE, WrongCountError
from tests.harness import Bus

CONNECTIONS = 256
PER_BULK = 1000


def singles(bus: Bus, authorization: str, numbers: range) -> float:
    return uvloop.run(send_singles(bus, authorization, numbers))


async def send_singles(bus: Bus, authorization: str, numbers: range) -> float:
    shared = iter(load.singles(WORKSPACE, authorization, numbers))
    seconds, statuses = await load.run([each.port for each in bus.ingresses], [shared] * CONNECTIONS)
    if statuses != load.expected_statuses(numbers):
        raise WrongCountError(f"the statuses are {statuses}, not {load.expected_statuses(numbers)}")
    return len(numbers) / seconds


def bulks(bus: Bus, authorization: str, numbers: range) -> float:
    """Two senders, one with the even stories and one with the odd."""
    lanes = [
        iter([load.bulk(WORKSPACE, authorization, lane[at : at + PER_BULK]) for at in range(0, len(lane), PER_BULK)])
        for lane in (numbers[0::2], numbers[1::2])
    ]
    time.sleep(1)  # for a second after a single publish, bulks give way
    seconds, _ = uvloop.run(load.run([bus.ingresses[0].port], lanes))
    return len(numbers) / seconds
