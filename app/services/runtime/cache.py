"""A least-recently-used cache, bounded in bytes, of values that can be computed again from the database."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

ENTRY_OVERHEAD = 500


class LruCache:
    """A value is kept with a stamp of the state that it came from, and is good only for that stamp."""

    def __init__(self, budget: int) -> None:
        self._free = self._budget = budget
        self._entries: OrderedDict[Hashable, tuple[object, Any, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, stamp: object = None) -> Any:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None or entry[0] != stamp:
                return None
            self._entries.move_to_end(key)
            return entry[1]

    def put(self, key: Hashable, stamp: object, value: object, size: int = 0) -> None:
        size += ENTRY_OVERHEAD
        if size > self._budget:
            return
        with self._lock:
            self._free += self._entries.pop(key, (None, None, 0))[2] - size
            self._entries[key] = (stamp, value, size)
            while self._free < 0:
                self._free += self._entries.popitem(last=False)[1][2]

    def drop_all(self, first: Hashable) -> None:
        """Drops every value whose key is a tuple that starts with this."""
        with self._lock:
            for key in [key for key in self._entries if isinstance(key, tuple) and key[0] == first]:
                self._free += self._entries.pop(key)[2]
