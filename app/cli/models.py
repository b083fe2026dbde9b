"""The commands that show, promote and invert models."""

from typing import Annotated

from typer import Argument, BadParameter, Option

from app.cli.connection import Api
from app.cli.datasets import values_of
from app.cli.display import Record, facts, note, say, show, span, table
from app.cli.files import list_rows
from app.cli.parameters import Level, Name, Output, Reason, Ref, assignments
from app.cli.reports import metric_facts
from app.errors import listed, quoted
from app.services.names import parse_ref

Force = Annotated[bool, Option("--force", help="Go live even if it would refuse over 1% of the latest recorded rows.")]

_LISTED = ["name", "version", "live", "status", "family", "dataset", "expected_mspe", "formula"]


def models(api: Api) -> None:
    """List the models, each by its live version."""
    empty = "There is no model yet. `aftercast fit` makes one."
    show(list(api.client.models()), api.json, lambda found: table(found, _LISTED, empty))


def versions(api: Api, name: Name) -> None:
    """List a model's versions."""
    show(list(api.client.versions(name)), api.json, lambda found: table(found, _LISTED))


def model(api: Api, ref: Ref) -> None:
    """Show a version: its equation, coefficients, inputs and fit."""
    show(api.client.model(ref), api.json, describe)


def promote(api: Api, ref: Ref, force: Force = False, reason: Reason = None) -> None:
    """Make a version the live one, or roll back to it."""
    name, number = parse_ref(ref)
    if number is None:
        raise BadParameter(f"Name the version, as in {name}:2. `aftercast versions {name}` lists them.")
    promoted = api.client.promote(name, number, force=force, reason=reason)
    show(promoted, api.json, lambda _: say(f"{ref} is live."))


def residuals(api: Api, ref: Ref, output: Output = None) -> None:
    """Read a version's training rows: fitted value, residual, leverage and Cook's distance."""
    list_rows(api, api.client.residuals, api.client.export_residuals, ref, output)


def effects(
    api: Api, ref: Ref, term: Annotated[str | None, Argument(help="One term to show in full, as 's(sqft)'.")] = None
) -> None:
    """Show what each term adds to the prediction, the most important first."""
    reply = api.client.effects(ref)
    if term is None:
        return show(reply, api.json, _list_effects)
    by_term = {each["term"]: each for each in reply["effects"]}
    if term not in by_term:
        raise BadParameter(f"{ref} has no term {quoted(term)}. Its terms are {listed(list(by_term))}.")
    return show(by_term[term], api.json, _show_effect)


def _list_effects(reply: Record) -> None:
    def line(effect: Record) -> Record:
        values = [each for row in effect.get("surface", [effect.get("effect", ())]) for each in row if each is not None]
        adds = span([min(values), max(values)]) if values else None
        return {name: effect[name] for name in ("term", "kind", "share")} | {f"adds to {reply['scale']}": adds}

    table(list(map(line, reply["effects"])), empty="It has no term but the intercept.")


def _show_effect(effect: Record) -> None:
    if effect["kind"] == "joint":
        note("This term has more than two inputs, or no training rows, so it has no curve to show.")
    elif effect["kind"] == "surface":
        rows = zip(effect["x"], effect["surface"], strict=True)
        say("x is {}, and y is {}.".format(*effect["inputs"]))
        table([{"x": x, "y": y, "effect": each} for x, row in rows for y, each in zip(effect["y"], row, strict=True)])
    else:
        names = ("x", "effect", "lower", "upper")
        table([{name: effect[name][at] for name in names} for at in range(len(effect["x"]))])


def inverse(
    api: Api,
    ref: Ref,
    target: Annotated[float, Option(help="The prediction to reach; for logistic, a probability.")],
    solve_for: Annotated[str, Option(help="The input to find.")],
    given: Annotated[list[str] | None, Argument(help="The other inputs, each as NAME=VALUE.")] = None,
    level: Level = None,
) -> None:
    """Run a model in reverse: which value of one input gives the target."""
    found = api.client.inverse(ref, target, solve_for, given=assignments(given or []), level=level)
    show(found, api.json, lambda _: table(found["solutions"], empty=f"No value of {solve_for} gives the target."))


def _coefficient_row(coefficient: Record) -> Record:
    """The figures that allow for dependent errors, where there are any."""
    if "adjusted" not in coefficient:
        return coefficient
    adjusted = {f"adjusted_{name}": value for name, value in coefficient["adjusted"].items()}
    return {"term": coefficient["term"], "estimate": coefficient["estimate"], **adjusted}


def describe(version: Record) -> None:
    ref = f"{version['name']}:{version['version']}"
    if version["status"] == "fitting":
        return say(f"{ref} is being fitted: {version['progress']:.0%} done.")
    if version["status"] == "failed":
        return say(f"{ref} failed to fit. {version['error']['detail']}")
    say(f"{ref} ({version['family']}, {'live' if version['live'] else 'not live'}): {version['formula']}")
    say(version["equation"])
    say()
    if version.get("external"):
        left_out = [each["column"] for each in version["left_out"]]
        own = {name: version[name] or None for name in ("dataset", "watched")} | {"not_watched": left_out or None}
        return facts(own | (metric_facts(version["test"]) if version["test"] else {"expected_mspe": "unknown"}))
    tested = any(each["std_error"] is not None for each in version["coefficients"])
    table([_coefficient_row(each) for each in version["coefficients"]], None if tested else ["term", "estimate"])
    if len(version.get("importance") or ()) > 1:
        say()
        table([{"term": each["term"], "importance": each["share"]} for each in version["importance"]])
    if version.get("left_out"):
        say()
        table([{"left out": each["column"], "reason": each["reason"]} for each in version["left_out"]])
    if version["inputs"]:
        say()
        table([{"input": each["name"], "type": each["type"], "values": values_of(each)} for each in version["inputs"]])
    if version["fit"]:
        say()
        names = ("dataset", "tz", "recorded_rows", "aliased", "method", "power", "penalty", "strength")
        more = {name: version.get(name) or None for name in names}
        more["dataset"] = more["dataset"] if version["dataset_rows"] else None
        facts({**more, **version["fit"], "expected_mspe": version["expected_mspe"]})
    if version["test"]:
        say()
        say("On the rows held out:")
        facts(metric_facts(version["test"]))
    return None
