"""nginx and PgBouncer, each started on loopback for one test."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.postgres import free_port
from tests.support.server import require

# As root, both run their work as this account.
ACCOUNT = "nobody"


@contextmanager
def _running(name, arguments, files, port):
    program = require(shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin"), name)
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        for file, text in files.items():
            Path(folder, file).write_text(text)
        with subprocess.Popen([program, *arguments], cwd=folder) as process:
            try:
                while process.poll() is None:
                    with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                        break
                    time.sleep(0.02)
                assert process.poll() is None, f"{name} did not start"
                yield
            finally:
                process.terminate()


def _certificate():
    """A throwaway self-signed certificate for loopback, with its key."""
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=127.0.0.1 -keyout -"
    command = [require(shutil.which("openssl"), "OpenSSL"), *request.split()]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@contextmanager
def nginx(upstream, directives="", prefix="", https=False):
    """A stock `proxy_pass`, of what lies under `prefix`. Gives its URL."""
    port, files = free_port(), {"tls.pem": _certificate()} if https else {}
    tls = " ssl; ssl_certificate tls.pem; ssl_certificate_key tls.pem" if https else ""
    folders = " ".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    site = f"listen 127.0.0.1:{port}{tls}; location {prefix}/ {{ proxy_pass {upstream}; {directives} }}"
    config = f"daemon off; pid pid; events {{}} http {{ access_log off; {folders} server {{ {site} }} }}"
    with _running("nginx", ["-p", ".", "-c", "nginx.conf", "-e", "stderr"], files | {"nginx.conf": config}, port):
        yield f"{'https' if https else 'http'}://127.0.0.1:{port}{prefix}"


@contextmanager
def pgbouncer(database):
    """In transaction mode, with three sessions that take turns. Gives the database's URL through it."""
    port, url = free_port(), urlsplit(database)
    config = f"""
[databases]
* = host={url.hostname} port={url.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
"""
    files = {"pgbouncer.ini": config, "users": f'"{url.username}" "{url.password}"\n'}
    with _running("pgbouncer", ["-q", *(["-u", ACCOUNT] if os.geteuid() == 0 else []), "pgbouncer.ini"], files, port):
        yield database.replace(f":{url.port}/", f":{port}/")
