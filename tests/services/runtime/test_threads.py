import queue
import threading

from app.services.runtime.threads import run_aside


def test_cleaning_up_is_done_in_a_thread_or_else_at_once(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    ran_in = queue.Queue()
    run_aside(lambda: ran_in.put(threading.current_thread()))
    assert ran_in.get(timeout=30) is not threading.current_thread()
    monkeypatch.setattr(threading.Thread, "start", refuse)
    run_aside(lambda: ran_in.put(threading.current_thread()))
    assert ran_in.get_nowait() is threading.current_thread()
