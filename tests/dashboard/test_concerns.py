from tests.dashboard.test_pages import line, shown
from tests.support.server import table


def test_a_model_is_healthy_only_with_no_concern_and_with_its_actuals_in(api):
    name, rows = api.fit(line(500), "y ~ x")["name"], line(300, seed=2)

    def pages():
        return [shown(api, "/", search=name), shown(api, f"/ui/models/{name}")]

    api.settle(name, rows, [row["y"] for row in rows])
    assert all("Healthy" in page for page in pages())
    api.predict(name, rows)
    assert all("Healthy" not in page and "Awaiting actuals" in page for page in pages())
    api.predict(name, table(x=[None] * 800), on_error="skip")
    front, own = pages()
    assert all("Healthy" not in page and "2 concerns" in page and "Rows refused." in page for page in (front, own))
    assert "1 with a concern" in front and "'x' is missing in 800" in own


def test_a_model_far_above_its_expected_error_is_not_healthy_though_the_wild_rows_are_past(api):
    name, rows = api.fit(line(500), "y ~ x")["name"], line(1100, seed=2)
    api.settle(name, rows[:1], [600])
    api.settle(name, rows, [row["y"] for row in rows])
    for page in (shown(api, "/", search=name), shown(api, f"/ui/models/{name}")):
        assert "Recovered" in page and "Healthy" not in page
