"""The count of a day's accepted messages, when record time does not only rise."""

from types import SimpleNamespace

import pytest

from streams.gateway.stages import DAY_MS
from streams.worker.batch import Buffer
from streams.worker.ledger import TableLedger, Tables
from streams.worker.store import Store
from tests.streams.worker.test_store import LAYOUT

MESSAGE = SimpleNamespace(id_key=b"id", digest=bytes(16), story=None, terms=SimpleNamespace(producer="desk"))


@pytest.mark.parametrize(
    "days",
    [[7, 7, 8, 7, 7, 8, 8, 9], [7, 400, 7, 7, 8, 8, 9]],
    ids=["past midnight and back", "a year ahead and back"],
)
def test_each_day_is_counted_whatever_the_order(tmp_path, days):
    buffer = Buffer(Store(tmp_path, LAYOUT))
    ledger = TableLedger(Tables({}, {}), buffer, 2, 1000 * DAY_MS)
    for place, day in enumerate(days):
        buffer.turn_to(0)
        assert ledger.accepted_today("desk", day * DAY_MS) == days[:place].count(day)
        ledger.record(MESSAGE, day * DAY_MS)
        ledger.finish(0, day * DAY_MS)
    buffer.store.close()
