"""The pages of events and policies. All data is made up."""

import html
import re

from tests.dashboard.test_pages import shown
from tests.support.server import ok


def test_events_are_listed_newest_first_over_pages_and_filtered(api):
    name, other = api.line(), api.line()
    api.line(3, name)
    for step in range(60):
        ok(api.put(f"/v1/models/{name}/live", json={"version": 2 - step % 2, "reason": f"<step {step}>"}))
    for path in (f"/ui/models/{name}/events?type=version.promoted", f"/ui/events?model={name}"):
        first = api.get(path).text
        second = api.get(html.unescape(re.search(r'href="([^"]*)">Next<', first)[1])).text
        assert re.findall(r"&lt;step (\d+)&gt;", first + second) == [str(step) for step in range(59, -1, -1)]
        assert other not in first + second
    assert other not in shown(api, f"/ui/models/{name}/events", model=other)
    assert "No event matches" in shown(api, "/ui/events", since="2999-01-01")
    assert "“Since” cannot be 'soon'" in shown(api, "/ui/events", 422, since="soon")


def test_a_refused_policy_names_the_field_and_changes_nothing(site):
    name = site.api.line()
    before = site.api.read(f"models/{name}/policy")
    for form, words in (
        ({"keep_days": "0"}, "“Days to keep” cannot be 0"),
        ({"on_alarm": "true", "min_rows": "2.5"}, "“Rows to wait for” cannot be 2.5"),
        ({"tolerance": "some"}, "“Tolerance”"),
        ({"window_days": "30"}, "needs “Refit when an alarm rises” or “Refit every so many days”"),
    ):
        reply = site.api.post(f"/ui/models/{name}/policy", data=form)
        assert reply.status_code == 422 and words in html.unescape(reply.text) and "`" not in reply.text, form
    assert site.api.read(f"models/{name}/policy") == before
