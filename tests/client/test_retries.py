"""The real service, behind a network that loses or answers requests as each test says."""

import io
import socket
import time
from email.utils import formatdate

import httpx
import pandas as pd
import pytest

from aftercast import AftercastError, frames, retries
from aftercast.steps import Sleep
from tests.support.server import new_name, table


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The seconds that the client meant to wait, which it is spared."""
    asked = []
    monkeypatch.setattr(retries, "Sleep", lambda seconds: asked.append(seconds) or Sleep(0))
    return asked


@pytest.fixture
def network(service):
    """Each fault takes one request, and a function that forwards it. Later requests go through."""

    def forward(request):
        headers = {name: value for name, value in request.headers.items() if name != "transfer-encoding"}
        reply = service.api.request(request.method, request.url, headers=headers, content=request.content)
        return httpx.Response(reply.status_code, headers=reply.headers, content=reply.content)

    def network(*faults):
        left = list(faults)
        return lambda request: left.pop(0)(request, forward) if left else forward(request)

    return network


def lose_reply(request, forward):
    assert forward(request).is_success
    raise httpx.ReadError("lost")


def gateway_times_out(request, forward):
    assert forward(request).is_success
    return httpx.Response(504, text="<h1>Gateway Time-out</h1>")


def cut_short(request, forward):
    reply = forward(request)

    class Half(httpx.SyncByteStream, httpx.AsyncByteStream):
        def __iter__(self):
            yield reply.content[:-3] + b"\0" * 2**21
            raise httpx.RemoteProtocolError("cut")

        async def __aiter__(self):
            for chunk in self:
                yield chunk

    return httpx.Response(200, headers=reply.headers, stream=Half())


def overloaded(retry_after):
    problem = {"status": 503, "code": "overloaded", "detail": "Too much work is waiting."}
    return lambda *_: httpx.Response(503, json=problem, headers={"Retry-After": retry_after})


@pytest.mark.parametrize("fault", [lose_reply, gateway_times_out])
def test_a_write_whose_reply_is_lost_counts_once(connect, network, service, fault):
    def unlucky():
        return connect(through=network(fault))

    name = new_name()
    unlucky().upload(name, io.BytesIO(b"x,y\n1,3\n2,3\n3,5\n"))
    assert unlucky().append(name, pd.DataFrame({"x": [4], "y": [9]})).rows == 4
    assert unlucky().fit(name, dataset=name, formula="y ~ x").version == 1
    entry = unlucky().predict(name, {"x": 5})
    assert unlucky().report_actuals(name, {"id": entry.id, "actual": 13}).matched == 1
    assert service.api.performance(name)["predictions"] == len(service.api.read_all(f"models/{name}/versions")) == 1
    unlucky().delete_model(name, force=True)
    with pytest.raises(AftercastError) as caught:
        connect().delete_model(name)
    assert caught.value.status == 404


def test_a_frame_that_is_encoded_while_it_is_sent_is_the_same_on_each_try(connect, network, service, monkeypatch):
    monkeypatch.setattr(frames, "ROW_GROUP_BYTES", 1000)
    name, frame = service.api.line(), pd.DataFrame({"x": range(25_000), "shop": pd.Categorical(list("abcde") * 5000)})
    answers = connect(through=network(lose_reply)).predict(name, frame)
    assert list(answers.prediction) == list(range(0, 50_000, 2))
    assert connect().predict(name, frame, record=False).prediction.equals(answers.prediction)
    assert service.api.performance(name)["predictions"] == 25_000


def test_a_download_that_is_cut_short_starts_again(connect, network, service, tmp_path):
    name = service.api.line()
    connect(through=network(cut_short)).predict(name, table(id="ab", x=[1, 2]), to=tmp_path / "answers.csv")
    assert list(pd.read_csv(tmp_path / "answers.csv").prediction) == [2, 4]
    assert list(connect(through=network(cut_short)).export_ledger(name, "pandas").prediction) == [2, 4]


def test_what_went_into_a_pipe_is_not_written_twice(connect, network, service):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    with pytest.raises(AftercastError, match="broke off"):
        connect(through=network(cut_short)).export_ledger(service.api.line(), Pipe())


def test_the_last_error_has_the_key_with_which_to_try_later(connect, network, service):
    name = service.api.line()
    with pytest.raises(AftercastError, match="may have been carried out") as caught:
        connect(through=network(*[lose_reply] * 3), retries=2).predict(name, {"x": 1})
    assert (caught.value.status, caught.value.code) == (None, "broken_off")
    connect().predict(name, {"x": 1}, idempotency_key=caught.value.idempotency_key)
    assert service.api.performance(name)["predictions"] == 1


def test_retry_after_is_waited_for_unless_it_is_long(connect, network, service, waits):
    name, faults = service.api.line(), [overloaded("7"), overloaded(formatdate(time.time() + 50, usegmt=True))]
    assert connect(through=network(*faults, overloaded("soon"))).predict(name, {"x": 1}).prediction == 2
    assert 7 <= waits[0] < 8
    assert 20 < waits[1] < 51
    assert 0.5 <= waits[2] <= 1
    with pytest.raises(AftercastError) as caught:
        connect(through=network(overloaded("3600"))).predict(name, {"x": 1})
    assert (caught.value.status, caught.value.code, len(waits)) == (503, "overloaded", 3)


def test_an_error_of_the_request_is_not_tried_again(client, waits):
    with pytest.raises(AftercastError):
        client.predict("absent", {"x": 1})
    assert waits == []


def test_a_service_that_is_down_or_silent_is_named(connect, waits):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(AftercastError, match=f"No service answers at http://{address}"):
            connect(f"me:secret@{address}").model("houses")
        assert len(waits) == 4
        deaf.listen()
        with pytest.raises(AftercastError, match="broke off"):
            connect(address, timeout=0.3).model("houses")
        assert len(waits) == 4


@pytest.mark.parametrize(
    "reply",
    [{"status_code": 200, "html": "<p>Sign in</p>"}, {"status_code": 404, "json": []}, {"status_code": 302}],
)
def test_another_servers_reply_is_no_result(connect, reply, tmp_path):
    client = connect(through=lambda _: httpx.Response(**reply))
    for call in (lambda: client.model("houses"), lambda: client.export_rows("sales", tmp_path / "rows.csv")):
        with pytest.raises(AftercastError) as caught:
            call()
        assert caught.value.code == "not_aftercast"
    assert list(tmp_path.iterdir()) == []
