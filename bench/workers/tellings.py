"""A lone telling, whose story the bus must work out, against a lone snapshot, which names its story."""

from collections import defaultdict
from statistics import median
from uuid import uuid4

import uvloop

from bench import load, rig, workload
from bench.load import PAUSE
from bench.rig import WORKSPACE, Rig, Series, WrongCountError
from streams.gateway.explaining import samples
from tests.harness import headers
from tests.messages import encode

STORIES = 60  # in each round


def _message(kind: str, story_id: str, sequence: int) -> bytes:
    """Each story has its own correlation id and link."""
    message = samples.sample(kind, message_id=str(uuid4()), story_id=story_id)
    if kind == "story.context":
        message["payload"] = workload.snapshot()["payload"] | {"story_id": story_id, "sequence_number": sequence}
    else:
        message["payload"]["link_id"] = samples.id_for(f"link:{story_id}")
    return encode(message)


def measure(on: Rig) -> Series:
    """Each round has new stories."""
    series: Series = defaultdict(list)
    with on.bus() as bus:
        authorization = rig.authorization(bus.start())
        port, stories = bus.ingresses[0].port, on.sized(STORIES)

        def requests(kind: str, round_: int, sequence: int = 2) -> list[bytes]:
            bodies = (_message(kind, workload.story_id(round_ * stories + n), sequence) for n in range(stories))
            return [load.request(f"/v1/tenants/{WORKSPACE}/messages", authorization, body) for body in bodies]

        rounds = range(on.rounds + 1)
        for kind in ("story.context", "link.committed"):
            uvloop.run(load.run([port], [iter(requests(kind, round_, 1)) for round_ in rounds]))
        kinds = {"snapshot": "story.context", "telling": "telling.started"}
        for round_, name in rig.in_turn(list(kinds), len(rounds)):
            times = uvloop.run(load.one_by_one(port, requests(kinds[name], round_), PAUSE))
            if round_:  # the first round warms up
                series[name].append(median(times))
        placed, sent = sum("story_id" in headers(each) for each in bus.records("accepted")), 4 * stories * len(rounds)
        if placed != sent:
            raise WrongCountError(f"{placed} of {sent} messages were accepted as part of a story")
    return series
