"""The calls for orchestrators and monitors."""

from aftercast.errors import AftercastError
from aftercast.requests import Requests
from aftercast.steps import Steps, call


class OperationCalls(Requests):
    @call
    def is_alive(self) -> Steps[bool]:
        """Whether the process answers. It is asked once."""
        return self._answers("healthz")

    @call
    def is_ready(self) -> Steps[bool]:
        """Whether its database has just taken a write. It is asked once."""
        return self._answers("readyz")

    @call
    def prometheus_metrics(self) -> Steps[str]:
        """The text that Prometheus scrapes."""
        return (yield from self._send("GET", "metrics", headers={"Accept": "text/plain"})).text

    def _answers(self, path: str) -> Steps[bool]:
        try:
            yield from self._send("GET", path, retries=0)
        except AftercastError:
            return False
        return True
