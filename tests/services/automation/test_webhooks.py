import threading

import pytest
from standardwebhooks import Webhook

from app.services.automation.deliveries import RETRY_SECONDS
from tests.faults.rig import eventually, sql
from tests.support.receiver import receiving
from tests.support.server import new_name, ok, problem


@pytest.fixture
def hook(api):
    made = []

    def make(receiver, **options):
        made.append(ok(api.post("/v1/webhooks", json={"url": receiver.url, **options}), 201))
        return made[-1]

    yield make
    for each in made:
        api.delete(f"/v1/webhooks/{each['id']}")


def deliveries(api, webhook):
    return next(each for each in api.read_all("webhooks") if each["id"] == webhook["id"])["deliveries"]


def test_the_events_asked_for_arrive_signed_and_in_order(api, hook):
    name = new_name()
    with receiving() as every, receiving() as some:
        secret = hook(every, model=name)["secret"]
        promotions = hook(some, model=name, events=["version.promoted"])
        api.line()
        api.line(name=name)
        api.line(3, name, live=True, reason="Frühling")
        eventually(lambda: (len(every.calls), len(some.calls)) == (4, 2))
        eventually(lambda: [each["state"] for each in deliveries(api, promotions)] == ["delivered"] * 2)
    events = api.read("events", model=name)["items"]
    assert [Webhook(secret).verify(call.body, call.headers) for call in every.calls] == events
    assert [call.event for call in some.calls] == events[1::2]
    assert secret not in api.get("/v1/webhooks").text


def test_a_failed_delivery_is_tried_again_for_a_day_and_then_given_up(api, server, hook):
    assert RETRY_SECONDS[0] < 10 and sum(RETRY_SECONDS) >= 86_400
    name = new_name()
    with receiving(lambda _: 503) as receiver:
        webhook = hook(receiver, model=name, events=["version.created"])
        api.line(name=name)
        eventually(lambda: len(receiver.calls) == 2)
        (delivery,) = deliveries(api, webhook)
        assert (delivery["state"], delivery["status"]) == ("pending", 503)
        last = f"attempts = {len(RETRY_SECONDS)}, due_at = 0 WHERE webhook_id = {webhook['id']}"
        eventually(
            lambda: sql(server.database, f"SELECT 1 FROM webhooks WHERE id = {webhook['id']} AND failed_attempts = 2")
        )
        sql(server.database, f"UPDATE deliveries SET {last}")
        eventually(lambda: deliveries(api, webhook)[0]["state"] == "failed")
    assert len(receiver.calls) == 3
    assert len({(call.headers["webhook-id"], call.body) for call in receiver.calls}) == 1


def test_receivers_that_hang_delay_no_other(api, hook):
    name, over = new_name(), threading.Event()
    with receiving(lambda _: over.wait(60) and 204) as stuck, receiving() as quick:
        slow = [hook(stuck, model=name) for _ in range(20)]
        hook(quick, model=name)
        for _ in range(3):
            api.line(name=name)
        eventually(lambda: len(quick.calls) == 4)
        assert {each["error"] for each in deliveries(api, slow[0])} == {None}, "Not one call has timed out yet"
        over.set()


def test_only_the_latest_deliveries_are_kept(api, server, hook):
    name = new_name()
    with receiving() as receiver:
        webhook = hook(receiver, model=name)
        for _ in range(24):
            api.line(name=name)
        kept = f"SELECT count(*), count(due_at) FROM deliveries WHERE webhook_id = {webhook['id']}"
        eventually(lambda: sql(server.database, kept) == [(20, 0)])
    assert [each["event"] for each in deliveries(api, webhook)] == [call.event["id"] for call in receiver.calls[:4:-1]]


def test_a_trial_says_how_the_receiver_took_it_until_the_webhook_is_deleted(api, hook):
    statuses = [200, 410]
    with receiving(lambda _: statuses.pop(0)) as receiver:
        webhook = hook(receiver, model=new_name())
        path = f"/v1/webhooks/{webhook['id']}"
        assert ok(api.post(f"{path}/test")) == {"delivered": True, "status": 200, "error": None}
        assert ok(api.post(f"{path}/test")) == {
            "delivered": False,
            "status": 410,
            "error": "The receiver answered 410.",
        }
        assert Webhook(webhook["secret"]).verify(*receiver.calls[0][2:0:-1])["type"] == "webhook.test"
        ok(api.delete(path), 204)
    problem(api.post(f"{path}/test"), 404, "unknown_webhook")
    problem(api.delete(path), 404, "unknown_webhook")


def test_bad_webhooks_are_refused(api):
    problem(api.post("/v1/webhooks", json={"url": "not a url"}), 422, "bad_url")
    with receiving() as receiver:
        for events in (["alarm"], []):
            problem(api.post("/v1/webhooks", json={"url": receiver.url, "events": events}), 422, "bad_options")
