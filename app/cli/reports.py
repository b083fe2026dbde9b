"""The commands that say how good a model is."""

from dataclasses import asdict
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Exit, Option

from app.cli.connection import Api
from app.cli.display import Record, facts, progress, say, show, span, table
from app.cli.parameters import CrossValidation, Ref, Since, Until

ALARM, CONCERN = 4, 5

PerSubject = Annotated[
    Literal["all", "first", "last"] | None,
    Option(help="Which of each subject's predictions count.", show_default="all"),
]

_HEADLINES = ("effective_n", "mspe", "rmse", "bias", "coverage", "misclassification_rate", "log_loss", "auc")
_STATUS = {
    "ok": "Its errors are no worse than expected.",
    "alarm": "ALARM. Its errors have become worse than expected.",
    "no_baseline": "It has no out-of-sample errors to compare with.",
}
_CAUSES = {"size": "They have grown.", "bias": "They are biased: its predictions run too high or too low."}


def performance(
    api: Api,
    ref: Ref,
    since: Since = None,
    until: Until = None,
    every: Annotated[Literal["hour", "day", "week", "month"] | None, Option(help="Group by period.")] = None,
    tz: Annotated[str | None, Option(help="The IANA time zone of the periods.", show_default="UTC")] = None,
    by: Annotated[str | None, Option(help="Group by version, or by any column recorded with the predictions.")] = None,
    weight_column: Annotated[str | None, Option(help="Weigh each row by this recorded column.")] = None,
    per_subject: PerSubject = None,
) -> None:
    """Show how good the served predictions were. A bare name covers all versions."""

    def render(report: Record) -> None:
        counts = {name: report[name] for name in ("predictions", "waiting")}
        counts |= {
            name: report[name] or None for name in ("voided", "pending_actuals", "rows_trained_on", "rows_refused")
        }
        facts(counts | metric_facts(report["metrics"]) | {"expected_mspe": report["expected_mspe"]})
        if report["groups"]:
            say()
            table([_group_row(group) for group in report["groups"]])

    report = api.client.performance(
        ref, since=since, until=until, every=every, tz=tz, by=by, weight_column=weight_column, per_subject=per_subject
    )
    show(report, api.json, render)


def drift(
    api: Api,
    ref: Ref,
    since: Annotated[str | None, Option(metavar="TIME", help="Judge the inputs from this time on.")] = None,
    check: Annotated[bool, Option("--check", help=f"Exit with {ALARM} while the alarm is up.")] = False,
    strict: Annotated[bool, Option("--strict", help=f"As --check, and else exit with {CONCERN} on a concern.")] = False,
) -> None:
    """Show drift: the alarm on the errors, concerns, and inputs that have shifted."""

    def render(report: Record) -> None:
        status = "No alarm, but:" if report["concerns"] and report["status"] == "ok" else _STATUS[report["status"]]
        standing = [
            each for each in report["alarms"] if each["version"] == report["version"] and not each["cleared_at"]
        ]
        say(
            " ".join(
                [f"{report['model']}:{report['version']}: {status}", *(_CAUSES[each["cause"]] for each in standing)]
            )
        )
        for concern in report["concerns"]:
            say(f"CONCERN {concern['code']}: {concern['detail']}")
        say()
        facts({"outcomes": report["n"], "extrapolated_share": report["extrapolated_share"]})
        for records in filter(None, (report["alarms"], report["inputs"])):
            say()
            table(records)

    report = api.client.drift(ref, since=since)
    show(report, api.json, render)
    if (check or strict) and report["status"] == "alarm":
        raise Exit(ALARM)
    if strict and report["concerns"]:
        raise Exit(CONCERN)


def compare(
    api: Api,
    fitting: CrossValidation,
    candidates: Annotated[list[str], Argument(help="Versions, as houses:1 houses:2, or formulas to cross-validate.")],
    dataset: Annotated[str | None, Option(help="Judge on this dataset.")] = None,
    actuals: Annotated[
        str | None, Option(help="Judge on this model's recorded rows. Default: the first candidate's.")
    ] = None,
    since: Since = None,
    until: Until = None,
    per_subject: PerSubject = None,
    folds: Annotated[int | None, Option(help="For formulas.", show_default="10")] = None,
    split: Annotated[
        Literal["random", "blocks", "last"] | None,
        Option(help="For formulas: shuffled folds, stretches, or each stretch predicted from those before it."),
    ] = None,
) -> None:
    """Rank versions or formulas on the same rows. A row that any of them was trained on is never scored."""
    kinds = {"formulas" if "~" in candidate else "models" for candidate in candidates}
    if len(kinds) > 1:
        raise BadParameter("Compare either versions or formulas.")
    if kinds == {"models"} and not dataset:
        actuals = actuals or candidates[0].partition(":")[0]
    request = {kinds.pop(): candidates, "dataset": dataset, "actuals": actuals, "since": since, "until": until}
    options: dict[str, Any] = request | asdict(fitting) | {"folds": folds, "split": split, "per_subject": per_subject}
    with progress("Comparing"):
        evaluation = api.client.evaluate(**options)
    show(evaluation, api.json, _show_ranking)


def _show_ranking(evaluation: Record) -> None:
    rows = []
    for ranked in evaluation["ranking"]:
        row = {"candidate": ranked["candidate"], **_headlines(ranked["metrics"])}
        if any(each["rows_refused"] for each in evaluation["ranking"]):
            row["rows_refused"] = ranked["rows_refused"]
        if gap := ranked["difference"]:
            row |= {"worse_by": gap["mspe"], "interval": span(gap["interval"]), "p_value": gap["p_value"]}
        rows.append(row)
    table(rows)
    say()
    facts({name: evaluation[name] for name in ("n", "rows_trained_on", "rows_skipped", "split", "since", "until")})


def _group_row(group: Record) -> Record:
    own = {name: group[name] for name in ("key", "segment", "waiting") if name in group}
    return own | {"n": group["metrics"]["n"]} | _headlines(group["metrics"])


def _headlines(metrics: Record) -> dict[str, Any]:
    return {name: metrics[name] for name in _HEADLINES if name in metrics}


def metric_facts(metrics: Record) -> dict[str, Any]:
    return {**metrics, "mspe_interval": span(metrics["mspe_interval"]), "calibration": None}
