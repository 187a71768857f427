from contextlib import closing

import pytest

from streams.bus.settings import SetupError
from streams.registry.model import Connection, Workspace
from streams.registry.view import Registry
from tests.suite.forking import patched

DEFECTIVE = (
    "from streams.registry.view import Registry; put = Registry._put;"
    "Registry._put = lambda self, entry: 1 / 0 if entry.name == 'poison' else put(self, entry)"
)


def test_a_process_whose_copy_can_no_longer_follow_stops(new_bus):
    bus = new_bus(partitions=1)
    roles = bus.add_worker(), bus.add_ingress()
    for role in roles:
        role.command = [*patched(DEFECTIVE), role.command[-1]]
        role.start()
    roles[1].wait()
    bus.changes.create_workspace("poison")
    assert [role.complaint(70) for role in roles] == ["Following the registry failed"] * 2


def test_a_command_whose_copy_fails_is_told_at_once(bus, regular, monkeypatch):
    monkeypatch.setattr(Registry, "_put", lambda *_: 1 / 0)
    with closing(Registry(bus.settings)) as registry, pytest.raises(SetupError, match="division by zero"):
        registry.start()


def test_a_workspace_touches_only_its_own_connections(bus):
    class Unlistable(dict):
        values = __iter__ = items = None

    registry = Registry(bus.settings)
    registry.connections = Unlistable()
    for name in ("news", "sport"):
        registry._put(Connection(f"c-{name}", name, "desk", 0))
    registry._put(Workspace("news", 0, ownership="refuse"))
    assert {name: terms.refuse_non_owner for name, terms in registry.terms.items()} == {
        "c-news": True,
        "c-sport": False,
    }
