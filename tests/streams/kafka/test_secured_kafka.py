"""A bus on a broker with TLS, SASL and exactly the ACLs of docs/clusters.md."""

import json
import socket
import ssl
import subprocess
import time
from contextlib import closing

import pytest
from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, KafkaError, KafkaException

from somgate.client import BusClient
from somgate.processes import last_lines, stop
from streams import kafka
from streams.bus.settings import KafkaSettings
from streams.bus.topic_specs import Topics
from streams.judge.upgrade.history import History
from streams.kafka import topics
from streams.kafka.security import aiokafka_options
from tests.harness import SOMGATE, Bus, Role, environment, story_on, until
from tests.ingress.portal.desk import indexed
from tests.messages import encode, snapshot
from tests.somgate.commands.diagnosis import diagnose, having, obey
from tests.streams.kafka.rate_limited_login import too_many_connects
from tests.streams.kafka.secured_kafka import PASSWORD, SecuredKafka
from tests.streams.kafka.token_issuer import SECRET, TokenIssuer

LOGINS = [("SASL_SSL", "SCRAM-SHA-512"), ("SASL_SSL", "PLAIN"), ("SSL", None), ("SASL_PLAINTEXT", "SCRAM-SHA-256")]
NOT_INTAKE = [name for name in Topics._fields if name != "intake"]

pytestmark = pytest.mark.timeout(360)  # the first test also waits for a broker and a bus


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with TokenIssuer() as issuer, SecuredKafka(tmp_path_factory.mktemp("secured-kafka"), issuer) as node:
        node.grant("somgate", "running", "the first start")
        node.grant("ncs", "publishing", "transactions", "verdicts")
        node.grant("archive", "consuming")
        yield node


@pytest.fixture(scope="module")
def secured(broker, tmp_path_factory):
    with Bus(None, tmp_path_factory.mktemp("secured-bus"), topic_prefix="som.", **broker.login(*LOGINS[0])) as bus:
        broker.revoke("somgate", "the first start")
        for role in [bus.add_worker().start(), bus.add_ingress(portal_index=True).start()]:
            role.wait()
        yield bus


@pytest.fixture
def four_workers(broker, secured):
    """With a partition each, and each logged in another way."""
    others = [secured.add_worker(**broker.login(*login)).start() for login in LOGINS[1:]]
    secured.wait_for_balance()
    yield
    stop(*(worker.process for worker in others))
    secured.wait_for_balance()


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


@pytest.mark.broker
def test_workers_commit_whichever_way_they_log_in(secured, four_workers, producer):
    before = [worker.metric("somgate_worker_verdicts_total", status="202") for worker in secured.workers]
    for partition in range(4):
        of_many_tls_records = snapshot(story_on(secured, partition), headline="x" * 200_000)
        assert producer.publish(of_many_tls_records).status_code == 202

    def each_has_one_more():
        now = [worker.metric("somgate_worker_verdicts_total", status="202") for worker in secured.workers]
        return all(after > earlier for after, earlier in zip(now, before, strict=True))

    until(each_has_one_more, "every worker to count a verdict")


@pytest.mark.broker
def test_refusals_and_hand_offs_reach_their_topics(secured):
    client, message = secured.connect(), snapshot()
    client.publish(message)
    assert client.publish(b"{").status_code == 400
    assert client.request("POST", "/v1/tenants/elsewhere/messages", message).status_code == 403
    path = f"/v1/tenants/{client.workspace}/stories/{message['payload']['story_id']}/handoff"
    assert secured.admin("POST", path, json={"owner": "demo-mam"}).status_code == 200
    until(lambda: len(secured.values_of("refused", workspace=client.workspace)) == 2, "both refusals")


@pytest.mark.broker
def test_a_worker_may_mark_a_story_in_the_registry_and_read_the_accepted_topic_for_an_upgrade(secured):
    client, message = secured.connect(), snapshot()
    assert client.publish(message).status_code == 202
    story_id = message["payload"]["story_id"]
    assert secured.admin("POST", f"/v1/tenants/{client.workspace}/stories/{story_id}/reset").status_code == 200
    assert len(secured.values_of("registry", kind="story", story_id=story_id)) == 1
    with closing(History(secured, secured.topics.accepted)) as history:
        home = kafka.partition_of(story_id.encode(), secured.layout.partitions)
        read = [body for _, body in history.read(home, 0, lambda past: past.body)]
    assert encode(message) in read


@pytest.mark.broker
def test_the_portal_indexes_and_fetches_a_refusal(secured):
    client = secured.connect()
    auditor = secured.connect(client.workspace, role="auditor")
    assert client.publish(b"[unfinished").status_code == 400
    (refusal,) = indexed(auditor, "refusals", 1)
    assert auditor.request("GET", f"records/{refusal['id']}").json()["body"] == "[unfinished"


@pytest.mark.parametrize("login", LOGINS, ids=str)
@pytest.mark.broker
def test_a_command_changes_the_registry_whichever_way_it_logs_in(broker, secured, login):
    name = f"by-{login[0]}-{login[1]}"
    done = run(broker.login(*login), "workspace", "create", name)
    assert done.returncode == 0, done.stderr
    secured.registry.catch_up()
    assert name in secured.registry.workspaces


@pytest.mark.broker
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
        ("worker", "client secret", "answered 401"),
        ("workspace list", "audience", "invalid_token"),
        ("workspace list", "rights", "Authorization failed"),
    ],
)
@pytest.mark.broker
def test_a_wrong_login_ends_the_process_and_names_the_cause(broker, secured, tmp_path, command, fault, said):
    wrong = {
        "password": {"kafka_password": f"not-{PASSWORD}"},
        "authority": {"kafka_ca_file": broker.folder / "other-ca.pem"},
        "host name": broker.login("SSL") | {"kafka": broker.addresses["MISNAMED"]},
        "client secret": broker.login(mechanism="OAUTHBEARER") | {"kafka_password": f"not-{SECRET}"},
        "audience": broker.login(mechanism="OAUTHBEARER") | {"kafka_token_scope": "another-service"},
        "rights": broker.login(user="stranger"),
    }[fault]
    done = run(secured.values | {"port": 0, "data_dir": tmp_path} | wrong, *command.split())
    assert done.returncode == 78, done.stderr
    assert said.lower() in done.stderr.lower()
    assert "Traceback" not in done.stderr
    assert all(secret not in done.stdout + done.stderr for secret in (PASSWORD, SECRET))


@pytest.mark.broker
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


@pytest.mark.broker
def test_a_consumer_reads_the_accepted_topic_and_no_verdicts(broker, producer):
    producer.publish(snapshot())
    archive = settings_of(broker, "archive")
    assert first_event(archive, "som.accepted", "archive.main").error() is None
    assert first_event(archive, "som.verdicts", "archive.other").error().code() == KafkaError.TOPIC_AUTHORIZATION_FAILED


@pytest.mark.parametrize("name", NOT_INTAKE)
@pytest.mark.broker
def test_a_direct_producer_cannot_write_another_topic(broker, secured, name):
    assert write_error(settings_of(broker, "ncs"), f"som.{name}") == KafkaError.TOPIC_AUTHORIZATION_FAILED


@pytest.mark.parametrize("name", [name for name in Topics._fields if name != "verdicts"])
@pytest.mark.broker
def test_a_direct_producer_cannot_read_another_topic(broker, secured, name):
    event = first_event(settings_of(broker, "ncs"), f"som.{name}", f"ncs.{name}")
    assert event.error().code() == KafkaError.TOPIC_AUTHORIZATION_FAILED


@pytest.mark.parametrize("transactional_id", ["som.worker-0", "som.registry"])
@pytest.mark.broker
def test_a_direct_producer_cannot_fence_somgate(broker, secured, transactional_id):
    with pytest.raises(KafkaException) as raised:
        kafka.transactional(settings_of(broker, "ncs"), transactional_id)
    assert raised.value.args[0].code() == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED


@pytest.mark.broker
def test_a_direct_producer_cannot_join_the_workers_group(broker, secured):
    event = first_event(settings_of(broker, "ncs"), "som.verdicts", "som.workers")
    assert event.error().code() == KafkaError.GROUP_AUTHORIZATION_FAILED


@pytest.mark.broker
def test_somgate_itself_cannot_delete_a_topic(secured):
    admin = kafka.admin(secured.settings)
    error = admin.delete_topics(["som.accepted"])["som.accepted"].exception()
    assert error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED


@pytest.mark.broker
def test_a_bus_outlives_its_tokens(broker, tmp_path):
    """The test's own clients are idle, and its admin client is never polled."""
    broker.grant("somgate", "running", "the first start", holder="brief")
    broker.issuer.lifetimes["brief"] = 8
    login = broker.login(mechanism="OAUTHBEARER", user="brief") | {"kafka_sasl_extensions": "cluster=one"}
    with Bus(None, tmp_path, topic_prefix="som.brief.", partitions=1, portal_index=True, **login) as bus:
        admin, client = kafka.admin(bus.settings), bus.start().connect()
        auditor = bus.connect(client.workspace, role="auditor")
        assert client.publish(b"{").status_code == 400
        indexed(auditor, "refusals", 1)
        all_expired = broker.issuer.expiries["brief"] + 2
        published = []

        def outlived():
            published.append(client.publish(snapshot()).status_code)
            return time.time() > all_expired

        until(outlived, "every token to expire", pause=0.3)
        assert set(published) == {202}
        assert client.publish(b"[").status_code == 400
        indexed(auditor, "refusals", 2)
        assert kafka.offsets(admin, bus.topics.accepted, [0])[0] > len(published)
        ends = kafka.offsets(admin, bus.topics.intake, [0])

        def group_is_level():
            (answer,) = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions("som.brief.workers")]).values()
            return any(place.offset >= ends[0] for place in answer.result().topic_partitions)

        until(group_is_level, "Faust's client to publish the offsets")
        assert bus.workers[0].metric("somgate_worker_takeovers_total") == 1
        assert "indexer stopped" not in bus.ingresses[0].log.read_text()
        assert having("failed", diagnose(**bus.values)) == set()


@pytest.mark.broker
def test_both_libraries_trust_the_same_authorities(broker, secured, monkeypatch):
    def shake_hands(context):
        host, port = broker.addresses["SASL_SSL"].split(":")
        with socket.create_connection((host, int(port)), 10) as plain:
            context.wrap_socket(plain, server_hostname=host).close()

    strict = ssl.create_default_context(cafile=broker.folder / "ca.pem")
    strict.verify_flags |= ssl.VERIFY_X509_STRICT  # the default from Python 3.13 on
    with pytest.raises(ssl.SSLCertVerificationError, match="key usage"):
        shake_hands(strict)
    shake_hands(aiokafka_options(settings_of(broker, "somgate"))["ssl_context"])

    monkeypatch.setenv("SSL_CERT_FILE", str(broker.folder / "ca.pem"))
    assert having("ok", diagnose(**broker.login() | {"kafka_ca_file": None})) >= {"login", "brokers"}


@pytest.mark.parametrize(
    ("fault", "said"), [("session timeout", "group.min.session.timeout.ms"), ("group right", "Grant it Read")]
)
@pytest.mark.broker
def test_a_worker_that_its_group_refuses_ends_with_advice(broker, secured, fault, said):
    broker.grant("somgate", "running", holder="groupless", resource="topic")
    broker.grant("somgate", "running", holder="groupless", resource="transactional-id")
    wrong = {
        "session timeout": {"session_timeout_seconds": 3},
        "group right": broker.login(mechanism="OAUTHBEARER", user="groupless"),
    }[fault]
    worker = Role("worker", secured.folder / fault, secured.values | wrong).start()
    try:
        until(lambda: not worker.alive, "the worker to end")
    finally:
        worker.kill()
    assert said in worker.log.read_text()
    assert worker.process.returncode == 78, last_lines(worker.log)


@pytest.mark.broker
def test_doctor_needs_only_the_documented_rights(broker, secured):
    findings = diagnose(**secured.values)
    assert having("warning", findings) == {"durability", "transaction timeout"}
    assert having("failed", findings) == having("not checked", findings) == set()


@pytest.mark.broker
def test_logins_that_are_refused_for_their_rate_are_tried_again(broker, secured, tmp_path):
    login = broker.login("SASL_PLAINTEXT")
    with too_many_connects(login["kafka"]) as proxy:
        settings = secured.values | login | {"kafka": proxy.address}
        proxy.refuse(2.5)  # longer than one question waits
        assert topics.ensure(KafkaSettings(**login | {"kafka": proxy.address})) == secured.layout
        proxy.refuse(4)
        assert "login" in having("ok", diagnose(**settings))

        proxy.refuse_aiokafka_once()
        worker = Role("worker", tmp_path, settings).start()
        try:
            assert "Connecting to Kafka failed, and is tried again" in worker.wait().log.read_text()
        finally:
            worker.stop()
    secured.wait_for_balance()


@pytest.mark.broker
def test_doctor_names_a_session_timeout_that_the_brokers_refuse(broker, secured):
    assert having("failed", diagnose(**secured.values, session_timeout_seconds=3)) == {"session timeout"}


@pytest.mark.parametrize(("fault", "advice"), [("kafka_password", "_PASSWORD"), ("kafka_ca_file", "_CA_FILE")])
@pytest.mark.broker
def test_doctor_passes_nothing_after_a_wrong_login(broker, fault, advice):
    login, *others = diagnose(**broker.login() | {fault: broker.folder / "other-ca.pem"})
    assert (login["status"], advice in login["advice"]) == ("failed", True)
    assert {finding["status"] for finding in others} == {"not checked"}


@pytest.mark.broker
def test_doctors_advice_leads_a_user_with_no_rights_to_a_bus(broker):
    settings = broker.login(user="newcomer") | {"topic_prefix": "new.", "partitions": 1}

    def follow_advice(failures):
        findings = []

        def as_expected():  # ACLs and topics take a moment to apply
            findings[:] = diagnose(**settings)
            return having("failed", findings) == failures

        until(as_expected, f"only {failures} to fail")
        for finding in findings:
            for command in finding["commands"]:
                assert "--command-config" in command
                obey(command, broker.address)
        return findings

    assert having("ok", follow_advice({"rights", "group", "transactional id"})) == {"login", "brokers", "release"}
    follow_advice({"topics"})
    assert having("not checked", follow_advice(set())) == set()


@pytest.mark.broker
def test_the_delivery_role_serves_a_queue_and_an_own_topic_keeps_its_reader_to_one_workspace(broker, secured):
    broker.grant("somgate", "the first start")
    secured.add_delivery().start().wait()
    broker.revoke("somgate", "the first start")
    broker.grant("somgate", "own topics")
    broker.grant("playout", "one workspace", holder="newcomer")
    secured.changes.create_workspace("sport", own_topics=True)
    consumer, message = secured.connect("sport", role="consumer"), snapshot()
    assert secured.connect("sport").publish(message).status_code == 202
    with BusClient(secured.url, consumer.client_id, consumer.secret) as queue:
        [pulled] = queue.pull(wait=20)
        assert (pulled.envelope, queue.ack(pulled).failed) == (message, [])

    admin, playout = kafka.admin(secured.settings), settings_of(broker, "newcomer")
    until(lambda: "som.refused.sport" in admin.list_topics(timeout=10).topics, "the workspace's own topics")
    assert json.loads(first_event(playout, "som.accepted.sport", "playout.one").value()) == message
    assert first_event(playout, "som.accepted", "playout.all").error().code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
