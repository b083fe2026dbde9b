import asyncio

import pytest

from app.services.serving.group_commit import EagerFuture


def pending(on_done=None):
    future = EagerFuture(loop=asyncio.get_running_loop())
    future.on_done = on_done
    return future


def test_a_reply_is_sent_before_the_event_loop_turns_and_may_also_be_awaited():
    async def run():
        sent = []
        answered, failed = pending(lambda done: sent.append(done.result())), pending()
        answered.settle("reply")
        assert sent == ["reply"]
        asyncio.get_running_loop().call_soon(failed.settle, KeyError("bad"))
        with pytest.raises(KeyError):
            await failed

    asyncio.run(run())


def test_a_reply_that_cannot_be_sent_or_is_not_wanted_does_not_stop_the_others(caplog):
    async def run():
        sent = []
        futures = [pending(lambda _: 1 / 0), pending(sent.append), pending(lambda done: sent.append(done.result()))]
        futures[1].cancel()
        for number, future in enumerate(futures):
            future.settle(number)
        return sent

    assert asyncio.run(run()) == [2]
    assert "ZeroDivisionError" in caplog.text
