"""The commands that serve a database and back it up."""

import gc
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic import ValidationError

from app.cli.display import note, progress
from app.errors import Forbidden, Invalid
from app.services.runtime.cpus import limit_threads
from app.settings import Settings

if TYPE_CHECKING:
    import uvicorn

# How long SIGTERM waits for clients. Work that was accepted is finished all the same.
GRACE_SECONDS = 60
# uvicorn kills a worker that is this long in answering it, as one that decodes a large body may be. It can take as long
# to notice a dead one.
HEALTH_SECONDS = 15

DatabaseOption = Annotated[
    str | None,
    typer.Option(help="sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME.", show_default="sqlite:///aftercast.db"),
]


def serve(
    host: Annotated[
        str | None, typer.Option(help="Any other than loopback needs a key.", show_default="127.0.0.1")
    ] = None,
    port: Annotated[int | None, typer.Option(show_default="8000")] = None,
    workers: Annotated[int | None, typer.Option(help="Processes that serve.", show_default="1")] = None,
    root_path: Annotated[str | None, typer.Option(help="The prefix that a proxy strips from each path.")] = None,
    database: DatabaseOption = None,
) -> None:
    """Migrate the database and serve. Each option is also a variable, such as AFTERCAST_PORT."""
    run_server(settings_from(host=host, port=port, workers=workers, root_path=root_path, database=database))


def backup(target: Annotated[Path, typer.Argument(help="A new file.")], database: DatabaseOption = None) -> None:
    """Copy a SQLite database, also while it is being served. To restore, serve the copy."""
    from app.services.maintenance import back_up

    with progress(f"Copying to {target}"):
        back_up(settings_from(database=database), target)
    note(f"Wrote {target}.")


def settings_from(**options: Any) -> Settings:
    """The options that were given go into the environment, which is where each worker reads its settings."""
    os.environ.update({f"AFTERCAST_{name.upper()}": str(value) for name, value in options.items() if value is not None})
    try:
        return Settings()
    except ValidationError as error:
        found = [(str(each["loc"][0]), each["msg"]) for each in error.errors()]
        detail = " ".join(f"{name} (AFTERCAST_{name.upper()}): {message}." for name, message in found)
        raise Invalid("bad_settings", detail) from None


def run_server(settings: Settings) -> None:
    limit_threads()
    with _without_collection():
        import uvicorn
        from uvicorn.config import STARTUP_FAILURE

        from app.api.auth import MAKE_A_KEY, is_loopback
        from app.services.keys import Keyring
        from app.services.maintenance import migrated

    with migrated(settings) as database:
        if not is_loopback(settings.host) and not Keyring(settings, database).required:
            raise Forbidden("key_required", f"Serving on {settings.host} needs an API key. {MAKE_A_KEY}")
    _check_address(settings)
    with ExitStack() as stack:
        if settings.workers > 1:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="aftercast-"))
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        config = uvicorn.Config(
            "app.cli.server:worker_app",
            factory=True,
            host=settings.host,
            port=settings.port,
            workers=settings.workers,
            root_path=settings.root_path.rstrip("/"),
            http="app.api.server.fast_path:FastPathConnection",
            ws="none",
            lifespan="on",
            # The peer's own address decides who is local, and no header may change it.
            proxy_headers=False,
            server_header=False,
            access_log=False,
            log_config=_log_config(settings),
            timeout_keep_alive=75,
            timeout_graceful_shutdown=GRACE_SECONDS,
            timeout_worker_healthcheck=HEALTH_SECONDS,
        )
        if not _serve_until_stopped(config):
            sys.exit(STARTUP_FAILURE)


@contextmanager
def _without_collection() -> Iterator[None]:
    """For imports, which leave next to no garbage. Looking for it would take a seventh of the start."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _serve_until_stopped(config: "uvicorn.Config") -> bool:
    """False where the application failed to start."""
    from uvicorn.config import STARTUP_FAILURE
    from uvicorn.server import Server

    if config.workers == 1:
        server = Server(config)
        with suppress(KeyboardInterrupt):
            server.run()
        return server.started
    from app.api.server.supervisor import Supervisor

    supervisor = Supervisor(config, [config.bind_socket()])
    supervisor.run()
    return all(process.exitcode != STARTUP_FAILURE for process in supervisor.processes)


def _check_address(settings: Settings) -> None:
    """uvicorn would find this out only after starting the application, among the lines of its log."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((settings.host, settings.port))
    except OSError as error:
        detail = f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}."
        raise Invalid("bad_settings", f"{detail} Give another --host or --port.") from None


def worker_app() -> Any:
    """One of several workers stops when their supervisor is killed, and so frees the port for the next start."""
    from app.services.runtime.memory import slim_arrow, tune_interpreter

    slim_arrow(Settings())
    _stop_when_orphaned()
    with _without_collection():
        tune_interpreter()
        from app.main import app
    return app


def _stop_when_orphaned() -> None:
    import multiprocessing

    if parent := multiprocessing.parent_process():

        def watch() -> None:
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

        threading.Thread(target=watch, name="orphan", daemon=True).start()


def _log_config(settings: Settings) -> dict[str, Any]:
    logger = {"handlers": ["stderr"], "level": settings.log_level.upper(), "propagate": False}
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"line": {"format": "%(asctime)s %(levelname)s %(message)s"}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "line"}},
        "loggers": {"aftercast": logger, "uvicorn.error": logger},
    }
