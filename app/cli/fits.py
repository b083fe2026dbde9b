"""The commands that fit a version, in the service's background so that they can show progress and be cancelled."""

import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import cache
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from aftercast import Version
from app.cli.connection import Api
from app.cli.display import note, progress, show
from app.cli.models import Force, describe
from app.cli.parameters import Fitting, IdempotencyKey, Name, Reason, Ref, Since, assignments

Live = Annotated[bool, Option("--live", help="Serve the new version at once. A first version always goes live.")]
Wait = Annotated[bool, Option(help="With --no-wait the fit goes on in the service; `aftercast model` shows how far.")]


def fit(
    api: Api,
    fitting: Fitting,
    name: Name,
    formula: Annotated[
        str | None, Argument(help="In place of --target, a formula of your own, as in R: 'price ~ sqft + region'.")
    ] = None,
    target: Annotated[
        str | None, Option(help="The column to predict. The best formula for it is searched for.")
    ] = None,
    exclude: Annotated[list[str] | None, Option(help="A column that the search must not use. Repeatable.")] = None,
    external: Annotated[
        str | None,
        Option(help="With --target, for a model served elsewhere: the column that holds its prediction in each row."),
    ] = None,
    dataset: Annotated[
        str | None, Option(help="The dataset to fit on. Default: the one with the model's name; with --external, none.")
    ] = None,
    coefficient: Annotated[
        list[str] | None, Option(metavar="TERM=NUMBER", help="Register a known equation instead. Repeatable.")
    ] = None,
    live: Live = False,
    force: Force = False,
    reason: Reason = None,
    wait: Wait = True,
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Fit the next version of a model, as in `aftercast fit houses --target price`. Ctrl-C cancels the fit."""
    if (target is None) == (formula is None):
        raise BadParameter(f"Give either --target COLUMN or a formula, as in `aftercast fit {name} --target price`.")
    dataset = dataset or (None if coefficient or external else name)
    request = {"formula": formula, "target": target, "exclude": exclude, "external": external, "dataset": dataset}
    try:
        known = {term: float(number) for term, number in assignments(coefficient or []).items()}
    except ValueError:
        raise BadParameter("--coefficient takes TERM=NUMBER, as in Intercept=-44850.") from None
    options = asdict(fitting) | {"coefficients": known or None, "live": live, "force": force, "reason": reason}
    _run(api.client.fit, api.json, name, request | options, wait, idempotency_key)


def refit(
    api: Api,
    ref: Ref,
    dataset: Annotated[str | None, Option(help="Another dataset than the version's own.")] = None,
    no_dataset: Annotated[bool, Option("--no-dataset", help="Fit on the recorded rows alone.")] = False,
    since: Since = None,
    test_fraction: Annotated[float | None, Option(help="The share of rows to hold out. It is not inherited.")] = None,
    split: Annotated[Literal["random", "last"] | None, Option(help="Which rows to hold out.")] = None,
    tz: Annotated[str | None, Option(help="The IANA zone of hour, weekday, month and year.")] = None,
    live: Live = False,
    force: Force = False,
    reason: Reason = None,
    wait: Wait = True,
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Fit the formula or search again, on the dataset plus the recorded rows that have an actual."""
    request = {
        "dataset": dataset,
        "include_dataset": not no_dataset,
        "since": since,
        "live": live,
        "force": force,
        "reason": reason,
    }
    options = {"test_fraction": test_fraction, "split": split, "tz": tz}
    _run(api.client.refit, api.json, ref, request | options, wait, idempotency_key)


def _run(
    call: Callable[..., Version], as_json: bool, name: str, options: Mapping[str, Any], wait: bool, key: str | None
) -> None:
    with _noting_interrupts() as interrupts, ExitStack() as shown:
        bar = cache(lambda ref: shown.enter_context(progress(f"Fitting {ref}", 1)))

        def watch(version: Version) -> None:
            if interrupts:
                raise KeyboardInterrupt
            bar(version.ref)(version.progress)

        try:
            version = call(name, wait=wait, progress=watch, idempotency_key=key, **options)
        except KeyboardInterrupt as interrupt:
            shown.close()
            for line in getattr(interrupt, "__notes__", ()):
                note(line)
            raise
    ref = version.ref
    show(version, as_json, describe)
    if version["status"] == "ready" and not version["live"] and not as_json:
        refused = any(warning["code"] == "would_refuse_traffic" for warning in version["warnings"])
        note(f"{ref} is not live. `aftercast promote {ref}{' --force' * refused}` serves it.")


@contextmanager
def _noting_interrupts() -> Iterator[list[int]]:
    """The first Ctrl-C waits for the request in progress, which may be the one that tells which version to cancel."""
    interrupts: list[int] = []

    def noted(number: int, _: object) -> None:
        interrupts.append(number)
        signal.signal(signal.SIGINT, before)

    before = signal.signal(signal.SIGINT, noted)
    try:
        yield interrupts
    finally:
        signal.signal(signal.SIGINT, before)
