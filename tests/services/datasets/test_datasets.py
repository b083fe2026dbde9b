import io

import pyarrow.parquet as pq
import pytest

from tests.support.server import new_name, ok, problem, table

CSV = {"Content-Type": "text/csv"}
MIXED = [
    {"n": 1.5, "t": "a", "b": True, "at": "2026-03-01T12:00:00Z"},
    {"n": None, "t": None, "b": None, "at": None},
    {"n": -2, "t": "=1+1", "b": False, "at": "2026-03-01T12:00:00.250000Z"},
]


def test_rows_read_back_as_they_were_stored(api):
    name = api.upload(MIXED)
    assert api.read_all(f"datasets/{name}/rows", limit=2) == MIXED
    columns = api.read(f"datasets/{name}")["columns"]
    assert [(column["type"], column["missing"]) for column in columns] == [
        (kind, 1) for kind in ("number", "text", "boolean", "datetime")
    ]


@pytest.mark.parametrize("media_type", ["text/csv", "application/vnd.apache.parquet"])
def test_an_export_uploaded_again_is_the_same_content(api, media_type):
    name = api.upload(MIXED)
    export = api.get(f"/v1/datasets/{name}/rows", headers={"Accept": media_type})
    assert export.headers["content-type"].startswith(media_type)
    ok(api.put(f"/v1/datasets/{name}", content=export.content, headers={"Content-Type": media_type}), 200)


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("text/csv;q=0.5, application/json", "application/json"),
        ("*/*, text/csv", "text/csv"),
        ("text/csv;q=0", "application/json"),
        ("application/json;q=0.25, TEXT/CSV; q=0.3", "text/csv"),
    ],
)
def test_accept_is_weighed(api, accept, expected):
    reply = api.get(f"/v1/datasets/{api.upload(MIXED)}/rows", headers={"Accept": accept})
    assert reply.headers["content-type"].startswith(expected)


def test_content_is_the_same_whatever_the_order_of_columns_but_not_of_rows(api):
    name = api.upload(table(x=[1, 2], y=["a", "b"]))
    ok(api.put(f"/v1/datasets/{name}", content="y;x\na;1\nb;2\n", headers=CSV), 200)
    for other in (table(x=[2, 1], y=["b", "a"]), table(x=[1, 2], y=["a", "c"]), table(x=[1, 2], z=["a", "b"])):
        problem(api.put(f"/v1/datasets/{name}", json=other), 409, "dataset_exists")


def test_appends_are_read_by_the_datasets_types_and_described_with_it(api):
    name = api.upload(table(zip=["02139", "60601"], x=[1, 2]))
    report = ok(api.post(f"/v1/datasets/{name}/rows", content="X,zip\n6,94110\n", headers=CSV))
    assert (report["rows"], report["columns"][1]["mean"], report["columns"][1]["max"]) == (3, 3, 6)
    refusal = problem(api.post(f"/v1/datasets/{name}/rows", json=table(zip=["1", "2"], x=[7, "tall"])), 422)
    assert [(error["row"], error["column"]) for error in refusal["errors"]] == [(1, "x")]
    assert api.read_all(f"datasets/{name}/rows") == table(zip=["02139", "60601", "94110"], x=[1, 2, 6])


def test_a_large_upload_is_paged_and_exported_across_its_chunks(api):
    count, name = 200_000, new_name()
    text = "i,parity\n" + "".join(f"{i},{'odd' if i % 2 else 'even'}\n" for i in range(count))
    ok(api.put(f"/v1/datasets/{name}", files={"file": ("big.csv", text)}), 201)
    assert [row["i"] for row in api.read(f"datasets/{name}/rows", cursor=60_000, limit=10_000)["items"]] == list(
        range(60_000, 70_000)
    )
    assert api.read(f"datasets/{name}/rows", cursor=count - 1) == {
        "items": [{"i": count - 1, "parity": "odd"}],
        "next": None,
    }
    export = api.get(f"/v1/datasets/{name}/rows", headers={"Accept": "application/vnd.apache.parquet"})
    assert pq.read_table(io.BytesIO(export.content))["i"].to_pylist() == list(range(count))


def test_a_file_that_fails_at_its_last_row_leaves_nothing(api):
    name = new_name()
    problem(api.put(f"/v1/datasets/{name}", content="x,y\n" + "1,2\n" * 400_000 + "1,2,3\n", headers=CSV), 422)
    problem(api.get(f"/v1/datasets/{name}"), 404, "unknown_dataset")


def test_a_dataset_in_use_goes_only_by_force_and_its_model_lives_on(api):
    dataset = api.upload(table(x=[1, 2, 3, 4], y=[3, 3, 5, 9]))
    model = api.fit(dataset, "y ~ x")["name"]
    problem(api.delete(f"/v1/datasets/{dataset}"), 409, "dataset_in_use", f"{model}:1")
    ok(api.delete(f"/v1/datasets/{dataset}?force=true"), 204)
    api.upload(table(x=[1, 2], y=[0, 0]), name=dataset)
    assert api.predict(model, [{"x": 4}])[0]["prediction"] == pytest.approx(8)
    assert api.read(f"models/{model}")["dataset"] is None
    problem(api.get(f"/v1/models/{model}/residuals"), 409, "no_training_rows")
    problem(api.post(f"/v1/models/{model}/refit"), 409, "dataset_deleted", "include_dataset")
    ok(api.delete(f"/v1/datasets/{dataset}"), 204)


def test_the_list_is_in_order_of_name_across_pages(api):
    names = {api.upload(MIXED, name=f"{letter}{new_name()}") for letter in "aB9"}
    listed = [item["name"] for item in api.read_all("datasets", limit=2)]
    assert listed == sorted(set(listed))
    assert names <= set(listed)


@pytest.mark.parametrize(("last", "type", "first"), [("7", "number", 12), ("007", "text", "12")])
def test_a_last_cell_decides_also_for_rows_that_were_stored_before_it_was_read(api, last, type, first):
    name, rows = new_name(), 200_000
    body = "code,n\n" + "".join(f"12,{n}\n" for n in range(rows)) + f"{last},{rows}\n"
    stored = ok(api.put(f"/v1/datasets/{name}", content=body, headers=CSV), 201)
    assert (stored["rows"], stored["columns"][0]["type"], stored["columns"][1]["mean"]) == (rows + 1, type, rows / 2)
    reply = api.get(f"/v1/datasets/{name}/rows", headers={"Accept": "application/vnd.apache.parquet"})
    columns = pq.read_table(io.BytesIO(reply.content)).to_pydict()
    assert columns["n"] == list(range(rows + 1)) and set(columns["code"][:-1]) == {first}


def test_rows_with_no_columns_are_refused(api):
    problem(api.put(f"/v1/datasets/{new_name()}", json=[{}, {}]), 422)
