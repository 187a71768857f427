"""Three Kafka nodes on loopback, each a broker and a controller, for the measures that kill one."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from confluent_kafka import ElectionType

from somgate import processes
from somgate.local.kafka_node import LocalKafka, new_cluster_id
from streams import kafka
from streams.bus.settings import KafkaSettings
from tests.harness import until

KAFKA_DEFAULTS = {"broker.session.timeout.ms": "9000", "broker.heartbeat.interval.ms": "2000"}
_REPLICATED = {
    "offsets.topic.replication.factor": "3",
    "transaction.state.log.replication.factor": "3",
    "transaction.state.log.min.isr": "2",
}


class Brokers:
    def __init__(self, folder: Path, properties: Mapping[str, str]) -> None:
        ports, cluster_id = {node: processes.free_port() for node in (1, 2, 3)}, new_cluster_id()
        voters = ",".join(f"{node}@{processes.LOOPBACK}:{port}" for node, port in ports.items())
        shared = {**_REPLICATED, "controller.quorum.voters": voters, **properties}
        self.nodes = {
            node: LocalKafka(
                folder / f"kafka-{node}",
                syncs=False,  # a cluster relies on its replicas
                node_id=node,
                controller_port=port,
                cluster_id=cluster_id,
                properties=shared,
            )
            for node, port in ports.items()
        }
        self.address = ",".join(each.address for each in self.nodes.values())
        self._admin = kafka.admin(KafkaSettings(kafka=self.address))

    def controller_last(self) -> list[int]:
        """Brokers give clients any node as the active controller, so this reads the quorum's own note."""
        note = json.loads((self.nodes[1].folder / "data/__cluster_metadata-0/quorum-state").read_text())
        return sorted(self.nodes, key=lambda node: node == note["leaderId"])

    def kill(self, node: int) -> None:
        if process := self.nodes[node].process:
            process.kill()
            process.wait()

    def restore(self) -> None:
        """Start those that are down, and wait until each leads its share of the partitions."""
        down = [each for each in self.nodes.values() if each.process is None or each.process.poll() is not None]
        for each in down:
            each.start()
        for each in down:
            each.wait()
        until(self._lead_their_shares, "the brokers to be in sync", 120, pause=0.5)

    def _lead_their_shares(self) -> bool:
        with suppress(kafka.KafkaException):
            brokers, topics = self._admin.overview(2)
            partitions = [each for topic in topics.values() for each in topic.values()]
            if len(brokers) == len(self.nodes) and all(len(each.in_sync) == len(each.assigned) for each in partitions):
                if all(each.leader == each.assigned[0] for each in partitions):
                    return True
                self._admin.elect_leaders(ElectionType.PREFERRED).result()
        return False


@contextmanager
def three_brokers(folder: Path, properties: Mapping[str, str]) -> Iterator[Brokers]:
    """They have the settings of the broker of `somgate up`, but for `properties` and replication."""
    brokers = Brokers(folder, properties)
    try:
        brokers.restore()
        yield brokers
    finally:
        for node in brokers.nodes:
            brokers.kill(node)
