"""The `aftercast` command."""


def main() -> None:
    # Every spawned worker imports this module, and has no use for the commands.
    from app.cli.commands import run

    run()
