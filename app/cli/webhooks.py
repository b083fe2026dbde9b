"""Send events to a URL, such as a chat tool's incoming hook."""

from collections.abc import Sequence
from typing import Annotated

from typer import Argument, Exit, Option

from app.cli.connection import Api
from app.cli.display import Record, note, say, show, table
from app.schemas.plain import EventType

Id = Annotated[int, Argument(help="As `aftercast webhooks list` shows it.")]


def webhooks_create(
    api: Api,
    receiver: Annotated[str, Argument(help="The http or https URL to post each event to.")],
    event: Annotated[
        list[EventType] | None,
        Option(metavar="TYPE", help="A type to send, as alarm.raised. Repeatable. Default: all."),
    ] = None,
    model: Annotated[str | None, Option(help="Only this model's events.")] = None,
) -> None:
    """Make a webhook, and print the secret that verifies its signatures."""
    made = api.client.create_webhook(receiver, events=event or None, model=model)
    show(made, api.json, lambda _: say(made.secret))
    note(f"Made the webhook {made.id}. Keep its secret now: it is not shown again.")


def webhooks_list(api: Api) -> None:
    """List the webhooks, with how their last delivery went."""
    show(list(api.client.webhooks()), api.json, _list)


def _list(found: Sequence[Record]) -> None:
    def line(webhook: Record) -> Record:
        last: Record = next(iter(webhook["deliveries"]), {})
        own = {"events": ", ".join(webhook["events"] or ["all"]), "last": last.get("state"), "error": last.get("error")}
        return {name: webhook[name] for name in ("id", "url", "model")} | own

    table(list(map(line, found)), empty="There is no webhook yet. `aftercast webhooks create` makes one.")


def webhooks_test(api: Api, id: Id) -> None:
    """Send a test event. The exit status is 1 if it was not delivered."""
    attempt = api.client.test_webhook(id)
    show(attempt, api.json, lambda _: say(attempt.error or f"Delivered: the receiver answered {attempt.status}."))
    if not attempt.delivered:
        raise Exit(1)


def webhooks_delete(api: Api, id: Id) -> None:
    """Delete a webhook."""
    api.client.delete_webhook(id)
    note(f"Deleted the webhook {id}.")
