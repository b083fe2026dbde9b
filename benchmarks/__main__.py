"""Runs rows of the benchmark and prints their figures as Markdown. Needs Linux, wrk and two idle cores."""

import argparse
import subprocess
import sys
import time

import httpx

from benchmarks.bench import Bench, Row
from benchmarks.client import Mismatch
from benchmarks.results import Figure, Result, Timing, figures_table, timings_table
from benchmarks.rows import (
    actuals,
    automation,
    bounds,
    first_reads,
    fitting,
    interfaces,
    large,
    large_operations,
    ledger,
    python_client,
    search,
    serving,
    storage,
    wide,
    wide_ledger,
)

GROUPS: dict[str, list[Row]] = {
    "peers": [
        serving.single,
        serving.single_ids,
        serving.single_key,
        serving.single_postgres,
        serving.single_logistic,
        serving.single_external,
        serving.single_subjects,
        serving.latency,
        serving.batch,
        serving.tensor_json,
        serving.tensor_what_if,
        serving.tensor_binary,
        actuals.actual,
        actuals.actuals_bulk,
        fitting.fit_stored,
        fitting.fit_csv,
        fitting.solver_linear,
        fitting.solver_logistic,
        fitting.cv_logistic,
        fitting.solver_poisson,
        fitting.solver_tweedie,
        fitting.lasso,
        serving.start,
        serving.busy,
    ],
    "search": [search.search_time, search.search_large, search.search_single],
    "client": [python_client.client_single, python_client.client_frame],
    "uploads": [large.upload, large.upload_iso_times, large.upload_other_times, large.upload_memory],
    "monitoring": [
        ledger.daily,
        ledger.replay_and_export,
        ledger.ledger,
        ledger.ledger_logistic,
        first_reads.first_reads,
        first_reads.first_reads_logistic,
    ],
    "storage": [storage.ledger_bytes, storage.ledger_upgrade],
    "bounds": [bounds.costly_requests, large_operations.large_operations, bounds.wide_cache],
    "unattended": [automation.idle_and_alarm, automation.single_policy],
    "scale": [serving.workers, large.past_memory],
    "wide": [
        wide.wide_tables,
        wide_ledger.wide_predictions,
        wide_ledger.wide_ids,
        wide_ledger.wide_ledger,
        wide.wide_models,
        interfaces.wide_interfaces,
    ],
    "wide-fits": [wide.wide_statistics, wide.wide_columns, wide.wide_levels],
}


def name_of(row: Row) -> str:
    return row.__name__.replace("_", "-")


def chosen() -> tuple[list[Row], Bench]:
    every = [row for rows in GROUPS.values() for row in rows]
    known = {"all": every, **GROUPS, **{name_of(row): [row] for row in every}}
    listing = "\n".join(
        "\n".join([f"{group}:", *(f"  {name_of(row):22}{row.__doc__}" for row in rows)])
        for group, rows in GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=["peers"], help="rows, groups or `all` (default: peers)")
    parser.add_argument("--runs", type=int, help="runs to take the median of (default: 3)")
    parser.add_argument("--quick", action="store_true", help="one run, and loads of 2 seconds in place of 10")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes of tables and ledgers")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="in the ledger, bounds and wide rows, just the work so named"
    )
    parser.add_argument(
        "--postgres", action="store_true", help="the rows with a column for each size, under scripts/with-postgres"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no row or group is named {unknown[0]}; --help lists them")
    runs, seconds = (1, 2) if options.quick else (3, 10)
    rows = dict.fromkeys(row for name in options.names for row in known[name])
    return list(rows), Bench(options.runs or runs, seconds, options.scale, options.only, options.postgres)


def results_of(row: Row, bench: Bench) -> list[Result]:
    """What the row measured, up to any failure."""
    results, started = [], time.monotonic()
    try:
        for result in row(bench):
            results.append(result)
    except (Mismatch, httpx.TransportError, subprocess.CalledProcessError) as error:
        bench.fail(name_of(row), error)
    print(f"{name_of(row)} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    return results


def main() -> int:
    """The exit status is 1 where a row failed or gave a wrong answer. A missed target only shows in the table."""
    rows, bench = chosen()
    figures: list[Figure] = []
    try:
        for row in rows:
            results = results_of(row, bench)
            figures += [result for result in results if isinstance(result, Figure)]
            if timings := [result for result in results if isinstance(result, Timing)]:
                print(f"{row.__doc__}\n\n{timings_table(timings)}\n", flush=True)
    finally:
        if figures:
            print(f"{figures_table(figures)}\n")
        for failure in bench.failures:
            print(f"- **Failed:** {failure}")
    return 1 if bench.failures else 0


if __name__ == "__main__":
    sys.exit(main())
