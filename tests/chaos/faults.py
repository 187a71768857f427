"""Faults of processes, stores and brokers. Each proves that it happened, heals, and returns what it saw.

- kill-after-STEP: SIGKILL straight after that commit step, in a transaction with outputs. The trap must have sprung.
- lose-store: SIGKILL, and the RocksDB folder is deleted. The worker must replay the changelog and get partitions.
- corrupt-store: random bytes overwrite the manifest or the table files. The worker must log a rebuild.
- freeze-worker: SIGSTOP after step 1, 2 or 3 of a commit. The others must hold all partitions meanwhile.
- restart-worker, rolling-restart: SIGTERM, then a start. Every partition must answer in between.
- kill-ingress: SIGKILL under load. A request must go unanswered.
- kill-broker: SIGKILL, and a restart. The broker keeps what it had written to the page cache.
- pause-broker: SIGSTOP for 3 or 9 s, while a worker asks it to commit. A metadata request must go unanswered.
- compact-and-restore: a worker loses its store, after compaction has removed records from every partition.
- leave-transaction-open: a direct producer never ends its transaction. The stable offset must stay behind it.
- pass-by-retention: all workers stop, and retention empties the intake. Each loss must be reported.
- lose-leader: on three brokers, SIGKILL for a leader of the intake, changelog, claims, transaction log or group
  offsets. Verdicts must flow before it is back.
"""

import signal
import time

from streams import kafka
from tests.chaos import evidence, trap
from tests.chaos.cluster import rebuilds, set_topic_config
from tests.harness import wait_until_frozen

_EAGER_COMPACTION = {"segment.ms": "500", "min.cleanable.dirty.ratio": "0.0"}


def kill_after(step, nemesis):
    killed_at = nemesis.spring(worker := nemesis.victim(), step, signal.SIGKILL)
    assert worker.process.wait(30) == -signal.SIGKILL
    nemesis.cluster.release(worker)
    nemesis.recover("worker death", killed_at)
    return f"{worker.folder.name} died there, and kept its store"


def lose_store(nemesis):
    return nemesis.restore(nemesis.victim().kill(), time.monotonic())


def corrupt_store(nemesis):
    """A damaged manifest is found on opening, and a damaged table only on reading."""
    worker, pattern, since = nemesis.victim(), nemesis.rng.choice(["MANIFEST-*", "*.sst"]), time.monotonic()
    nemesis.stop(worker)
    before, files = len(rebuilds(worker)), list((worker.folder / "rocksdb").glob(pattern))
    assert files, f"the store has no {pattern}"
    for path in files:
        with path.open("r+b") as file:
            file.write(nemesis.rng.randbytes(64))
    nemesis.recover("clean stop", since)
    nemesis.cluster.release(worker)
    reasons = nemesis.cluster.wait(lambda: rebuilds(worker)[before:], "the store to be rebuilt")
    return f"{pattern} overwritten; rebuilt because {reasons[0][:60]}"


def freeze_worker(nemesis):
    """In the middle of a transaction, so that it wakes with a commit to finish."""
    cluster, worker, step = nemesis.cluster, nemesis.victim(), nemesis.rng.choice(trap.STEPS[:3])
    nemesis.recover("worker freeze", nemesis.spring(worker, step, signal.SIGSTOP))
    others = [other for other in cluster.present(cluster.workers) if other is not worker]
    cluster.wait(lambda: cluster.shared_by(others), "the others to take all its partitions")
    wait_until_frozen(worker.process)
    frozen = worker.process
    frozen.send_signal(signal.SIGCONT)
    cluster.release(worker)
    cluster.settle()
    return f"frozen after {step}, lost its partitions, then {'rejoined' if worker.process is frozen else 'exited'}"


def restart_worker(nemesis, worker=None):
    worker, since = worker or nemesis.victim(), time.monotonic()
    nemesis.stop(worker)
    nemesis.recover("clean stop", since)
    code = worker.process.returncode
    nemesis.cluster.release(worker)
    return f"{worker.folder.name} left with status {code}"


def rolling_restart(nemesis):
    cluster = nemesis.cluster
    for worker in cluster.workers:
        restart_worker(nemesis, worker)
        cluster.settle()
    for ingress in cluster.ingresses:
        assert ingress.stop().process.returncode == 0, "an ingress did not drain"
        ingress.start()
        cluster.settle()
    return f"{len(cluster.workers)} workers and {len(cluster.ingresses)} ingresses, one at a time"


def kill_ingress(nemesis):
    ingress, attempts = nemesis.rng.choice(nemesis.cluster.present(nemesis.cluster.ingresses)), nemesis.history.attempts
    before = len(attempts)

    def cuts_one_off():
        """The request that was seen waiting may have had its answer before the signal."""
        nemesis.cluster.wait(lambda: ingress.metric("somgate_ingress_waiting"), "a request in flight", pause=0.01)
        ingress.kill().start()
        nemesis.cluster.wait(ingress.ready, "the ingress to serve again")
        return any(each.status is None for each in attempts[before:])

    nemesis.cluster.wait(cuts_one_off, "a request to be cut off")
    return "killed with requests waiting"


def kill_broker(nemesis):
    cluster, since = nemesis.cluster, time.monotonic()
    broker = nemesis.rng.choice(list(cluster.brokers.values()))
    cluster.kill_broker(broker)
    code = broker.process.returncode
    broker.start()
    nemesis.recover("broker death", since)
    return f"ended by signal {-code}, and restarted"


def pause_broker(nemesis):
    """For less than a worker's session, or for longer than that and than a request's wait."""
    cluster, seconds = nemesis.cluster, nemesis.rng.choice([3, 9])
    (broker,) = cluster.brokers.values()
    # The broker wakes to a request to commit, just when it finds that its own session has run out.
    nemesis.spring(worker := nemesis.victim(), "check_fence", signal.SIGSTOP)
    wait_until_frozen(worker.process)
    broker.process.send_signal(signal.SIGSTOP)
    wait_until_frozen(broker.process)
    worker.process.send_signal(signal.SIGCONT)
    cluster.release(worker)
    answer = cluster.metadata(seconds)
    broker.process.send_signal(signal.SIGCONT)
    assert answer is None, "the paused broker answered"
    nemesis.recover("broker's return", time.monotonic())
    return f"silent for {seconds} s, with a commit waiting"


def compact_and_restore(nemesis):
    cluster, topic = nemesis.cluster, nemesis.cluster.bus.topics.changelog
    ends = cluster.offsets(topic, stable=True)
    before = _count_before(cluster.bus, topic, ends)
    usual = set_topic_config(cluster.admin, topic, _EAGER_COMPACTION)

    def removed():
        gone = [before[partition] - count for partition, count in _count_before(cluster.bus, topic, ends).items()]
        return all(gone) and sum(gone)

    gone = cluster.wait(removed, "Kafka to compact every partition", pause=0.5)
    restored = nemesis.restore(nemesis.victim().kill(), time.monotonic())
    set_topic_config(cluster.admin, topic, usual)
    return f"Kafka removed {gone} of the newest {sum(before.values())} records; then {restored}"


def _count_before(bus, topic, ends, window=200):
    """The committed records among each partition's last offsets before `ends`."""
    reader = kafka.reader(bus.settings, {"enable.partition.eof": True, "fetch.wait.max.ms": 50})
    reader.assign([kafka.TopicPartition(topic, partition, max(0, end - window)) for partition, end in ends.items()])
    counts, behind = dict.fromkeys(ends, 0), set(ends)
    while behind:
        record = reader.poll(60)
        assert record is not None, "the changelog cannot be read"
        if record.offset() >= ends[record.partition()]:
            behind.discard(record.partition())
        elif not record.error():
            counts[record.partition()] += 1
    reader.close()
    return counts


def leave_transaction_open(nemesis):
    cluster, load, rng = nemesis.cluster, nemesis.load, nemesis.rng
    intake, partition = cluster.bus.topics.intake, rng.choice(cluster.partitions)
    producer, story = nemesis.begin_transaction(3), load.story_on(rng, partition)
    written = nemesis.write(producer, story, partition, [story.advance(), story.advance()])
    since, held_at = time.monotonic(), cluster.offsets(intake, stable=True)[partition]
    assert held_at <= written[0], "the transaction does not hold its partition"
    nemesis.recover("transaction left open", since)
    return f"partition {partition} was held at offset {held_at} until Kafka aborted it"


def pass_by_retention(nemesis):
    cluster, history, intake = nemesis.cluster, nemesis.history, nemesis.cluster.bus.topics.intake
    for worker in cluster.workers:
        nemesis.stop(worker)
    judged, reports = cluster.offsets(intake), len(evidence.reported_losses(cluster.bus))
    probe = nemesis.load.probe()

    def beyond(marks, **options):
        found = cluster.offsets(intake, **options)
        return all(found[partition] > mark for partition, mark in marks.items())

    cluster.wait(lambda: beyond(judged), "unjudged records on every partition")
    evidence.copy_intake(cluster.bus, history)
    usual = set_topic_config(cluster.admin, intake, {"retention.ms": "1"})
    cluster.wait(lambda: beyond(judged, earliest=True), "retention to remove them")
    set_topic_config(cluster.admin, intake, usual)
    cluster.release(*cluster.workers)
    cluster.result(probe, "verdicts after the loss")
    history.trimmed_to |= set(cluster.offsets(intake, earliest=True).items())
    losses = evidence.reported_losses(cluster.bus)[reports:]
    assert {loss.partition for loss in losses} == set(cluster.partitions), f"only {losses} were reported"
    return f"{sum(len(loss.offsets) for loss in losses)} offsets were removed unjudged, and reported"


def lose_leader(nemesis):
    """The bus must go on while the broker is away."""
    cluster, topics, rng = nemesis.cluster, nemesis.cluster.bus.topics, nemesis.rng
    topic = rng.choice([topics.intake, topics.changelog, topics.claims, "__transaction_state", "__consumer_offsets"])

    def in_sync():
        found = cluster.metadata()
        partitions = [each for about in found.topics.values() for each in about.partitions.values()] if found else []
        return all(len(each.isrs) == 3 for each in partitions) and found

    def successor():
        found = cluster.metadata()
        return found and (now := found.topics[topic].partitions[0].leader) not in (leader, -1) and now

    leader = cluster.wait(in_sync, "three replicas of everything", pause=0.5).topics[topic].partitions[0].leader
    cluster.kill_broker(cluster.brokers[leader])
    nemesis.recover("leader's death", time.monotonic())
    new_leader = cluster.wait(successor, "a new leader")
    cluster.brokers[leader].start()
    return f"{topic.removeprefix(cluster.bus.settings.topic_prefix)} moved from broker {leader} to {new_leader}"
