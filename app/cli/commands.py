"""The commands, and their errors without tracebacks."""

import sys

import typer

from app.cli import demo, server
from app.errors import Problem

cli = typer.Typer(
    help="Fit regressions, record every prediction, and score them after the fact.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
cli.callback()(lambda: None)
cli.command()(server.serve)
cli.command()(demo.demo)


def run() -> None:
    try:
        cli()
    except Problem as problem:
        print(f"Error: {problem.detail}", file=sys.stderr)
        sys.exit(1)
