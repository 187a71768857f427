"""Every kind of fault by its name, and which of them can happen at once."""

from dataclasses import replace
from functools import partial

from tests.chaos import cuts, delivery_faults, faults, machine_faults, trap

# These last, and call `meanwhile` before they heal.
_LASTING = ["cut-worker", "cut-commit", "cut-ingress", "fill-disk", "skew-worker", "skew-ingress"]
_TAKE_A_WORKER_AWAY = {"cut-worker", "cut-commit", "fill-disk"}
_NEED_ANOTHER_WORKER = _TAKE_A_WORKER_AWAY | {"freeze-worker", "restart-worker", "corrupt-store"}
_ALWAYS_ALONE = {"rolling-restart", "pass-by-retention", "two-at-once"}  # the first two stop every worker
_CLASHES = [
    {"cut-worker", "cut-commit"},  # they cut the same link
    {"skew-worker", "fill-disk"},  # the small disk can hide the file that sets the clock
]


def pairs(brokers, workers):
    """Each lasting fault, with those that can happen during it."""

    def fit(first, second):
        if second in {first, *_ALWAYS_ALONE, "lose-leader" if brokers == 1 else "pause-broker"}:
            return False
        none_left = workers < 3 and first in _TAKE_A_WORKER_AWAY and second in _NEED_ANOTHER_WORKER
        return not none_left and {first, second} not in _CLASHES

    return {first: [second for second in FAULTS if fit(first, second)] for first in _LASTING}


def two_at_once(nemesis):
    cluster, seen = nemesis.cluster, []
    first = nemesis.deal("lasting faults", _LASTING)
    second = nemesis.rng.choice(pairs(len(cluster.brokers), len(cluster.workers))[first])

    def meanwhile():
        seen.append(FAULTS[second](replace(nemesis, overlapping=True)))
        cluster.settle()

    try:
        during = FAULTS[first](nemesis, meanwhile)
    except AssertionError as error:
        error.add_note(f"The two faults were {first} and {second}.")
        raise
    (inner,) = seen
    return f"{first} ({during}), and during it {second} ({inner})"


FAULTS = {
    f"{kill.__name__}_{step}".replace("_", "-"): partial(kill, step)
    for kill in (faults.kill_after, delivery_faults.kill_delivery_after)
    for step in trap.STEPS
} | {
    fault.__name__.replace("_", "-"): fault
    for fault in (
        faults.lose_store,
        faults.corrupt_store,
        faults.freeze_worker,
        faults.restart_worker,
        faults.rolling_restart,
        faults.kill_ingress,
        faults.kill_broker,
        faults.pause_broker,
        faults.compact_and_restore,
        faults.leave_transaction_open,
        faults.pass_by_retention,
        faults.lose_leader,
        cuts.cut_worker,
        cuts.cut_commit,
        cuts.cut_ingress,
        machine_faults.fill_disk,
        machine_faults.skew_worker,
        machine_faults.skew_ingress,
        machine_faults.damage_batch,
        delivery_faults.lose_delivery_disk,
        delivery_faults.freeze_delivery,
        delivery_faults.restart_delivery,
        two_at_once,
    )
}
