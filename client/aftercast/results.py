"""The results that are more than the service's JSON."""

from collections.abc import Mapping
from typing import Any

from aftercast import display
from aftercast.replies.common import RowError
from aftercast.replies.models import ReadyVersion
from aftercast.replies.predictions import Prediction, Predictions


class Version(ReadyVersion):
    """A version of a model, which prints as a table. Until its `status` is `ready`, the fields of its fit are None."""

    @property
    def ref(self) -> str:
        """As in `houses:3`."""
        return f"{self.name}:{self.version}"

    def __repr__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str:
        return display.as_html(self)


class PredictionEntry(Prediction):
    """The answer for one row. Under `on_error="skip"` a bad row's has only `error`, and its other fields are None."""

    error: RowError | None


class PredictionList(list[PredictionEntry]):
    """An entry for each row, in order, with the `version` that made it. `reply` is the service's whole reply."""

    def __init__(self, reply: Mapping[str, Any]) -> None:
        version = reply["version"]
        super().__init__(
            PredictionEntry(entry, version=entry.get("version", version)) for entry in reply["predictions"]
        )
        self.reply = Predictions(reply)
