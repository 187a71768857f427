"""What the tests of queues share."""

from tests.harness import until
from tests.ingress.guarded import Wire


def publish(client, *messages):
    """One after the other. Returns their ids."""
    for message in messages:
        assert (answer := client.publish(message)).status_code == 202, answer.text
    return [message["message_id"] for message in messages]


def ids(pulled):
    return [message["envelope"]["message_id"] for message in pulled]


def status(consumer):
    answer = consumer.queue("GET", "status")
    assert answer.status_code == 200, answer.text
    return answer.json()


def counts(consumer):
    """Waiting, in flight, dead and expired."""
    return tuple(status(consumer).values())[:4]


def failures(results):
    return [each["rule"] for each in results["failed"]]


def dead_letters(consumer, **query):
    return consumer.queue("GET", "dead-letters", params=query).json()


def drain(consumer):
    """Pulls and acks until nothing is offered."""
    seen = []
    while pulled := consumer.pull(max=1000):
        assert not consumer.ack(pulled)["failed"]
        seen += pulled
    return seen


def once_served(consumer):
    until(lambda: consumer.queue("GET", "status").ok, "the queue to have an owner")
    return consumer


def start_poll(consumer, wait=20):
    path = f"/v1/tenants/{consumer.workspace}/consumers/{consumer.client_id}/messages?wait={wait}"
    head = f"GET {path} HTTP/1.1\r\nHost: bus\r\n{': '.join(consumer.authorization)}\r\n\r\n"
    return Wire(consumer.ingress).send(head.encode())
