"""The bounds on what an ingress holds. Requests are kept waiting by pausing the worker, or by sending half."""

import socket
import struct
from contextlib import ExitStack

import pytest

from ingress.guards.connections import MAX_HEAD_BYTES
from tests.harness import Bus, until
from tests.ingress.guarded import Wire, extra_ingress, paused, publish_head, refusal, through, wait_until_empty
from tests.messages import encode, padded, snapshot

OVERLOADED = (503, "bus.overloaded")
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: bus\r\n\r\n"
BOUNDS = {"max_waiting": 4, "max_buffered_bytes": 100_000, "max_bulk_bytes": 100_000}
PATIENT = {"verdict_wait_seconds": 120, "body_timeout_seconds": 120}


@pytest.fixture(scope="module")
def tight(kafka_address, tmp_path_factory):
    settings = BOUNDS | PATIENT | {"partitions": 1, "session_timeout_seconds": 30}
    with Bus(kafka_address, tmp_path_factory.mktemp("tight"), **settings) as bus:
        wait_until_empty(bus.start().ingresses[0])
        yield bus


@pytest.fixture(scope="module")
def sender(tight):
    return tight.connect()


@pytest.fixture(scope="module")
def impatient(bus, tmp_path_factory):
    settings = {"body_timeout_seconds": 0.3, "idle_timeout_seconds": 1}
    with extra_ingress(bus, tmp_path_factory.mktemp("impatient"), **settings) as ingress:
        yield ingress


@pytest.fixture
def wires():
    with ExitStack() as stack:
        yield lambda ingress: stack.enter_context(Wire(ingress))


def wait_for_gauge(ingress, name, value, **labels):
    until(lambda: ingress.metric(f"somgate_ingress_{name}", **labels) == value, f"{name} to be {value}")


def test_past_the_waiting_bound_comes_503_and_those_waiting_get_their_verdicts(tight, sender, wires):
    bodies, late = [encode(snapshot()) for _ in range(4)], snapshot()
    with paused(tight.workers[0].process):
        waiting = [wires(sender.ingress).start_publish(sender, len(body)).send(body) for body in bodies]
        wait_for_gauge(sender.ingress, "waiting", 4)
        response = sender.publish(late)
        assert refusal(response) == OVERLOADED
        assert response.headers["Retry-After"] == "1"
        assert refusal(sender.story("any")) == OVERLOADED
        assert [event["status_code"] for event in sender.bulk([snapshot(), snapshot()]).json()["events"]] == [503, 503]
    assert [wire.answer().status_code for wire in waiting] == [202] * 4
    assert sender.publish(late).status_code == 202
    until(lambda: tight.values_of("refused", message_id=late["message_id"], status=503), "the refusal's record")


def test_a_flood_is_turned_away_unread_and_its_connection_still_works(tight, sender, wires):
    bodies, late, answers = [encode(snapshot()) for _ in range(4)], encode(snapshot()), []
    request, flood = publish_head(sender, len(late), "messages") + late, wires(sender.ingress)
    before = sender.ingress.metric("somgate_ingress_verdicts_total", rule="bus.overloaded")

    def many_unread():
        answers.append(flood.send(request).answer())
        return sum(b"unread" in each.content for each in answers) > 100

    with paused(tight.workers[0].process):
        waiting = [wires(sender.ingress).start_publish(sender, len(body)).send(body) for body in bodies]
        wait_for_gauge(sender.ingress, "waiting", 4)
        until(many_unread, "the flood to be shed", 20, pause=0)
        assert flood.send(HEALTH).answer().status_code == 200
        answers.append(flood.send(request[:-10]).send(request[-10:]).answer())
    assert {(*refusal(each), each.headers["Retry-After"], each.json()["error"]) for each in answers} == {
        (*OVERLOADED, "1", "SERVICE_UNAVAILABLE")
    }
    assert sender.ingress.metric("somgate_ingress_verdicts_total", rule="bus.overloaded") == before + len(answers)
    assert [wire.answer().status_code for wire in waiting] == [202] * 4
    assert flood.send(request).answer().status_code == 202
    until(lambda: tight.values_of("refused", status=503, producer=None), "a sample of the flood")


def test_a_crowd_that_connects_at_once_is_served_although_some_have_left(sender, wires):
    with paused(sender.ingress.process):
        crowd = [wires(sender.ingress).send(HEALTH) for _ in range(300)]
        for wire in crowd[::2]:
            wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            wire.socket.close()
    assert {wire.answer().status_code for wire in crowd[1::2]} == {200}
    until(lambda: sender.ingress.metric("somgate_ingress_connections") <= 151, "the reset connections to go")
    assert '"level": "error"' not in sender.ingress.log.read_text()


def test_bytes_are_held_until_the_verdict_and_bounded(tight, sender, wires):
    first, second = padded(snapshot(), 60_000), padded(snapshot(), 60_000)
    with paused(tight.workers[0].process):
        waiting = wires(sender.ingress).start_publish(sender, len(first)).send(first)
        wait_for_gauge(sender.ingress, "buffered_bytes", 60_000, kind="message")
        assert refusal(sender.publish(second)) == OVERLOADED
    assert waiting.answer().status_code == 202
    assert sender.publish(second).status_code == 202
    wait_for_gauge(sender.ingress, "buffered_bytes", 0)


def test_bulks_have_a_budget_of_their_own_which_a_broken_one_gives_back(sender):
    body = b'{"events":[%b]}' % padded(snapshot(), 60_000)
    with Wire(sender.ingress) as unfinished:
        unfinished.start_publish(sender, len(body), "messages/bulk")
        wait_for_gauge(sender.ingress, "buffered_bytes", len(body), kind="bulk")
        assert refusal(sender.request("POST", "messages/bulk", body)) == OVERLOADED
        assert sender.publish(snapshot()).status_code == 202
    wait_for_gauge(sender.ingress, "buffered_bytes", 0)
    assert sender.request("POST", "messages/bulk", body).json()["events"][0]["status"] == "ACCEPTED"


def test_only_so_many_bodies_are_read_at_once(sender, wires):
    assert sender.publish(snapshot()).status_code == 202
    bodies = [encode(snapshot()) for _ in range(4)]
    slow = [wires(sender.ingress).start_publish(sender, len(body)).send(body[:10]) for body in bodies]
    wait_for_gauge(sender.ingress, "buffered_bytes", 40, kind="message")
    assert refusal(wires(sender.ingress).start_publish(sender, 500).answer()) == OVERLOADED
    assert [wire.send(body[10:]).answer().status_code for wire, body in zip(slow, bodies, strict=True)] == [202] * 4


@pytest.mark.parametrize(("count", "sent"), [(4, 10), (2, 50_000)], ids=["all readers", "all bytes"])
@pytest.mark.parametrize("path", ["/v1/jwt/messages", "/v1/oauth/token"])
def test_strangers_half_sent_bodies_give_way_oldest_first(sender, wires, path, count, sent):
    assert sender.publish(snapshot()).status_code == 202
    head, strangers = f"POST {path} HTTP/1.1\r\nHost: bus\r\nContent-Length: {sent + 1}\r\n\r\n".encode(), []
    for number in range(1, count + 1):
        strangers.append(wires(sender.ingress).send(head + b" " * sent))
        wait_for_gauge(sender.ingress, "buffered_bytes", number * sent, kind="message")
    body = encode(snapshot())
    newcomer = wires(sender.ingress).start_publish(sender, len(body)).send(body[:10])
    assert strangers[0].answer().status_code == 503
    assert newcomer.send(body[10:]).answer().status_code == 202
    assert {wire.send(b" ").answer().status_code for wire in strangers[1:]} <= {400, 401}
    wait_for_gauge(sender.ingress, "buffered_bytes", 0)


@pytest.mark.parametrize("route", ["messages", "messages/bulk"])
def test_a_body_that_never_ends_gets_503_and_frees_its_bytes(impatient, regular, wires, route):
    assert refusal(wires(impatient).start_publish(regular, 500, route).send(b"{").answer()) == OVERLOADED
    wait_for_gauge(impatient, "buffered_bytes", 0)


def test_silent_and_half_spoken_connections_are_closed(impatient, wires):
    silent, half_spoken, used = wires(impatient), wires(impatient).send(HEALTH[:-2]), wires(impatient).send(HEALTH)
    assert used.answer().status_code == 200
    assert [wire.closed() for wire in (silent, half_spoken, used)] == [True] * 3


def test_headers_that_go_on_and_on_are_refused(bus, wires):
    filler = b"".join(b"X-%d: %b\r\n" % (number, b"x" * 8000) for number in range(9))
    head = (HEALTH[:-2] + filler)[: MAX_HEAD_BYTES + 1]
    assert refusal(wires(bus.ingresses[0]).send(head).answer()) == (400, "request.invalid")


@pytest.mark.parametrize(("count", "verdict"), [(8, (200, None)), (9, (400, "request.invalid"))])
def test_a_head_that_arrives_whole_has_the_same_bound(bus, wires, count, verdict):
    filler = b"".join(b"X-%d: %b\r\n" % (number, b"x" * 8000) for number in range(count))
    assert refusal(wires(bus.ingresses[0]).send(HEALTH[:-2] + filler + b"\r\n").answer()) == verdict


def test_a_large_body_behind_a_waiting_request_is_not_taken_for_headers(tight, sender, wires):
    small, large, wire = encode(snapshot()), padded(snapshot(), 90_000), wires(sender.ingress)
    with paused(tight.workers[0].process):
        wire.send(publish_head(sender, len(small), "messages") + small + publish_head(sender, len(large), "messages"))
        wait_for_gauge(sender.ingress, "waiting", 1)
        wire.send(large)
    answers = b""
    while answers.count(b'"accepted":true') < 2:
        more = wire.socket.recv(65_536)
        assert more, answers
        answers += more
    assert refusal(wire.send(b"not HTTP\r\n\r\n").answer()) == (400, "request.invalid")
    assert wire.closed()


def test_large_bodies_on_one_connection_are_not_taken_for_headers(regular, wires):
    wire = wires(regular.ingress)
    for size, status in ((200_000, 202), (900_000, 413), (200_000, 202)):
        assert wire.start_publish(regular, size).send(padded(snapshot(), size)).answer().status_code == status


def test_a_large_body_in_one_write_with_its_head_is_not_taken_for_headers(regular, wires):
    body = b'{"events":[%b]}' % encode(snapshot()) + b" " * 5_000_000
    request = publish_head(regular, len(body), "messages/bulk") + body
    wire = wires(regular.ingress)
    assert [wire.send(request).answer().status_code for _ in range(10)] == [200] * 10


def test_a_full_ingress_turns_newcomers_away_until_it_can_drop_an_idle_connection(bus, regular, tmp_path, wires):
    with extra_ingress(bus, tmp_path, max_connections=2, **PATIENT) as ingress:
        body = encode(snapshot())

        def admitted_with_half_a_publish():
            wire = wires(ingress).send(HEALTH + publish_head(regular, len(body), "messages"))
            return wire.answer().status_code == 200 and wire

        busy = [until(admitted_with_half_a_publish, "a free connection") for _ in range(2)]
        answer = wires(ingress).send(HEALTH).answer()
        assert refusal(answer) == OVERLOADED
        assert answer.headers["Retry-After"] == "1"

        assert busy[0].send(body).answer().status_code == 202
        until(lambda: through(ingress, regular).publish(snapshot()).status_code == 202, "room for a newcomer")
        assert busy[0].closed()
        assert busy[1].send(body).answer().status_code == 200


@pytest.mark.parametrize(
    "head",
    [
        "POST /v1/jwt/messages HTTP/1.1\r\nHost: bus\r\nAuthorization : Bearer {token}\r\n\r\n",
        "POST /v1/jwt/messages HTTP/1.1\r\nHost: bus\r\nAuthorization: Bearer {token}\x01\r\n\r\n",
        "POST /v1/jwt/messages HTTP/1.1\r\nHost: bus\r\nAuthorization: Bearer {token}" + "x" * 17_000 + "\r\n\r\n",
        "POST /v1/jwt/messages HTTP/1.1\r\nHost: bus\r\nExpect: {token}\r\nContent-Length: 2\r\n\r\n",
        "GET /?token={token} HTTP/9\r\n\r\n",
        "{token}\r\n\r\n",
    ],
    ids=["name", "value", "too long", "expect", "version", "not HTTP"],
)
def test_malformed_http_gets_the_usual_error_body_and_is_never_quoted(regular, wires, head):
    answer = wires(regular.ingress).send(head.format(token=regular.token).encode()).answer()
    assert refusal(answer) == (400, "request.invalid")
    assert (answer.json()["error"], answer.json()["status_code"]) == ("BAD_REQUEST", 400)
    for piece in (regular.token[:20], regular.token[-20:]):
        assert piece not in answer.content.decode() + regular.ingress.log.read_text()
