"""The commands that list events, and show and change a policy."""

from typing import Annotated, Any, Literal

from typer import Option

from app.cli.connection import Api
from app.cli.display import Record, facts, note, say, show, table
from app.cli.parameters import Name, Reason
from app.schemas.plain import EventType


def events(
    api: Api,
    model: Annotated[str | None, Option(help="Only this model's.")] = None,
    type: Annotated[EventType | None, Option(metavar="TYPE", help="Only this type, as alarm.raised.")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="From this time on. With no offset it is UTC.")] = None,
) -> None:
    """List what has happened, who did it and why, oldest first."""
    found = list(api.client.events(model=model, type=type, since=since))
    show(found, api.json, lambda _: table(found, ["id", "at", "type", "actor", "text", "reason"]))


def policy(
    api: Api,
    name: Name,
    on_alarm: Annotated[bool | None, Option(help="Refit on the rows since the change behind an alarm.")] = None,
    every_days: Annotated[float | None, Option(help="Refit this long after the last fit. 0 turns it off.")] = None,
    window_days: Annotated[float | None, Option(help="Refit on only the latest days. 0 turns it off.")] = None,
    min_rows: Annotated[int | None, Option(help="The rows that a refit waits for.", show_default="500")] = None,
    promote: Annotated[
        Literal["never", "if_better"] | None, Option(help="if_better promotes a challenger that proves better.")
    ] = None,
    keep_days: Annotated[float | None, Option(help="Prune older rows, keeping their totals. 0 turns it off.")] = None,
    tolerance: Annotated[float | None, Option(help="Ignore an RMSE less than this share above the expected.")] = None,
    hours: Annotated[float | None, Option(help="Ignore a change that has not lasted this long.")] = None,
    clear: Annotated[bool, Option("--clear", help="Turn off all that is not given here.")] = False,
    reason: Reason = None,
) -> None:
    """Show a model's policy and what it is doing. Options change those parts of it, and leave the rest."""
    refit = {"on_alarm": on_alarm, "every_days": every_days, "window_days": window_days, "min_rows": min_rows}
    parts: dict[str, Record] = {"refit": refit, "alarm": {"tolerance": tolerance, "hours": hours}}
    stored = api.client.policy(name)
    wanted: dict[str, Any] = _changed({} if clear else stored, {"promote": promote, "keep_days": keep_days})
    wanted |= {part: _changed(wanted.get(part) or {}, given) or None for part, given in parts.items()}
    if wanted != stored:
        stored = api.client.set_policy(name, **wanted, reason=reason)
        note(f"Stored the policy of {name}.")
    show(stored, api.json, lambda _: _describe(stored, api.client.policy_status(name)))


def _changed(stored: Record, given: Record) -> dict[str, Any]:
    changes = {name: value for name, value in given.items() if value is not None}
    return {**stored, **changes, **{name: None for name in changes if name.endswith("_days") and not changes[name]}}


def _describe(stored: Record, status: Record) -> None:
    times = {name: status[name] for name in ("refitted_at", "next_refit_at", "pruned_until")}
    own = {name: stored[name] for name in ("promote", "keep_days")}
    facts({**(stored["refit"] or {}), **own, **(stored["alarm"] or {}), **times})
    if trial := status["challenger"]:
        ratio = trial["mspe_ratio"]
        so_far = (
            "" if ratio is None else f" On {trial['n']:,} outcomes its MSPE is {ratio:.3g} times the live version's."
        )
        say(f"Version {trial['version']} is the challenger.{so_far}")
