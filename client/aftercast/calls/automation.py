"""The calls for events, webhooks and policies."""

from typing import Unpack

from aftercast.calls.models import model_path
from aftercast.options.automation import (
    CreateWebhookOptions,
    ListEventsOptions,
    ListWebhooksOptions,
    StorePolicyOptions,
)
from aftercast.replies.automation import Attempt, Event, NewWebhook, Policy, PolicyStatus, Webhook
from aftercast.requests import Requests, json_body
from aftercast.steps import Pages, Steps, call, listing


class AutomationCalls(Requests):
    @listing
    def events(self, **options: Unpack[ListEventsOptions]) -> Pages[Event]:
        """What has happened, oldest first. To follow the log, pass the last `id` that you have seen as `cursor`."""
        return self._pages(Event, "v1/events", options)

    @call
    def create_webhook(self, url: str, **options: Unpack[CreateWebhookOptions]) -> Steps[NewWebhook]:
        """Sends each later event to a URL. Keep the reply's `secret`, which is never shown again."""
        return self._fetch(NewWebhook, "POST", "v1/webhooks", body=json_body({"url": url, **options}))

    @listing
    def webhooks(self, **options: Unpack[ListWebhooksOptions]) -> Pages[Webhook]:
        """The webhooks, each with its latest deliveries."""
        return self._pages(Webhook, "v1/webhooks", options)

    @call
    def test_webhook(self, id: int) -> Steps[Attempt]:
        """Sends a test event, and says how the receiver took it."""
        return self._fetch(Attempt, "POST", f"v1/webhooks/{id:d}/test")

    @call
    def delete_webhook(self, id: int) -> Steps[None]:
        """Removes a webhook, with the deliveries that it still waits for."""
        return self._delete(f"v1/webhooks/{id:d}")

    @call
    def set_policy(self, name: str, **options: Unpack[StorePolicyOptions]) -> Steps[Policy]:
        """Replaces a model's whole policy. With no option, the policy is turned off."""
        return self._fetch(Policy, "PUT", model_path(name, "/policy"), body=json_body(options))

    @call
    def policy(self, name: str) -> Steps[Policy]:
        """What the service does for this model automatically."""
        return self._fetch(Policy, "GET", model_path(name, "/policy"))

    @call
    def policy_status(self, name: str) -> Steps[PolicyStatus]:
        """The policy's challenger, how that fares, and when the next refit is due."""
        return self._fetch(PolicyStatus, "GET", model_path(name, "/policy/status"))
