"""What loading the queues costs after a take-over, on the role's own topology and without Kafka."""

from contextlib import closing
from random import Random
from unittest import mock

from streams.delivery.queue.pulling.backlog import Backlog
from streams.delivery.sharing.shares import Shares
from tests.messages import encode, snapshot
from tests.model.steps import CONSUMERS, PRODUCERS
from tests.model.wired import WiredBus, without_kafka


def test_counting_a_backlog_that_nobody_polls_is_a_chore(tmp_path, monkeypatch):
    without_kafka(monkeypatch)
    with closing(WiredBus(tmp_path)) as bus:
        assert bus.publish(next(iter(PRODUCERS)), encode(snapshot()), None)[0] == 202
        bus.send_batch(None)
        with mock.patch.object(Backlog, "count", autospec=True, side_effect=Backlog.count) as count:
            with mock.patch.object(Shares, "_do_chores"):
                bus.restart_delivery(Random(0))
                bus.pass_time(1)
            assert [queue.owned is not None for queue in bus._owner._all_queues()] == [True] * len(CONSUMERS)
            assert count.call_count == 0
            bus.pass_time(1)
            assert count.call_count == len(CONSUMERS)
