import asyncio
import gc

from streams.bus.runtime import SharedRefresh, shared_task


def test_a_shared_task_that_fails_after_its_callers_have_left_logs_nothing(caplog):
    async def fail(left):
        await left.wait()
        raise OSError("Kafka did not answer")

    async def leave_early():
        task = shared_task(fail(left := asyncio.Event()))
        asyncio.shield(task).cancel()
        await asyncio.sleep(0)
        left.set()
        await asyncio.wait([task])

    asyncio.run(leave_early())
    gc.collect()
    assert "Kafka did not answer" not in caplog.text


def test_callers_share_a_refresh_that_begins_after_their_calls():
    async def refresh_in_a_flood():
        shared, begun, go_on, asked = SharedRefresh(), asyncio.Event(), asyncio.Event(), []

        async def ask():
            asked.append(go_on.is_set())
            begun.set()
            await go_on.wait()

        first = asyncio.create_task(shared.join(ask))
        await begun.wait()
        later = asyncio.gather(*(shared.join(ask) for _ in range(10)))
        await asyncio.sleep(0)
        go_on.set()
        await asyncio.gather(first, later)
        return asked

    assert asyncio.run(refresh_in_a_flood()) == [False, True]
