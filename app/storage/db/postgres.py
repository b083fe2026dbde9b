"""Connections to Postgres, direct or through a pooler: its URLs, and the settings that every transaction relies on."""

import re
from typing import Any
from urllib.parse import quote, unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import URL, Connection, Engine, create_engine, event

from app.errors import Invalid

# A server that has vanished is noticed in seconds, not after TCP's two hours.
CONNECTION_DEFAULTS = {
    "application_name": "aftercast",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "2",
    "tcp_user_timeout": "20000",
}

SETTINGS = {
    "lock_timeout": "'30s'",
    # A prepared plan outlives the time when its table was tiny. The penalty on scans would set off the JIT.
    "enable_seqscan": "off",
    # So that a lookup in order of the primary key uses that index: see `Among`.
    "enable_sort": "off",
    "jit": "off",
}
# A replica whose machine vanishes must not keep a model's lock for two hours.
_KEEPALIVES = "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 5"

_CREDENTIALS = re.compile(r"([^:/?]*)(?::((?:(?!\?\w+=)[^@])*))?@")


def open_engine(address: str, **options: Any) -> Engine:
    parameters = connection_parameters(address)
    engine = create_engine(
        URL.create("postgresql+psycopg", database=parameters.get("dbname")),
        connect_args={**parameters, "autocommit": True},
        use_native_hstore=False,
        max_overflow=16,
        pool_timeout=10,
        **options,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: psycopg.Connection[Any], record: Any) -> None:
        """A pooler gives its clients a made-up process id, and may run each transaction in another session."""
        (pid, encoding), *_ = connection.execute("SELECT pg_backend_pid(), current_setting('server_encoding')")
        # SQL_ASCII converts nothing, so it keeps UTF-8 as it is.
        if encoding not in ("UTF8", "SQL_ASCII"):
            detail = f"The database's encoding is {encoding}, which can't hold all text."
            raise Invalid("bad_database", f"{detail} Use one made with `createdb --encoding=UTF8 -T template0`.")
        if pid == connection.info.backend_pid:
            connection.execute(f"{_set_all(local=False)}; {_KEEPALIVES}")
        else:
            connection.prepare_threshold = None
            record.info["after_begin"] = _set_all(local=True)

    @event.listens_for(engine, "do_execute")
    def use_binary(cursor: Any, statement: str, parameters: Any, context: Any) -> None:
        """As text, stored columns would come back in hexadecimal, at twice their size."""
        cursor.format = int(context.execution_options.get("binary", False))

    return engine


def begin(connection: Connection, cursor: Any, statement: str) -> None:
    """Behind a pooler the settings go with each BEGIN, in the same round trip, and end with the transaction."""
    if settings := connection.info.get("after_begin"):
        cursor.execute(f"{statement}; {settings}", binary=False)
    else:
        cursor.execute(statement)


def connection_parameters(address: str) -> dict[str, Any]:
    """libpq reads the URL, so it means what it does to psql. A password may also hold an unescaped / or %."""
    rest = address.partition("://")[2]
    if found := _CREDENTIALS.match(rest):
        escaped = [quote(unquote(part), safe="") for part in found.groups() if part is not None]
        rest = f"{':'.join(escaped)}@{rest[found.end() :]}"
    url = f"postgresql://{rest}"
    try:
        given = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError) as error:
        # What libpq quotes may be a password, unless it is a parameter's name.
        reason = str(error).strip()
        reason = reason if reason.startswith("invalid URI query parameter") else reason.partition(': "')[0]
        raise Invalid("bad_database", f"The database's URL can't be read: {reason}.") from None
    # Of several hosts, a standby is of no use.
    primary = {"target_session_attrs": "read-write"} if "," in str(given.get("host")) else {}
    return {**CONNECTION_DEFAULTS, **primary, **given, "client_encoding": "utf8"}


def is_outage(error: BaseException) -> bool:
    return isinstance(error, psycopg.OperationalError | psycopg.InterfaceError | psycopg.errors.ReadOnlySqlTransaction)


def _set_all(local: bool) -> str:
    statements = [f"SET {'LOCAL' if local else 'SESSION'} {name} = {value}" for name, value in SETTINGS.items()]
    # Every other value flushes the commit, and some also wait for a standby.
    is_off = "current_setting('synchronous_commit') = 'off'"
    return "; ".join([*statements, f"SELECT set_config('synchronous_commit', 'on', {local}) WHERE {is_off}"])
