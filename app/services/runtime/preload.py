"""Imports what the first prediction and the first fit need, once the service is up and before they come."""

import threading
from importlib import import_module

# They take a tenth of a second and 17 MB. Arrow would take as much again, and many services never need it.
_MODULES = ("scipy.special", "scipy.linalg.lapack", "app.stats.models.external", "app.stats.search.search")
_DELAY_SECONDS = 1


def preload_soon() -> None:
    timer = threading.Timer(_DELAY_SECONDS, lambda: [import_module(name) for name in _MODULES])
    timer.daemon = True
    timer.start()
