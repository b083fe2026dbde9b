import gzip
import io
import json
import os
import pty
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import numpy as np
import pandas as pd
import pytest
from typer.main import get_command

from app.cli.commands import build
from app.schemas.fits import FitRequest
from app.schemas.monitoring import PerformanceOptions
from app.schemas.predictions import ActualOptions, PredictionOptions
from tests.support.postgres import free_port
from tests.support.server import PROGRAMS, ROOT, Client, environment, new_name, table

AFTERCAST = PROGRAMS / "aftercast"


@pytest.fixture
def run(service, tmp_path):
    def run(*arguments, code=0, input=None, variables=None):
        done = subprocess.run(
            [AFTERCAST, *map(str, arguments)],
            env=environment(url=service.url) | (variables or {}),
            cwd=tmp_path,
            input=input,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done

    return run


def in_a_terminal(service, *arguments):
    ours, theirs = pty.openpty()
    variables = environment(url=service.url) | {"TERM": "xterm"}
    with subprocess.Popen([AFTERCAST, *arguments], env=variables, stdout=theirs, stderr=theirs):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while piece := os.read(ours, 2**16):
                shown += piece
    os.close(ours)
    return shown.decode()


def test_the_whole_loop_runs_through_the_command_line(run, tmp_path, sales, reference):
    name, later = new_name(), sales[200:].assign(id=[f"{n:04}" for n in range(100)])
    (tmp_path / f"{name}.csv.gz").write_bytes(gzip.compress(sales[:150].to_csv(index=False, sep=";").encode()))
    assert f"{name}: 150 rows, 5 columns" in run("upload", f"{name}.csv.gz").stdout
    assert (
        run("upload", "-", "--name", name, "--append", "--json", input=sales[150:200].to_csv(index=False))["rows"]
        == 200
    )
    assert f"{name}:1 (linear, live)" in run("fit", name, "price ~ sqft").stdout
    assert f"aftercast promote {name}:2" in run("fit", name, "price ~ sqft + age + region").stderr

    later.drop(columns="price").to_parquet(tmp_path / "new.parquet")
    run("predict", name, "new.parquet", "--output", "answers.csv")
    answers, expected = pd.read_csv(tmp_path / "answers.csv", dtype={"id": str}), reference("price ~ sqft", later)
    assert list(answers.id) == list(later.id)
    np.testing.assert_allclose(answers[["prediction", "lower", "upper"]], expected[["prediction", "lower", "upper"]])

    later[:90].to_excel(tmp_path / "sold.xlsx", index=False)
    assert run("actuals", name, "sold.xlsx", "--actual-column", "price", "--json")["matched"] == 90
    performance = run("performance", name, "--by", "region", "--json")
    assert performance["metrics"]["mspe"] == pytest.approx(
        np.mean((later.price - expected.prediction.values)[:90] ** 2)
    )
    assert [group["key"] for group in performance["groups"]] == ["north", "süd"]
    assert list(pd.read_csv(io.StringIO(run("ledger", name, "--status", "waiting").stdout), dtype=str).id) == list(
        later.id[90:]
    )

    assert run("compare", f"{name}:1", f"{name}:2").stdout.splitlines()[1].startswith(f"{name}:2")
    assert run("refit", f"{name}:2", "--json")["fit"]["rows_used"] == 290
    assert run("promote", f"{name}:3").stdout == f"{name}:3 is live.\n"
    assert [version["live"] for version in run("versions", name, "--json")] == [False, False, True]


def test_a_row_may_be_typed_and_a_what_if_is_not_recorded(run, service):
    name = new_name()
    run("fit", name, "y ~ x", "--coefficient", "Intercept=-1", "--coefficient", "x=2")
    assert run("predict", name, "x=4", "--no-record", "--json")["predictions"][0]["prediction"] == 7
    assert run("predict", name, "x=5", "id=../007").stdout.splitlines()[1].startswith('"../007",9,')
    run("actuals", name, "id=../007", "actual=12")
    assert service.api.performance(name)["metrics"]["mspe"] == 9
    run("delete", "actual", name, "../007")
    assert service.api.performance(name)["waiting"] == service.api.performance(name)["predictions"] == 1


def test_a_refusal_is_one_message_and_an_exit_code(run, service):
    name = service.api.line()
    assert "line 4, column x" in run("predict", name, "-", input="x\n1\nten\nsix\n", code=1).stderr
    assert run("model", "absent", "--json", code=1)["code"] == "unknown_model"
    assert "absent.csv: No such file" in run("upload", "absent.csv", code=1).stderr
    assert "nowhere/out.csv" in run("predict", name, "x=1", "-o", "nowhere/out.csv", code=1).stderr
    assert "NAME:VERSION" in run("delete", "model", f"{name}/actuals/1", code=2).stderr
    assert service.api.performance(name)["predictions"] == 0
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "No service answers" in run("models", "--url", f"127.0.0.1:{deaf.getsockname()[1]}", code=3).stderr


def test_a_fit_that_fails_in_the_background_leaves_nothing(run, service):
    name = service.api.upload(table(x=[-1, 2, 3, 4], y=[1, 3, 2, 5]))
    assert "log(x)" in run("fit", name, "y ~ log(x)", code=1).stderr
    assert name not in [model["name"] for model in service.api.read_all("models")]


def test_ctrl_c_cancels_a_fit(service):
    random = np.random.default_rng(0)
    columns = {"g": [f"g{n % 450}" for n in range(45_000)], "x": random.random(45_000).tolist()}
    name = service.api.upload({"columns": columns | {"y": random.integers(0, 2, 45_000).tolist()}})
    command = [AFTERCAST, "fit", name, "y ~ g * x"]
    with subprocess.Popen(command, env=environment(url=service.url), stderr=subprocess.PIPE, text=True) as fit:
        while service.api.get(f"/v1/models/{name}:1").status_code == 404 and fit.poll() is None:
            time.sleep(0.01)
        fit.send_signal(signal.SIGINT)
        assert fit.stderr.read() == f"The fit of {name}:1 is cancelled.\n"
    assert fit.returncode == 130
    assert service.api.get(f"/v1/models/{name}:1").status_code == 404


def test_users_text_is_neither_markup_nor_an_escape_code_in_a_terminal(service):
    levels = ["[/bold][red]a:smile:", "b\x1b]0;title\x07\x9b2Jc"]
    name = service.api.upload(table(g=levels * 3, y=[1, 5, 2, 6, 1, 7]))
    fitted = in_a_terminal(service, "fit", name, "y ~ g")
    assert f"Fitting {name}:1" in fitted
    for shown in (fitted, in_a_terminal(service, "rows", name), in_a_terminal(service, "predict", name, "g=other")):
        assert levels[0] in shown
        assert r"b\x1b]0;title\x07\x9b2Jc" in shown
        assert "\x07" not in shown


def test_a_service_on_this_machine_is_called_past_any_proxy(run, service):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        variables = dict.fromkeys(["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"], address)
        variables |= {
            "NO_PROXY": "",
            "no_proxy": "",
            "AFTERCAST_API_KEY": "secret",
            "AFTERCAST_PORT": str(service.port),
        }
        for url in ("", f"http://LocalHost:{service.port}/"):
            run("datasets", variables=variables | {"AFTERCAST_URL": url})
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


@pytest.mark.slow
def test_the_demo_has_one_model_in_alarm_and_one_healthy_and_leaves_nothing(run, tmp_path):
    port = free_port()
    variables = environment(database=f"sqlite:///{tmp_path}/real.db") | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([AFTERCAST, "demo", "--port", str(port)], env=variables, stdout=subprocess.PIPE) as demo:
        try:
            url = f"http://127.0.0.1:{port}"
            assert url in demo.stdout.readline().decode()
            transport = httpx.HTTPTransport(retries=8)
            with Client(base_url=url, transport=transport, timeout=60) as api:
                assert api.read("models/churn/drift")["status"] == "ok"
                assert api.performance("houses")["waiting"] > 0
            assert "ALARM" in run("drift", "houses", "--check", "--url", url, code=4).stdout
        finally:
            demo.terminate()
    assert list(tmp_path.iterdir()) == []


def test_a_client_command_loads_none_of_the_service():
    script = "import sys, app.cli.commands as c; c.build(['fit', 'predict', 'upload', 'compare']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "pydantic", "sqlalchemy", "fastapi", "httpx", "rich"} & set(loaded)


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("fit", FitRequest),
        ("predict", PredictionOptions),
        ("actuals", ActualOptions),
        ("performance", PerformanceOptions),
    ],
)
def test_a_command_has_every_option_of_its_route(command, options):
    names = {parameter.name for parameter in get_command(build()).commands[command].params}
    assert set(options.model_fields) - names <= {"coefficients"}


def test_the_manual_names_every_command():
    manual = (ROOT / "docs/command-line.md").read_text()
    for name, command in get_command(build()).commands.items():
        for verb in getattr(command, "commands", [""]):
            assert f"`{name} {verb}".strip() in manual
