import json

from tests.support.receiver import receiving
from tests.support.server import aftercast


def run(service, *arguments, code=0):
    done = aftercast(*arguments, url=service.url)
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout) if "--json" in arguments else done.stdout


def test_a_policy_is_changed_part_by_part_and_the_events_say_why(service):
    name = service.api.line()
    run(service, "policy", name, "--on-alarm", "--every-days", 7, "--promote", "if_better", "--reason", "holidays")
    shown = run(service, "policy", name, "--every-days", 0, "--tolerance", 0.25)
    assert "if_better" in shown and "every_days" not in shown
    assert service.api.read(f"models/{name}/policy") == {
        "refit": {"on_alarm": True, "every_days": None, "window_days": None, "min_rows": 500},
        "promote": "if_better",
        "keep_days": None,
        "alarm": {"tolerance": 0.25, "hours": 0},
    }
    assert run(service, "policy", name, "--clear", "--json")["refit"] is None
    lines = run(service, "events", "--model", name, "--type", "policy.changed").splitlines()
    assert len(lines) == 4 and lines[1].endswith("holidays")


def test_a_webhook_is_made_tried_listed_and_deleted(service):
    with receiving(lambda _: 500) as receiver:
        made = run(service, "webhooks", "create", receiver.url, "--event", "alarm.raised", "--model", "none", "--json")
        assert made["secret"].startswith("whsec_")
        assert "500" in run(service, "webhooks", "test", made["id"], code=1)
        assert receiver.url in run(service, "webhooks", "list")
        run(service, "webhooks", "delete", made["id"])
    assert made["id"] not in [each["id"] for each in service.api.read_all("webhooks")]
