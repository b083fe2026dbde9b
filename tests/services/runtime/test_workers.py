import asyncio
import os

import pytest

from app.errors import Invalid, Unavailable
from app.logs import log_failure
from app.services.runtime.workers import Workers
from app.settings import Settings


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


def speak(context, data):
    print("a library's remark", flush=True)
    return os.getpid(), data[::-1], context.settings.max_queue


def fail(context, kind):
    raise kind("a_code", "a secret")


def die(context):
    os._exit(1)


@pytest.mark.slow
def test_a_worker_answers_fails_and_is_replaced_when_it_dies(tmp_path, caplog):
    async def use(workers):
        data = os.urandom(2**22)
        first, *answer = await workers.run(None, speak, data)
        assert answer == [data[::-1], 7] and first != os.getpid()
        with pytest.raises(Invalid, match="a secret"):
            await workers.run(None, fail, Invalid)
        with pytest.raises(RuntimeError, match="Unpicklable") as caught:
            await workers.run(None, fail, Unpicklable)
        log_failure("It failed", caught.value)
        assert "in fail\n" in caplog.text and "secret" not in caplog.text
        assert (await workers.run(None, speak, b""))[0] == first
        with pytest.raises(Unavailable, match="died"):
            await workers.run(None, die)
        second = (await workers.run(None, speak, b""))[0]
        workers.retire(0)
        for ended in (first, second):
            with pytest.raises(ProcessLookupError):
                os.kill(ended, 0)

    asyncio.run(use(Workers(Settings(database=f"sqlite:///{tmp_path}/test.db", max_queue=7))))
