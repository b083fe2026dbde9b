"""The commands, and their errors without tracebacks."""

import sys
from collections.abc import Collection
from importlib import import_module
from typing import Annotated

import typer

from app.cli.parameters import flattened
from app.errors import Problem, Unavailable

# Under each heading of the help, the modules and their commands.
COMMANDS = {
    "Run the service": {"server": ["serve", "backup"], "demo": ["demo"]},
    "Datasets": {"datasets": ["upload", "datasets", "dataset", "rows"]},
    "Models": {
        "fits": ["fit", "refit"],
        "models": ["promote", "models", "model", "versions", "effects", "residuals", "inverse"],
    },
    "Predictions and actuals": {"predictions": ["predict", "actuals", "ledger"]},
    "Metrics": {"reports": ["performance", "drift", "compare"], "scores": ["scores"]},
    "Running unattended": {"automation": ["events", "policy"]},
}
# Commands that have commands of their own: the module, and theirs.
GROUPS = {
    "keys": ("keys", ["create", "list", "revoke"]),
    "webhooks": ("webhooks", ["create", "list", "test", "delete"]),
    "delete": ("deletion", ["dataset", "model", "predictions", "actual"]),
}

FAILED, UNAVAILABLE, INTERRUPTED = 1, 3, 130


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"aftercast {version('aftercast')}")
        raise typer.Exit


def _main(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Fit regressions, record every prediction, and score them after the fact."""


def build(wanted: Collection[str] = ()) -> typer.Typer:
    """The commands named, or else all. A command starts sooner without the imports of the others."""
    places = {
        name: (heading, module)
        for heading, modules in COMMANDS.items()
        for module, names in modules.items()
        for name in names
    }
    cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    cli.callback()(_main)
    known = [*places, *GROUPS]
    for name in [name for name in known if name in wanted] or known:
        if name in places:
            heading, module = places[name]
            cli.command(name, rich_help_panel=heading)(flattened(getattr(import_module(f"app.cli.{module}"), name)))
        else:
            source = import_module(f"app.cli.{GROUPS[name][0]}")
            group = typer.Typer(help=source.__doc__, no_args_is_help=True)
            for verb in GROUPS[name][1]:
                group.command(verb)(flattened(getattr(source, f"{name}_{verb}")))
            cli.add_typer(group, name=name, rich_help_panel="Administration")
    return cli


def run() -> None:
    try:
        build(sys.argv[1:2])()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except (Problem, OSError) as error:
        from app.cli.display import print_error

        print_error(error)
        sys.exit(UNAVAILABLE if isinstance(error, Unavailable) else FAILED)
