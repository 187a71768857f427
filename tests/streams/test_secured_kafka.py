"""A bus on a broker with TLS, SASL and exactly the ACLs of docs/clusters.md."""

import json
import subprocess

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException

from streams import kafka
from streams.settings import KafkaSettings
from streams.topic_specs import Topics
from tests.harness import SOMGATE, Bus, environment, story_on, until
from tests.ingress.portal.desk import indexed
from tests.messages import snapshot
from tests.streams.secured_kafka import PASSWORD, SecuredKafka

LOGINS = [("SASL_SSL", "SCRAM-SHA-512"), ("SASL_SSL", "PLAIN"), ("SSL", None), ("SASL_PLAINTEXT", "SCRAM-SHA-256")]
NOT_INTAKE = [name for name in Topics._fields if name != "intake"]

pytestmark = pytest.mark.timeout(360)  # the first test also waits for a broker and five processes


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with SecuredKafka(tmp_path_factory.mktemp("secured-kafka")) as node:
        node.grant("somgate", "running", "the first start")
        node.grant("ncs", "publishing", "transactions", "verdicts")
        node.grant("archive", "consuming")
        yield node


@pytest.fixture(scope="module")
def secured(broker, tmp_path_factory):
    """Four workers with a partition each, and each logged in another way."""
    with Bus(None, tmp_path_factory.mktemp("secured-bus"), topic_prefix="som.", **broker.login(*LOGINS[0])) as bus:
        broker.revoke("somgate", "the first start")
        roles = [bus.add_worker(**broker.login(*login)) for login in LOGINS] + [bus.add_ingress(portal_index=True)]
        for role in roles:
            role.start()
        bus.wait_for_balance()
        bus.ingresses[0].wait()
        yield bus


@pytest.fixture(scope="module")
def producer(secured):
    return secured.connect()


def settings_of(broker, user):
    return KafkaSettings(**broker.login(user=user))


def run(settings, *arguments):
    return subprocess.run(
        [*SOMGATE, *arguments], env=environment(**settings), capture_output=True, text=True, timeout=50
    )


def write_error(settings, topic):
    errors = []
    writer = kafka.producer(settings, {})
    writer.produce(topic, b"{}", b"key", on_delivery=lambda error, _: errors.append(error))
    writer.flush(30)
    return errors[0] and errors[0].code()


def first_event(settings, topic, group):
    consumer = Consumer(kafka.client_config(settings) | {"group.id": group, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    try:
        return until(lambda: [event for event in [consumer.poll(0.1)] if event is not None], "an event", pause=0)[0]
    finally:
        consumer.close()


def test_workers_commit_whichever_way_they_log_in(secured, producer):
    before = [worker.metric("somgate_worker_verdicts_total", status="202") for worker in secured.workers]
    for partition in range(4):
        assert producer.publish(snapshot(story_on(secured, partition))).status_code == 202

    def each_has_one_more():
        now = [worker.metric("somgate_worker_verdicts_total", status="202") for worker in secured.workers]
        return all(after > earlier for after, earlier in zip(now, before, strict=True))

    until(each_has_one_more, "every worker to count a verdict")


def test_refusals_and_hand_offs_reach_their_topics(secured):
    client, message = secured.connect(), snapshot()
    client.publish(message)
    assert client.publish(b"{").status_code == 400
    assert client.request("POST", "/v1/tenants/elsewhere/messages", message).status_code == 403
    path = f"/v1/tenants/{client.workspace}/stories/{message['payload']['story_id']}/handoff"
    assert secured.admin("POST", path, json={"owner": "demo-mam"}).status_code == 200
    until(lambda: len(secured.values_of("refused", workspace=client.workspace)) == 2, "both refusals")


def test_the_portal_indexes_and_fetches_a_refusal(secured):
    client = secured.connect()
    auditor = secured.connect(client.workspace, role="auditor")
    assert client.publish(b"[unfinished").status_code == 400
    (refusal,) = indexed(auditor, "refusals", 1)
    assert auditor.request("GET", f"records/{refusal['id']}").json()["body"] == "[unfinished"


@pytest.mark.parametrize("login", LOGINS, ids=str)
def test_a_command_changes_the_registry_whichever_way_it_logs_in(broker, secured, login):
    name = f"by-{login[0]}-{login[1]}"
    done = run(broker.login(*login), "workspace", "create", name)
    assert done.returncode == 0, done.stderr
    secured.registry.catch_up()
    assert name in secured.registry.workspaces


def test_tail_reads_a_secured_topic(broker, producer):
    message = snapshot()
    producer.publish(message)
    done = run(broker.login(), "tail", "accepted", "--no-follow", "--from-start", "--json")
    assert message in [json.loads(line)["message"] for line in done.stdout.splitlines()]


@pytest.mark.parametrize(
    ("command", "fault", "said"),
    [
        ("worker", "password", "Authentication failed"),
        ("ingress", "password", "Authentication failed"),
        ("workspace list", "password", "Authentication failed"),
        ("tail accepted", "password", "Authentication failed"),
        ("workspace list", "authority", "certificate verify failed"),
        ("workspace list", "host name", "certificate verify failed"),
        ("workspace list", "rights", "Authorization failed"),
    ],
)
def test_a_wrong_login_ends_the_process_and_names_the_cause(broker, secured, tmp_path, command, fault, said):
    wrong = {
        "password": {"kafka_password": f"not-{PASSWORD}"},
        "authority": {"kafka_ca_file": broker.folder / "other-ca.pem"},
        "host name": broker.login("SSL") | {"kafka": broker.addresses["MISNAMED"]},
        "rights": broker.login(user="stranger"),
    }[fault]
    done = run(secured.values | {"port": 0, "data_dir": tmp_path} | wrong, *command.split())
    assert done.returncode == 78, done.stderr
    assert said.lower() in done.stderr.lower()
    assert "Traceback" not in done.stderr
    assert PASSWORD not in done.stdout + done.stderr


def test_a_direct_producer_publishes_in_a_transaction_and_reads_verdicts(broker, secured, producer):
    ncs = settings_of(broker, "ncs")
    writer, message = kafka.producer(ncs, {"transactional.id": "ncs.desk"}), snapshot()
    writer.list_topics("som.intake", 30)
    writer.init_transactions(30)
    writer.begin_transaction()
    writer.produce("som.intake", json.dumps(message), headers=[producer.authorization, ("request-id", "desk-1")])
    writer.commit_transaction(30)
    verdict = json.loads(first_event(ncs, "som.verdicts", "ncs.desk").value())
    assert (verdict["status"], verdict["message_id"]) == (202, message["message_id"])


def test_a_consumer_reads_the_accepted_topic_and_no_verdicts(broker, producer):
    producer.publish(snapshot())
    archive = settings_of(broker, "archive")
    assert first_event(archive, "som.accepted", "archive.main").error() is None
    assert first_event(archive, "som.verdicts", "archive.other").error().code() == KafkaError.TOPIC_AUTHORIZATION_FAILED


@pytest.mark.parametrize("name", NOT_INTAKE)
def test_a_direct_producer_cannot_write_another_topic(broker, secured, name):
    assert write_error(settings_of(broker, "ncs"), f"som.{name}") == KafkaError.TOPIC_AUTHORIZATION_FAILED


@pytest.mark.parametrize("name", [name for name in Topics._fields if name != "verdicts"])
def test_a_direct_producer_cannot_read_another_topic(broker, secured, name):
    event = first_event(settings_of(broker, "ncs"), f"som.{name}", f"ncs.{name}")
    assert event.error().code() == KafkaError.TOPIC_AUTHORIZATION_FAILED


@pytest.mark.parametrize("transactional_id", ["som.worker-0", "som.registry"])
def test_a_direct_producer_cannot_fence_somgate(broker, secured, transactional_id):
    with pytest.raises(KafkaException) as raised:
        kafka.transactional(settings_of(broker, "ncs"), transactional_id)
    assert raised.value.args[0].code() == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED


def test_a_direct_producer_cannot_join_the_workers_group(broker, secured):
    event = first_event(settings_of(broker, "ncs"), "som.verdicts", "som.workers")
    assert event.error().code() == KafkaError.GROUP_AUTHORIZATION_FAILED


def test_somgate_itself_cannot_delete_a_topic(secured):
    admin = kafka.admin(secured.settings)
    error = admin.delete_topics(["som.accepted"])["som.accepted"].exception()
    assert error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
