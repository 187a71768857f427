"""Ingresses with settings of their own, and requests that an HTTP library would not send."""

import copy
import http.client
import json
import signal
import socket
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import requests

from ingress.app import make_app
from ingress.context import Context
from ingress.guards.origins import SHARED_ROUTES
from ingress.portal import mount as portal
from ingress.settings import IngressSettings
from tests.harness import Role, freeze, until
from tests.messages import encode


@contextmanager
def extra_ingress(bus, folder, command=None, **settings):
    """Serving, although the bus may have no worker."""
    ingress = Role("ingress", folder, bus.values | settings)
    ingress.command = command or ingress.command
    try:
        yield serving(ingress.start())
    finally:
        ingress.kill()


@contextmanager
def paused(process):
    freeze(process)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def wait_until_empty(ingress):
    """An ingress can be ready while its first probe still takes a place."""
    until(lambda: not ingress.metric("somgate_ingress_waiting"), "the first probe's answer")


def serving(ingress):
    def logged():
        assert ingress.alive, ingress.log.read_text()
        return '"Serving"' in ingress.log.read_text()

    until(logged, "the ingress to serve", 90)
    return ingress


def listening(ingress):
    def answers():
        assert ingress.alive, ingress.log.read_text()
        try:
            return requests.get(f"{ingress.url}/healthz", timeout=5).ok
        except requests.ConnectionError:
            return False

    until(answers, "the ingress to listen")
    return ingress


def through(ingress, client):
    """The same client at another ingress. Its token, if it can, comes from the first and spends no limit here."""
    if client.ingress:
        assert client.token
    moved = copy.copy(client)
    moved.ingress = ingress
    return moved


def all_routes(bus, folder):
    """Each method and path pattern that the ingress serves, but for the live stream, whose answer never ends."""
    app = make_app(Context(IngressSettings(**bus.values, data_dir=folder)), [portal])
    routes = [route for route in app.router.routes() if route.method != "HEAD" and route.name not in SHARED_ROUTES]
    return [(route.method, route.resource.canonical) for route in routes]


def refusal(response):
    """The status and the first rule."""
    return response.status_code, response.json().get("violations", [{}])[0].get("rule")


def publish_head(client, length, route):
    lines = [f"POST /v1/tenants/{client.workspace}/{route} HTTP/1.1", "Host: bus", ": ".join(client.authorization)]
    return "\r\n".join([*lines, f"Content-Length: {length}", "", ""]).encode()


def flood(client, messages):
    """Those that get 429. The ingress finds them all waiting, however slowly they were sent."""
    bodies = list(map(encode, messages))
    publishes = [publish_head(client, len(body), "messages") + body for body in bodies]
    with ExitStack() as stack:
        wires = [stack.enter_context(Wire(client.ingress)) for _ in bodies]
        with paused(client.ingress.process):
            for wire, request in zip(wires, publishes, strict=True):
                wire.send(request)
        return [message for message, wire in zip(messages, wires, strict=True) if wire.answer().status_code == 429]


class Answer(NamedTuple):
    status_code: int
    headers: http.client.HTTPMessage
    content: bytes

    def json(self):
        return json.loads(self.content)


class Wire:
    """One TCP connection to an ingress."""

    def __init__(self, ingress, source="127.0.0.1"):
        self.socket = socket.create_connection(("127.0.0.1", ingress.port), 30, (source, 0))

    def send(self, data):
        self.socket.sendall(data)
        return self

    def start_publish(self, client, length, route="messages"):
        return self.send(publish_head(client, length, route))

    def answer(self):
        with http.client.HTTPResponse(self.socket) as response:
            response.begin()
            return Answer(response.status, response.headers, response.read())

    def closed(self):
        """Waits for the other side to close it."""
        try:
            return self.socket.recv(1) == b""
        except ConnectionResetError:
            return True

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()
