"""The service does not validate the ledger's JSON pages, so these tests hold them to the OpenAPI document."""

from datetime import datetime

import jsonschema
import pytest

from tests.support.server import ok

TIMES = jsonschema.FormatChecker([])
TIMES.checks("date-time", ValueError)(lambda text: not isinstance(text, str) or datetime.fromisoformat(text).tzinfo)


@pytest.fixture
def schemas(api):
    """With no room for a field that is not declared."""
    found = ok(api.get("/openapi.json"))["components"]["schemas"]
    return {name: schema | {"additionalProperties": False} for name, schema in found.items()}


def test_pages_have_each_declared_field_with_its_type_and_no_other(api, schemas):
    rows = [{"x": x, "won": "yes" if x % 3 else "no"} for x in range(40)]
    logistic = api.fit(rows, "won ~ x", family="logistic")["name"]
    pages = []
    for name, actuals in (api.line(), [1, 2.5]), (logistic, ["no", "yes"]):
        api.predict(name, [{"id": "a", "x": 1, "tags": ["new"]}, {"id": "b", "x": 1e6, "note": None}])
        api.predict(name, [{"x": 3, "flight": "f1"}], subject_column="flight")
        for actual in actuals:
            api.report(name, {"a": actual, "b": actual})
        ok(api.delete(f"/v1/models/{name}/actuals/b"), 204)
        for query in {}, {"limit": 1}, {"order": "worst"}, {"changed_since": "2020-01-01T00:00:00Z"}:
            pages.append(api.read(f"models/{name}/predictions", **query))

    page_schema = {"$ref": "#/components/schemas/LedgerPage", "components": {"schemas": schemas}}
    for page in pages:
        jsonschema.Draft202012Validator(page_schema, format_checker=TIMES).validate(page)
    entries = [entry for page in pages for entry in page["items"]]
    assert set().union(*pages) == set(schemas["LedgerPage"]["properties"])
    assert set().union(*entries) == set(schemas["Entry"]["properties"])
    assert any(entry["history"] for entry in entries)
