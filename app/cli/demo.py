"""`aftercast demo`."""

import signal
import sys
import tempfile
from contextlib import closing
from typing import Annotated

import typer

from app.cli.server import run_server, settings_from

TOUR = """\
The demo is at {url}. Its data is made up, and is erased when you press Ctrl-C.

`churn` is as good as its fit promised. The market for `houses` has turned, and its alarm is up. In another terminal:
{export}
  aftercast performance houses --every month
  aftercast drift houses
  aftercast refit houses --no-dataset --since {turn} --test-fraction 0.2
  aftercast compare houses:2 houses:3
  aftercast promote houses:3
"""


def demo(port: Annotated[int | None, typer.Option(show_default="8000")] = None) -> None:
    """Serve a throwaway database of made-up data, in which one model has gone bad."""
    from datetime import date, timedelta

    from app.cli.demo_data import TURN_DAYS_AGO, seed
    from app.services.maintenance import migrated
    from app.services.runtime.context import Context

    # uvicorn raises the signal again once it has stopped, which by default would leave the folder behind.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with tempfile.TemporaryDirectory(prefix="aftercast-demo-") as folder:
        settings = settings_from(database=f"sqlite:///{folder}/demo.db", host="127.0.0.1", port=port, workers=1)
        with migrated(settings), closing((context := Context(settings)).database):
            seed(context)
        url = f"http://127.0.0.1:{settings.port}"
        export = f"\n  export AFTERCAST_URL={url}" if port else ""
        print(TOUR.format(url=url, export=export, turn=date.today() - timedelta(TURN_DAYS_AGO - 1)), flush=True)
        run_server(settings)
