import asyncio
import re
from html.parser import HTMLParser

import anyio
import numpy as np
import pytest

from aftercast import AftercastError, AsyncClient, Client, display
from tests.support.server import new_name, table


@pytest.fixture(scope="module")
def slow(service):
    """The options of a fit that takes many seconds."""
    random = np.random.default_rng(0)
    columns = {"g": [f"g{n % 450}" for n in range(45_000)], "x": random.random(45_000).tolist()}
    dataset = service.api.upload({"columns": columns | {"y": random.integers(0, 2, 45_000).tolist()}})
    return {"dataset": dataset, "formula": "y ~ g * x"}


def test_a_fit_can_be_watched_or_left_and_waited_for(client, service, capsys, monkeypatch):
    name, seen = service.api.upload(table(x=[1, 2, 3, 4], y=[3, 3, 5, 9])), []
    assert client.fit(name, dataset=name, formula="y ~ x", progress=seen.append).coefficients[1].estimate == (
        pytest.approx(2)
    )
    assert repr(seen[0]) == f"{name}:1 is being fitted: 0% done."
    begun = client.refit(name, wait=False)
    assert (begun.status, begun.coefficients, client.wait(begun.ref).status) == ("fitting", None, "ready")
    monkeypatch.setattr(display, "QUIET_SECONDS", 0)
    client.refit(name)
    assert capsys.readouterr().err == ""
    client.refit(name, progress=True)
    assert re.fullmatch(rf"(\rFitting {name}:4: +\d+%, \d+ s)+\r +\r", capsys.readouterr().err)


def test_a_fit_that_fails_raises_the_services_error_and_leaves_nothing(client, service):
    name = service.api.upload(table(x=[-1, 2, 3, 4], y=[1, 3, 2, 5]))
    at_once = service.api.post("/v1/models", json={"name": name, "dataset": name, "formula": "y ~ log(x)"}).json()
    with pytest.raises(AftercastError) as caught:
        client.fit(name, dataset=name, formula="y ~ log(x)")
    for field in ("status", "code", "detail", "errors"):
        assert getattr(caught.value, field) == at_once[field]
    assert name not in [model.name for model in client.models()]


def test_an_interrupt_cancels_a_fit(service, slow):
    def interrupt(_):
        raise KeyboardInterrupt

    with Client(service.url) as client, pytest.raises(KeyboardInterrupt):
        client.fit(name := new_name(), progress=interrupt, **slow)
    assert service.api.get(f"/v1/models/{name}:1").status_code == 404


@pytest.mark.parametrize("by", ["task", "scope"])
def test_cancelling_the_caller_cancels_a_fit(service, slow, by):
    name = new_name()

    async def fit():
        async with AsyncClient(service.url) as client:
            with anyio.CancelScope() as scope:
                cancel = (asyncio.current_task() if by == "task" else scope).cancel
                await client.fit(name, progress=lambda _: cancel(), **slow)
        raise asyncio.CancelledError if scope.cancelled_caught else AssertionError

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(fit())
    assert service.api.get(f"/v1/models/{name}:1").status_code == 404


def test_a_version_prints_as_a_table(client, service):
    name = service.api.fit(table(x=[1, 2, 3, 4], y=[3, 3, 5, 9]), "y ~ x")["name"]
    lines = str(client.model(name)).splitlines()
    assert lines[0] == f"{name}:1 (linear, live): y ~ x"
    assert lines[2].split() == ["term", "estimate", "std_error", "p_value", "lower", "upper"]
    assert lines[4].split()[:3] == ["x", "2", "0.632456"]
    assert len({len(line) for line in lines[2:5]}) == 1
    assert "estimate" in repr(client.model(service.api.line()))


def test_users_text_stays_text_in_a_terminal_and_a_notebook(client, service):
    levels = ["0", "<img src=x onerror=alert(1)>&amp;", "b\x1b]0;title\x07"]
    name = service.api.fit(table(**{"<b>": levels * 3, "y": range(9)}), "y ~ `<b>`")["name"]
    version, tags, texts = client.model(name), set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(version._repr_html_())
    assert tags == {"div", "p", "table", "thead", "tbody", "tr", "th", "td"}
    for shown in ("".join(texts), repr(version)):
        assert all(text in shown for text in ("y ~ `<b>`", levels[1], r"b\x1b]0;title\x07"))
