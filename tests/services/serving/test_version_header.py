"""Every reply of predictions names its version in a header."""

import pytest

TENSOR = {"name": "x", "datatype": "FP64", "shape": [1], "data": [1]}
ROW = b'[{"x": 1}]'
JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize(
    ("path", "sent"),
    [
        ("/v1/models/{}/predictions", {"content": ROW, "headers": JSON}),
        ("/v1/models/{}/predictions?record=false", {"content": ROW, "headers": JSON}),
        ("/v1/models/{}/predictions", {"content": [ROW], "headers": JSON}),
        ("/v1/models/{}/predictions", {"json": [{"x": 1}] * 25_000, "headers": {"Accept": "text/csv"}}),
        ("/v1/models/{}/predictions", {"json": [{"x": 1}], "headers": {"Accept": "application/vnd.apache.parquet"}}),
        ("/v2/models/{}/infer", {"json": {"inputs": [TENSOR]}}),
        ("/v2/models/{}/infer", {"json": {"inputs": [TENSOR], "parameters": {"binary_data_output": True}}}),
    ],
)
def test_each_way_to_predict_names_the_version(api, path, sent):
    name = api.line()
    api.line(name=name, live=True)
    assert api.post(path.format(name), **sent).headers["Aftercast-Version"] == "2"


def test_a_replayed_answer_names_the_version_that_gave_it(api):
    name = api.line()
    path, keyed = f"/v1/models/{name}/predictions", {"json": [{"x": 1}], "headers": {"Idempotency-Key": name}}
    api.post(path, **keyed)
    api.predict(name, [{"id": "a", "x": 1}])
    api.line(name=name, live=True)
    assert api.post(path, **keyed).headers["Aftercast-Version"] == "1"
    assert api.ask(name, [{"id": "a", "x": 1}]).headers["Aftercast-Version"] == "1"
    assert api.ask(name, [{"id": "a", "x": 1}, {"id": "b", "x": 1}]).headers["Aftercast-Version"] == "2"
