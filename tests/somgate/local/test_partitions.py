"""How many partitions `somgate up` asks for. None keeps those of a bus that exists, and gives a new one the default."""

import pytest

from somgate.local.bus import LocalBus


def partitions_of(folder, kafka=None, workers=1, deliveries=1):
    return LocalBus(folder, 0, kafka, workers, deliveries).settings.partitions


@pytest.mark.parametrize(("workers", "deliveries", "partitions"), [(1, 1, 1), (1, 0, 1), (3, 1, 3), (2, 4, 4)])
def test_a_new_folder_gets_as_many_as_its_processes_can_use(tmp_path, workers, deliveries, partitions):
    assert partitions_of(tmp_path, workers=workers, deliveries=deliveries) == partitions


def test_a_folder_that_has_its_kafka_keeps_its_count(tmp_path):
    (tmp_path / "kafka").mkdir()
    assert partitions_of(tmp_path, workers=3) is None


def test_a_given_cluster_may_get_more_workers_later(tmp_path):
    assert partitions_of(tmp_path, kafka="127.0.0.1:9092") is None


def test_the_setting_decides_if_it_is_given(tmp_path, monkeypatch):
    monkeypatch.setenv("SOMGATE_PARTITIONS", "8")
    assert partitions_of(tmp_path) == 8
