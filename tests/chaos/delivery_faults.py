"""Faults of the delivery role. Each strikes a process that owns a queue, and waits until the other has taken it."""

import shutil
import signal
import time

from tests.chaos import trap
from tests.harness import wait_until_frozen


def kill_delivery_after(step, nemesis):
    """In turn in a commit with acks, whose receipts are its outputs, and in any commit that has answers to give."""
    role, having = _owner(nemesis), nemesis.deal("delivery commits", ["outputs", "replies"])
    killed_at = nemesis.spring(role, step, signal.SIGKILL, having)
    assert role.process.wait(30) == -signal.SIGKILL
    _hand_over(nemesis, role, "delivery process's death", killed_at)
    nemesis.cluster.release(role)
    return f"{role.folder.name} died there, in a commit with {having}; its queues changed owner"


def lose_delivery_disk(nemesis):
    role = _owner(nemesis).kill()
    _hand_over(nemesis, role, "delivery process's death", time.monotonic())
    nemesis.cluster.release(lose_disk(role))
    nemesis.cluster.settle()
    restored = role.metric("somgate_worker_restored_records_total")
    assert restored, "nothing was restored"
    return f"{role.folder.name} lost its store and its copy; {restored:,.0f} changelog records replayed"


def freeze_delivery(nemesis):
    """It wakes with a commit to finish, for queues that have moved on under another owner."""
    role, step = _owner(nemesis), nemesis.rng.choice(trap.STEPS[:3])
    frozen_at = nemesis.spring(role, step, signal.SIGSTOP)
    wait_until_frozen(role.process)
    _hand_over(nemesis, role, "delivery process's freeze", frozen_at)
    frozen = role.process
    frozen.send_signal(signal.SIGCONT)
    nemesis.cluster.release(role)
    nemesis.cluster.settle()
    return f"frozen after {step}, lost its queues, then {'rejoined' if role.process is frozen else 'exited'}"


def restart_delivery(nemesis):
    role, since = _owner(nemesis), time.monotonic()
    _hand_over(nemesis, nemesis.stop(role), "delivery process's clean stop", since)
    code = role.process.returncode
    nemesis.cluster.release(role)
    return f"{role.folder.name} left with status {code}"


def lose_disk(role):
    shutil.rmtree(role.lose_store().folder / "copy")
    return role


def _owner(nemesis):
    cluster = nemesis.cluster
    queue = nemesis.rng.choice(nemesis.history.queues)

    def sole_owner():
        owners = [role for role in cluster.deliveries if cluster.reports_queue(role, queue.client_id)]
        return len(owners) == 1 and owners[0]

    cluster.hold(role := cluster.wait(sole_owner, f"one process to report the queue {queue.name}"))
    return role


def _hand_over(nemesis, role, cause, since):
    cluster = nemesis.cluster
    others = [other for other in cluster.deliveries if other is not role]
    cluster.wait(lambda: cluster.shared_by(others), "the other delivery process to take all queues", pause=0.2)
    cluster.result(nemesis.load.queue_statuses(), f"the queues to answer after a {cause}")
    nemesis.note_recovery(cause, since, time.monotonic())
