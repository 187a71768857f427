import pytest

from somgate import processes
from somgate.local.kafka_node import LocalKafka, new_cluster_id


@pytest.fixture
def nodes(tmp_path):
    """Makes the nodes of one cluster, not yet started. The first is its controller."""
    cluster_id, controller_port, made = new_cluster_id(), processes.free_port(), []

    def node(roles, more=None):
        port = processes.free_port()
        listeners = {
            "broker": f"PLAINTEXT://127.0.0.1:{port}",
            "controller": f"CONTROLLER://127.0.0.1:{controller_port}",
        }
        properties = {
            "process.roles": roles,
            "controller.quorum.voters": f"1@127.0.0.1:{controller_port}",
            "listeners": ",".join(listeners[role] for role in roles.split(",")),
            "advertised.listeners": listeners[roles.split(",")[0]],
        } | (more or {})
        number = len(made) + 1
        made.append(
            LocalKafka(tmp_path / f"node-{number}", port, node_id=number, cluster_id=cluster_id, properties=properties)
        )
        return made[-1]

    yield node
    for each in made:
        if each.process:
            each.process.kill()
            each.process.wait()
