"""Network cuts. One process loses Kafka, briefly and then for longer than a session, while the others go on.

The proxy must have held back or reset traffic. In a worker's long cut, the others must hold all partitions, and it must
stop saying that it is ready. In an ingress's, it must answer 503 while the other accepts. cut-commit begins each cut
after step 1, 2 or 3 of a commit.
"""

import signal
import time

import requests

from tests.chaos import trap
from tests.chaos.proxy import CUTS
from tests.harness import wait_until_frozen

_BRIEF = 1 / 3  # of a session


def cut_worker(nemesis, meanwhile=None):
    link = nemesis.cluster.links[nemesis.cluster.workers[0]]

    def begin(worker):
        link.cut(how := nemesis.deal("worker cuts", CUTS))
        return how

    return _cut_worker_twice(nemesis, begin, meanwhile)


def cut_commit(nemesis, meanwhile=None):
    """With lost answers after the fence, Kafka commits and the worker does not learn of it."""
    cluster = nemesis.cluster

    def begin(worker):
        how, step = nemesis.deal("commit cuts", [(how, step) for how in CUTS for step in trap.STEPS[:3]])
        cluster.hold(worker)
        nemesis.spring(worker, step, signal.SIGSTOP)
        wait_until_frozen(worker.process)
        cluster.links[worker].cut(how)
        worker.process.send_signal(signal.SIGCONT)
        cluster.release(worker)
        return f"{how} after {step}"

    return _cut_worker_twice(nemesis, begin, meanwhile)


def _cut_worker_twice(nemesis, begin, meanwhile):
    cluster, worker = nemesis.cluster, nemesis.cluster.workers[0]
    link, process = cluster.links[worker], worker.process
    brief = begin(worker)
    _last(cluster, link, _BRIEF)
    link.mend()
    _recover_fully(nemesis, "brief cut")

    long = begin(worker)
    with cluster.without(worker):
        nemesis.recover("worker's cut", time.monotonic())
        cluster.settle()
        assert link.obstructed, "the cut held nothing back"
        cluster.wait(lambda: not _says_ready(worker), "the worker that is cut off to stop saying that it is ready", 60)
        if meanwhile:
            meanwhile()
    link.mend()
    _recover_fully(nemesis, "cut worker's return")
    end = "rejoined" if worker.process is process else "exited"
    return f"{brief}, briefly; then {long} until the others held all partitions; it {end}"


def _says_ready(worker):
    try:
        return requests.get(f"{worker.url}/readyz", timeout=5).ok
    except requests.RequestException:  # it has exited
        return False


def _recover_fully(nemesis, cause):
    """Verdicts alone would not show that the worker is back, or that its replies reach the ingresses."""
    since = time.monotonic()
    nemesis.cluster.settle()
    nemesis.recover(cause, since)


def cut_ingress(nemesis, meanwhile=None):
    cluster, load = nemesis.cluster, nemesis.load
    ingress, other = cluster.ingresses
    link, (brief, long) = cluster.links[ingress], (nemesis.deal("ingress cuts", CUTS) for _ in range(2))
    link.cut(brief)
    waiting = load.publish_through(ingress)
    _last(cluster, link, _BRIEF)
    link.mend()
    nemesis.publish_through(ingress, cluster.result(waiting, "an answer").body)

    link.cut(long)
    with cluster.without(ingress):
        failing = load.publish_through(ingress)
        _last(cluster, link, 1)
        failed = cluster.result(failing, "an answer from the ingress that is cut off")
        assert failed.status == 503, f"an ingress without Kafka answered {failed.status}"
        nemesis.publish_through(other)
        if meanwhile:
            meanwhile()
    link.mend()
    since = time.monotonic()
    retry = nemesis.publish_through(ingress, failed.body)
    nemesis.note_recovery("cut ingress's return", since, time.monotonic())
    return f"{brief}, briefly; then {long}: 503 {failed.rule}, and {retry.status} for the retry afterwards"


def _last(cluster, link, sessions):
    end = time.monotonic() + sessions * cluster.session_seconds
    cluster.wait(lambda: link.obstructed and time.monotonic() > end, "the cut to hold something back", pause=0.02)
