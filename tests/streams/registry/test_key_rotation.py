"""The steps of docs/security.md, while producers publish on both paths."""

import secrets
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from tests.harness import headers, until
from tests.messages import snapshot


class Load:
    """Producers that send a message again after a 503 or a broken connection, and after nothing else."""

    def __init__(self, bus, client):
        self.bus, self.client = bus, client
        self.accepted = {"http": [], "direct": []}
        self.stopping = threading.Event()

    def over_http(self, message):
        for ingress in self.bus.ingresses:
            try:
                url, authorization = f"{ingress.url}/v1/jwt/messages", dict([self.client.authorization])
                return requests.post(url, json=message, headers=authorization, timeout=30).status_code
            except requests.ConnectionError:
                continue
        return 503

    def direct(self, message):
        # Partition 0 is not home to half the stories, so their records are forwarded, and attested by the worker.
        return self.client.direct(message, partition=0)["status"]

    def run(self, path, send):
        while not self.stopping.is_set():
            message = snapshot()
            status = until(lambda: (got := send(message)) != 503 and got, "a verdict")  # noqa: B023
            assert status in (200, 202), f"{path} got {status}"
            self.accepted[path].append(message["message_id"])

    def wait_for_more(self, running):
        wanted = {path: len(ids) + 3 for path, ids in self.accepted.items()}

        def more():
            assert not any(job.done() and job.exception() for job in running), [job.result(0) for job in running]
            return all(len(self.accepted[path]) >= count for path, count in wanted.items())

        until(more, "more messages to be accepted")


@pytest.mark.timeout(300)
def test_a_rolling_rotation_refuses_and_loses_nothing_and_then_ends_the_old_key(new_bus):
    bus = new_bus(partitions=2, verdict_wait_seconds=2).start()
    old, new = bus.values["signing_key"], secrets.token_hex(32)
    (worker,), (ingress,) = bus.workers, bus.ingresses
    client = bus.connect()
    old_token, load = client.token, Load(bus, client)

    with ThreadPoolExecutor(2) as pool:
        running = [pool.submit(load.run, "http", load.over_http), pool.submit(load.run, "direct", load.direct)]

        def roll(roles, signing_key, extra):
            for role in roles:
                role.stop()
                role.settings |= {"signing_key": signing_key, "extra_signing_keys": extra}
                role.start().wait()
                load.wait_for_more(running)

        try:
            load.wait_for_more(running)
            roll((worker, ingress), old, new)
            roll((ingress,), new, old)
            client.token = client.ask_for_token().json()["access_token"]  # the worker signs with the other key
            load.wait_for_more(running)
            roll((worker,), new, old)
            roll((worker, ingress), new, None)
        finally:
            load.stopping.set()
        for job in running:
            job.result()

    assert bus.values_of("refused") == []
    on_topic = [headers(record)["message_id"] for record in bus.accepted(client.workspace)]
    assert sorted(on_topic) == sorted(load.accepted["http"] + load.accepted["direct"])
    client.token = old_token
    assert client.publish(snapshot()).json()["error"] == client.direct(snapshot())["error"] == "INVALID_SIGNATURE"
