import asyncio
import threading

import pytest

from app.errors import Unavailable
from app.services.runtime.context import Context
from app.services.runtime.executor import Executor
from app.services.serving.group_commit import MAX_BATCH_ROWS, MIN_THREADED_COMMIT_BYTES, EagerFuture, GroupCommit
from app.services.serving.predictions import PREDICTIONS
from app.settings import Settings
from app.storage.db.migrate import migrate
from tests.services.serving.test_micro_batch import Line, ask, outcomes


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


@pytest.mark.parametrize("fails", [False, True])
def test_a_large_batch_is_answered_only_when_its_commit_has_ended(tmp_path, fails):
    context = Context(Settings(database=f"sqlite:///{tmp_path}/db"))
    migrate(context.database)
    line, begun, go_on = Line(context), threading.Event(), threading.Event()

    def stall_once():
        first = not begun.is_set()
        begun.set()
        return first and go_on.wait(10) and fails

    with context.database.write() as tx:
        connection = tx.raw.cursor.connection
    connection.set_commit_hook(stall_once)

    async def run():
        queue = GroupCommit(context, PREDICTIONS, None)
        large = queue.submit(ask(1), MIN_THREADED_COMMIT_BYTES)
        await asyncio.to_thread(begun.wait, 10)
        later = queue.submit(ask(2), 1)
        await asyncio.sleep(0.01)
        assert not large.done() and not later.done() and line.recorded() == []
        go_on.set()
        answers = await asyncio.gather(large, later, return_exceptions=True)
        await queue.close()
        return answers

    first, second = asyncio.run(run())
    assert isinstance(first, Exception) if fails else outcomes([first]) == [[2]]
    assert outcomes([second]) == [[4]] and line.recorded() == ([4] if fails else [2, 4])
    context.database.close()


def test_small_requests_take_turns_with_batches_of_large_ones(tmp_path):
    context = Context(Settings(database=f"sqlite:///{tmp_path}/db"))
    migrate(context.database)
    line = Line(context)

    async def run():
        queue = GroupCommit(context, PREDICTIONS, None)
        large = [queue.submit(ask(x), 1, MAX_BATCH_ROWS) for x in (10, 20, 30)]
        small = [queue.submit(ask(1), 1), queue.submit(ask(2), 1)]
        large[0].on_done = lambda _: small.append(queue.submit(ask(3), 1))
        await asyncio.gather(*large)
        await queue.close()

    asyncio.run(run())
    assert line.recorded() == [2, 4, 20, 6, 40, 60]
    context.database.close()


def refuse_threads(monkeypatch):
    def start(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", start)


def test_a_large_batch_is_committed_on_the_event_loop_where_no_thread_can_start(tmp_path, monkeypatch):
    context = Context(Settings(database=f"sqlite:///{tmp_path}/db"))
    migrate(context.database)
    line = Line(context)

    async def run():
        queue = GroupCommit(context, PREDICTIONS, None)
        with monkeypatch.context() as patch:
            refuse_threads(patch)
            answers = await asyncio.gather(queue.submit(ask(1), MIN_THREADED_COMMIT_BYTES), return_exceptions=True)
        answers.append(await queue.submit(ask(2), MIN_THREADED_COMMIT_BYTES))
        await queue.close()
        return answers

    assert outcomes(asyncio.run(run())) == [[2], [4]] and line.recorded() == [2, 4]
    context.database.close()


def test_a_batch_that_must_wait_in_a_thread_is_refused_and_never_stored_where_none_can_start(database, monkeypatch):
    context = Context(Settings(database=database))
    migrate(context.database)
    line = Line(context)

    async def run():
        queue = GroupCommit(context, PREDICTIONS, None)
        with monkeypatch.context() as patch, context.database.write():
            refuse_threads(patch)
            with pytest.raises(Unavailable, match="thread"):
                await asyncio.wait_for(queue.submit(ask(1), 1), 5)
        answer = await queue.submit(ask(2), MIN_THREADED_COMMIT_BYTES)
        await queue.close()
        return answer

    assert outcomes([asyncio.run(run())]) == [[4]] and line.recorded() == [4]
    context.database.close()


def test_other_work_that_is_refused_for_want_of_a_thread_is_not_done_later(tmp_path, monkeypatch):
    context, done = Context(Settings(database=f"sqlite:///{tmp_path}/db")), []

    async def run():
        executor = Executor(context)
        with monkeypatch.context() as patch, pytest.raises(Unavailable, match="thread"):
            refuse_threads(patch)
            await executor.run(lambda _: done.append("refused"))
        await executor.run(lambda _: done.append("accepted"))
        executor.close()

    asyncio.run(run())
    assert done == ["accepted"]
