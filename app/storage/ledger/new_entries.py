"""Predictions on their way into the ledger."""

import msgspec
import numpy as np

from app.columns import Floats, Ints, Mask
from app.storage.ledger.blocks import pack_run

# What a block's `entries` has for each.
_STORED = np.dtype([("prediction", "<f8"), ("lower", "<f8"), ("upper", "<f8"), ("extrapolated", "?")])


class NewEntries(msgspec.Struct, gc=False):
    """Entries that are recorded together, in the arrays that they were scored in.

    They are of one `time`, unless they are history: then `times` has that of each, in order.
    """

    version: int
    level: float
    conformal: bool
    time: int
    prediction: Floats
    lower: Floats
    upper: Floats
    extrapolated: Mask
    times: Ints | None = None

    def take(self, rows: slice | Ints) -> "NewEntries":
        own = self.prediction[rows], self.lower[rows], self.upper[rows], self.extrapolated[rows]
        times = None if self.times is None else self.times[rows]
        return NewEntries(self.version, self.level, self.conformal, self.time, *own, times)

    def as_block(self, first: int, token: int) -> dict[str, object]:
        """The columns of a block of one run, but for its key, ids and inputs."""
        count, times = len(self.prediction), self.times
        stored = np.empty(count, _STORED)
        stored["prediction"], stored["extrapolated"] = self.prediction, self.extrapolated
        stored["lower"], stored["upper"] = self.lower, self.upper
        history = times is not None
        time = 0 if history else self.time
        return {
            "last": first + count - 1,
            "rows": count,
            "version": self.version,
            "earliest": time if times is None else times.item(0),
            "latest": time if times is None else times.item(-1),
            "runs": pack_run(first, time, self.level, token, self.version, count, 0, self.conformal, history),
            "entries": stored.tobytes(),
            "times": b"" if times is None else times.astype("<i8", copy=False).tobytes(),
        }
