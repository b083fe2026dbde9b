"""The parent of several serving processes."""

from prometheus_client import multiprocess
from uvicorn.supervisors.multiprocess import Multiprocess


class Supervisor(Multiprocess):
    _known: frozenset[int | None] = frozenset()

    def init_processes(self) -> None:
        super().init_processes()
        self._forget_the_dead()

    def keep_subprocess_alive(self) -> None:
        super().keep_subprocess_alive()
        self._forget_the_dead()

    def terminate_all(self) -> None:
        """While any process holds the listening socket, the system accepts connections that nobody will answer."""
        for listener in self.sockets:
            listener.close()
        super().terminate_all()

    def _forget_the_dead(self) -> None:
        """A dead worker's counts stay in the totals, but its queue is gone."""
        alive = frozenset(process.pid for process in self.processes)
        for pid in self._known - alive:
            multiprocess.mark_process_dead(pid)  # type: ignore[no-untyped-call]
        self._known = alive
