"""The Python client of the Aftercast prediction service.

The types of replies are in `aftercast.replies`, and those of options in `aftercast.options`.
"""

from typing import TYPE_CHECKING

from aftercast.errors import AftercastError, AftercastWarning
from aftercast.files import File
from aftercast.results import PredictionList, Version

if TYPE_CHECKING:
    from aftercast.client import AsyncClient, Client
else:

    def __getattr__(name: str) -> type:
        """The clients load httpx, which a program that only prints its help has no use for."""
        if name not in ("AsyncClient", "Client"):
            raise AttributeError(f"module 'aftercast' has no attribute {name!r}")
        from aftercast import client

        return getattr(client, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = ["AftercastError", "AftercastWarning", "AsyncClient", "Client", "File", "PredictionList", "Version"]
