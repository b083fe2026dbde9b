"""The calls for events, webhooks and policies."""

from typing import Unpack

from aftercast.options.automation import ListEventsOptions
from aftercast.replies.automation import Event
from aftercast.requests import Requests
from aftercast.steps import Pages, listing


class AutomationCalls(Requests):
    @listing
    def events(self, **options: Unpack[ListEventsOptions]) -> Pages[Event]:
        """What has happened, oldest first. To follow the log, pass the last `id` that you have seen as `cursor`."""
        return self._pages(Event, "v1/events", options)
