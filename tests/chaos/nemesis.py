"""What the faults share: the run's parts, its seeded choices, and the moves that several of them make."""

import time
from dataclasses import dataclass, field
from random import Random

from tests.chaos import trap
from tests.chaos.cluster import Cluster
from tests.chaos.history import Attempt, History
from tests.chaos.workload import Workload


@dataclass
class Nemesis:
    cluster: Cluster
    load: Workload
    history: History
    rng: Random
    recoveries: dict[str, list[float]]  # by cause: seconds until all partitions, or all queues, answered
    overlapping: bool = False  # a second fault is under way
    _undealt: dict[str, list] = field(default_factory=dict)

    def deal(self, name, options):
        """By the seed, each option once before any comes twice."""
        if not self._undealt.get(name):
            self._undealt[name] = self.rng.sample(options, len(options))
        return self._undealt[name].pop()

    def victim(self):
        self.cluster.hold(worker := self.rng.choice(self.cluster.present(self.cluster.workers)))
        return worker

    def recover(self, cause, since):
        self.note_recovery(cause, since, self.cluster.result(self.load.probe(), f"verdicts after a {cause}"))

    def note_recovery(self, cause, since, until):
        """The targets are for one fault at a time, so a second fault's times are kept apart."""
        self.recoveries.setdefault("second fault" if self.overlapping else cause, []).append(round(until - since, 2))

    def spring(self, worker, step, number, having="outputs"):
        trap.arm(worker, step, number, self.rng.choice([0, 0.15]) if step == "send" else 0, having)

        def sprung():
            if not worker.alive and not trap.sprung(worker):  # an earlier fault can still cost it a commit
                self.cluster.note_exit(worker)
                worker.start()
            return trap.sprung(worker)

        self.cluster.wait(sprung, f"a commit to reach {step}", pause=0.02)
        return time.monotonic()

    def stop(self, worker):
        self.cluster.hold(worker)
        if worker.stop().process.returncode:
            self.cluster.note_exit(worker)
        return worker

    def restore(self, worker, killed_at):
        """Restart a dead worker without its store."""
        self.cluster.release(worker.lose_store())
        self.recover("worker death", killed_at)
        self.cluster.settle()
        restored = worker.metric("somgate_worker_restored_records_total")
        assert restored, "nothing was restored"
        return f"{restored:,.0f} changelog records replayed"

    def publish_through(self, ingress, body=None):
        """A new message, or this one, sent again until it has a verdict. Returns the attempt that succeeded."""

        def settled():
            nonlocal body
            attempt = self.cluster.result(self.load.publish_through(ingress, body), "an answer")
            body = attempt.body
            return attempt.outcome != "unknown" and attempt

        attempt = self.cluster.wait(settled, f"a verdict through {ingress.folder.name}")
        assert attempt.outcome == "ok", f"{ingress.folder.name} refused a valid message with {attempt.rule}"
        return attempt

    def begin_transaction(self, seconds):
        """A direct producer in a transaction, which Kafka aborts after this long."""
        bus, name = self.cluster.bus, f"careless-{self.rng.getrandbits(32)}"
        producer = bus.producer(transactional_id=name, transaction_timeout_ms=seconds * 1000)
        producer.list_topics(bus.topics.intake, 60)
        producer.init_transactions(60)
        producer.begin_transaction()
        return producer

    def write(self, producer, story, partition, bodies):
        """Straight to the intake, with no wait for verdicts. Returns the offsets."""
        intake, trace, written = self.cluster.bus.topics.intake, self.load.producers.new_trace(), []
        headers = [self.load.client.authorization, ("request-id", trace), ("traceparent", trace)]
        producer.list_topics(intake, 60)
        for body in bodies:
            producer.produce(intake, body, story.id, partition, lambda *report: written.append(report), headers=headers)
            self.history.attempts.append(Attempt(trace, "kafka", body, None))
        assert not producer.flush(60), "Kafka did not answer a direct producer"
        assert not any(error for error, _ in written), f"Kafka refused a direct producer: {written}"
        return [record.offset() for _, record in written]
