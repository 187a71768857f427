"""`assets`: how the cost of the stages grows with a snapshot."""

import time
from collections import defaultdict

from bench import rig, workload
from bench.peers.stages import Judge
from bench.rig import Rig, Series, WrongCountError

ASSETS = (50, 500)
JUDGED = 500


def measure(on: Rig) -> Series:
    """Microseconds for all stages, with reading and writing the story's state."""
    series: Series = defaultdict(list)
    for _, count in rig.in_turn([str(count) for count in ASSETS], on.rounds):
        template = workload.template(int(count))
        bodies = [template % (number, b"story", b"ACTIVE", number) for number in range(JUDGED)]
        table: dict[bytes, bytes] = {}
        judge = Judge(table.get, table.__setitem__)
        began = time.process_time()
        outcomes = [judge(body, 0, "0:0") for body in bodies]
        series[count].append((time.process_time() - began) * 1e6 / JUDGED)
        if not all(outcome and outcome[0] == "accepted" for outcome in outcomes):
            raise WrongCountError("a snapshot was not accepted")
    return series
