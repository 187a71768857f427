import asyncio
import gc
from itertools import count

import pytest

from ingress.portal.on_air.rounds import Rounds
from streams.bus import logs


def test_callers_share_a_round_unless_it_began_before_they_called():
    async def run():
        rounds, numbers, begun, go_on = Rounds(0), count(1), asyncio.Event(), asyncio.Event()

        async def work():
            number = next(numbers)
            begun.set()
            await go_on.wait()
            return number

        early = [asyncio.create_task(rounds.join("a", work)) for _ in range(3)]
        await begun.wait()
        late = [asyncio.create_task(rounds.join("a", work)) for _ in range(2)]
        early.pop(0).cancel()  # the caller whose work it is
        go_on.set()
        return await asyncio.gather(*early, *late)

    assert asyncio.run(run()) == [1, 1, 2, 2]


def test_a_failed_round_fails_only_its_own_callers():
    async def run():
        rounds, divisors = Rounds(0), count()

        async def work():
            return 6 // next(divisors)

        with pytest.raises(ZeroDivisionError):
            await rounds.join("a", work)
        return await rounds.join("a", work)

    assert asyncio.run(run()) == 6


def test_a_failure_that_nobody_waits_for_is_logged_once(caplog):
    async def run():
        rounds, begun, go_on = Rounds(0), asyncio.Event(), asyncio.Event()

        async def fail():
            begun.set()
            await go_on.wait()
            raise ZeroDivisionError

        caller = asyncio.create_task(rounds.join("a", fail))
        await begun.wait()
        caller.cancel()
        await asyncio.wait([caller])
        go_on.set()
        await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()})

    logs._logged_at.clear()
    asyncio.run(run())
    gc.collect()
    assert [each.getMessage() for each in caplog.records] == ["A shared piece of work failed"]
