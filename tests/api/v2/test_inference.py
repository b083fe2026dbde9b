import gzip
import json
import struct

import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given, settings
from hypothesis import strategies as st
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.support.server import new_name, ok, problem, serving, table

FORMULA = "price ~ sqft + age + region + garden"


@pytest.fixture
def client(service):
    with triton.InferenceServerClient(f"127.0.0.1:{service.port}") as connected:
        yield connected


@pytest.fixture(scope="module")
def plane(service):
    """y = 2a + 3b."""
    request = {"name": new_name(), "formula": "y ~ 0 + a + b", "coefficients": {"a": 2, "b": 3}}
    return ok(service.api.post("/v1/models", json=request), 201)["name"]


def tensor(name, values, binary=True):
    values = np.asarray(values)
    values = values.astype(object) if values.dtype.kind == "U" else values
    made = triton.InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype))
    return made.set_data_from_numpy(values, binary_data=binary)


def plain(name="x", shape=(1, 2), datatype="FP64", **rest):
    return {"name": name, "shape": shape, "datatype": datatype, **rest}


def infer(api, name, inputs, binary=None, headers=None, **rest):
    head = json.dumps({"inputs": inputs, **rest}).encode()
    length = {} if binary is None else {"Inference-Header-Content-Length": str(len(head))}
    return api.post(f"/v2/models/{name}/infer", content=head + (binary or b""), headers=length | (headers or {}))


def sized(size):
    return {"binary_data_size": size}


@pytest.mark.parametrize("binary", [True, False])
def test_the_loop_runs_through_tritonclient(service, client, sales, reference, binary):
    name, later = service.api.fit(sales[:200].to_dict("records"), FORMULA)["name"], sales[200:]
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready(name) and client.is_model_ready(name, "1")
    assert not client.is_model_ready(name, "2") and not client.is_model_ready("absent")
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    metadata = client.get_model_metadata(name)
    assert metadata["versions"] == ["1"]
    assert [each["datatype"] for each in metadata["inputs"]] == ["FP64", "FP64", "BYTES", "BOOL"]

    inputs = [tensor(each["name"], later[each["name"]].tolist(), binary) for each in metadata["inputs"]]
    outputs = [triton.InferRequestedOutput(each["name"], binary) for each in metadata["outputs"]]
    result, expected = client.infer(name, inputs, outputs=outputs, request_id="r1"), reference(FORMULA, later)
    assert result.get_response()["id"] == "r1"
    for output in ("prediction", "lower", "upper"):
        np.testing.assert_allclose(result.as_numpy(output), expected[output])

    ids = [each.decode() if binary else each for each in result.as_numpy("id")]
    entries = service.api.read_all(f"models/{name}/predictions")
    assert [entry["inputs"] for entry in entries] == later.drop(columns="price").to_dict("records")
    assert [entry["extrapolated"] for entry in entries] == result.as_numpy("extrapolated").tolist()
    service.api.report(name, zip(ids, later.price, strict=True))
    errors = later.price.values - expected.prediction.values
    assert service.api.performance(name)["metrics"]["mspe"] == pytest.approx(np.mean(errors**2))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
def test_one_tensor_of_any_numeric_type_holds_all_inputs_in_order(client, plane, dtype):
    result = client.infer(plane, [tensor("input-0", np.array([[1, 10], [2, 20], [3, 100]], dtype))])
    assert result.as_numpy("prediction").tolist() == [32, 64, 306]


@pytest.mark.parametrize("packing", [None, "gzip", "deflate"])
@pytest.mark.parametrize("rows", [3, 70_000])
def test_large_and_packed_requests_get_the_same_answers(client, plane, packing, rows):
    matrix = np.random.default_rng(0).random((rows, 2))
    result = client.infer(plane, [tensor("x", matrix)], request_compression_algorithm=packing)
    np.testing.assert_allclose(result.as_numpy("prediction"), matrix @ [2, 3])


def test_callers_ids_keep_every_digit_and_make_a_retry_safe(service, client):
    name = service.api.line()
    inputs = [tensor("features", [[1.0], [2.0]]), tensor("id", [2**62 + 1, 17])]
    assert "parameters" not in client.infer(name, inputs).get_response()
    service.api.line(5, name, live=True)
    again = client.infer(name, inputs, outputs=[triton.InferRequestedOutput("id")])
    assert again.as_numpy("prediction").tolist() == [2, 4]
    assert again.as_numpy("id").tolist() == [b"4611686018427387905", b"17"]
    assert (again.get_response()["model_version"], again.get_response()["parameters"]) == ("1", {"replayed": True})
    with pytest.raises(InferenceServerException, match="An id names one prediction"):
        client.infer(name, [tensor("x", [9.0]), tensor("id", ["17"])])
    assert service.api.performance(name)["predictions"] == 2


def test_the_path_picks_a_version_and_parameters_are_the_options(service, client):
    name = service.api.line()
    service.api.line(5, name)
    result = client.infer(name, [tensor("x", [1.0])], model_version="2", parameters={"record": False}, timeout=5)
    assert result.as_numpy("prediction").tolist() == [5]
    assert service.api.performance(name)["predictions"] == 0


def test_a_logistic_model_gives_its_label(service, client):
    name = service.api.fit(table(x=range(8), y=["no", "no", "yes", "no", "yes", "no", "yes", "yes"]), "y ~ x")["name"]
    result = client.infer(name, [tensor("x", [0, 7])], outputs=[triton.InferRequestedOutput("label")])
    assert result.as_numpy("label").tolist() == [b"no", b"yes"]


def test_nested_json_and_an_idempotency_key_work_on_both_databases(api):
    name, inputs = api.line(), [plain("x", [2, 1], data=[[1], [2.5]]), plain("shop", [2], "BYTES", data=["a", None])]
    asked = {"outputs": [{"name": "id", "parameters": {"binary_data": True}}], "headers": {"Idempotency-Key": name}}
    first, second = (infer(api, name, inputs, **asked) for _ in range(2))
    assert first.content == second.content
    head = json.loads(second.content[: int(second.headers["inference-header-content-length"])])
    assert head["outputs"][0] == {"name": "prediction", "datatype": "FP64", "shape": [2], "data": [2, 5]}
    assert [entry["inputs"]["shop"] for entry in api.read_all(f"models/{name}/predictions")] == ["a", None]


A, B = plain("a", [1], data=[1]), plain("b", [1], data=[1])


@pytest.mark.parametrize(
    ("inputs", "more", "mention"),
    [
        ([], {}, "no data rows"),
        ([plain(shape=[0, 2], data=[])], {}, "no data rows"),
        ([plain(shape=[1, 3], data=[1, 2, 3])], {}, "in the order 'a', 'b'"),
        ([plain(shape=[1, 0], data=[])], {}, "has the shape [1, 0]"),
        ([plain(shape=[1, 1, 2], data=[1, 2])], {}, "shape"),
        ([plain(shape=[-1, 2], data=[1, 2])], {}, "shape"),
        ([plain(data=[1, 2, 3])], {}, "has 3 values"),
        ([plain(shape=[2, 2], data=[[1], [2, 3, 4]])], {}, "a row in `data`"),
        ([plain(data=[1, "2"])], {}, "not FP64"),
        ([plain(data=[1, True])], {}, "not FP64"),
        ([plain(data=[1, None])], {}, "row 0, column 'b'"),
        ([plain(datatype="INT32", data=[1, 2.5])], {}, "not INT32"),
        ([plain(datatype="UINT8", data=[1, 256])], {}, "does not fit UINT8"),
        ([plain(datatype="FLOAT", data=[1, 2])], {}, "'FLOAT'"),
        ([plain()], {}, "either `data`"),
        ([A], {}, "'b'"),
        ([A, A, B], {}, "stands twice"),
        ([plain(data=[1, 2]), A], {}, "stands twice"),
        ([A, plain("b", [2], data=[1, 2])], {}, "has 2 rows"),
        ([A, B, plain("id", [1], "FP32", data=[1])], {}, "lose digits"),
        ([A, B], {"outputs": [{"name": "label"}]}, "no output 'label'"),
        ([A, B], {"outputs": [{"name": "id", "parameters": {"classification": 2}}]}, "'classification'"),
        ([A, B], {"parameters": {"recrod": False}}, "'recrod'"),
        ([A, B], {"parameters": {"level": 95}}, "'level'"),
        ([A, B], {"ouputs": []}, "ouputs"),
        ([A, B], {"binary": b"?"}, "1 bytes follow"),
        ([A, B], {"headers": {"Inference-Header-Content-Length": "9999"}}, "'9999'"),
        ([plain(parameters=sized(16))], {"binary": bytes(15)}, "15 bytes follow"),
        ([plain(parameters=sized(8))], {"binary": bytes(8)}, "takes 16"),
        ([plain(parameters=sized(-1))], {}, "no number of bytes"),
        ([plain(parameters=sized(16))], {"binary": struct.pack("<2d", 1, np.inf)}, "infinity"),
        ([plain(parameters=sized(16))], {"binary": struct.pack("<2d", np.nan, 1)}, "row 0, column 'a'"),
        ([A, B, plain("c", [1], "BOOL", parameters=sized(1))], {"binary": b"\2"}, "no BOOL"),
        ([A, B, plain("c", [1], "BYTES", parameters=sized(5))], {"binary": b"\2\0\0\0a"}, "1 texts"),
        ([A, B, plain("c", [1], "BYTES", parameters=sized(5))], {"binary": b"\1\0\0\0\xff"}, "not UTF-8"),
        ([A, B], {"headers": {"Content-Encoding": "gzip"}}, "valid gzip"),
    ],
)
def test_a_bad_request_is_refused_by_its_cause_and_records_nothing(service, plane, inputs, more, mention):
    before = service.api.performance(plane)["predictions"]
    refusal = problem(infer(service.api, plane, inputs, **more), 422, None, mention)
    assert refusal["error"] == refusal["detail"]
    assert service.api.performance(plane)["predictions"] == before


def test_limits_hold_from_both_sides():
    with serving(max_request_rows=3, max_body_bytes=5000, max_columns=2) as small:
        name = small.api.line()
        ok(infer(small.api, name, [plain("x", [3], data=[1, 2, 3]), plain("b", [3], data=[1, 2, 3])]))
        problem(infer(small.api, name, [plain("x", [4], data=[1, 2, 3, 4])]), 413, None, "MAX_REQUEST_ROWS")
        problem(infer(small.api, name, [plain("x", [1], data=[1]), A, B]), 422, None, "MAX_COLUMNS")
        path = f"/v2/models/{name}/infer"
        for body, headers in ((bytes(5001), {}), (gzip.compress(bytes(5001)), {"Content-Encoding": "gzip"})):
            problem(small.api.post(path, content=body, headers=headers), 413, None, "MAX_BODY_BYTES")
        problem(small.api.post(path, content=b'{"inputs":[{"data":' + b"[" * 4900), 422)
        problem(small.api.post(path, content=b"x\n1", headers={"Content-Type": "text/csv"}), 415)


CELLS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
DATATYPES = {"BOOL": 1, "INT8": 1, "UINT64": 8, "INT64": 8, "FP16": 2, "FP32": 4, "FP64": 8, "BYTES": 4}


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_no_tensor_makes_the_service_fail(service, plane, data):
    rows, inputs, binary = data.draw(st.integers(1, 2)), [], b""
    for name in ["a", "b", data.draw(st.sampled_from(["id", "A"]) | st.text(max_size=3))]:
        datatype = data.draw(st.sampled_from(list(DATATYPES)))
        if data.draw(st.booleans()):
            size = rows * DATATYPES[datatype]
            binary += data.draw(st.binary(min_size=size, max_size=size))
            inputs.append(plain(name, [rows], datatype, parameters=sized(size)))
        else:
            inputs.append(plain(name, [rows], datatype, data=data.draw(st.lists(CELLS, min_size=rows, max_size=rows))))
    assert infer(service.api, plane, inputs, binary).status_code in (200, 409, 422)


def test_with_no_outputs_named_all_come_and_an_actual_can_be_reported(service, client):
    name = service.api.line()
    everything = [output["name"] for output in client.get_model_metadata(name)["outputs"]]
    result, as_json = (
        client.infer(name, [tensor("x", [1.0])]),
        ok(infer(service.api, name, [plain(shape=[1], data=[1])])),
    )
    for reply in (result.get_response(), as_json):
        assert [output["name"] for output in reply["outputs"]] == everything and everything[0] == "prediction"
    ids = [result.as_numpy("id")[0].decode(), as_json["outputs"][1]["data"][0]]
    assert service.api.report(name, dict.fromkeys(ids, 2))["matched"] == 2


LONG = np.random.default_rng(0).normal(size=(200, 2))


@pytest.mark.parametrize(
    "inputs",
    [
        [plain(shape=LONG.shape, data=LONG.ravel().tolist())],
        [plain(shape=LONG.shape, data=LONG.tolist())],
        [
            plain('"data":[1', [200], "BYTES", data=['"data":[1' + ",1" * 300 + "]"] * 200),
            plain("b", [200, 1], "FP32", data=LONG[:, 1:].tolist()),
            plain("id", [200], "INT64", data=list(range(2**62, 2**62 + 200))),
            plain("a", [200], data=LONG[:, 0].tolist()),
        ],
    ],
)
def test_long_json_tensors_are_read_exactly(service, plane, inputs):
    outputs = {each["name"]: each["data"] for each in ok(infer(service.api, plane, inputs))["outputs"]}
    np.testing.assert_allclose(outputs["prediction"], LONG @ [2, 3], atol=1e-14)
    entry = ok(service.api.get(f"/v1/models/{plane}/predictions/{outputs['id'][7]}"))
    assert [entry["inputs"][name] for name in "ab"] == LONG[7].tolist()
    assert len(inputs) == 1 or outputs["id"][7] == str(2**62 + 7)


@pytest.mark.parametrize(
    ("last", "datatype", "code", "words"),
    [
        ('"2"', "FP64", "bad_tensor", "$[399]"),
        ("[2]", "FP64", "bad_tensor", "$[399]"),
        ("1e999", "FP64", "bad_tensor", "out of range"),
        ("2.5", "INT64", "bad_tensor", "$[399]"),
        ("2, 3", "FP64", "bad_tensor", "401 values"),
        ("2,", "FP64", "bad_json", "(byte 1273)"),
        ("2] x", "FP64", "bad_json", "(byte 1274)"),
        ("null", "FP64", "bad_rows", "199"),
    ],
)
def test_a_long_json_tensor_has_the_errors_of_a_short_one(service, plane, last, datatype, code, words):
    head = f'{{"inputs": [{{"name": "x", "shape": [200, 2], "datatype": "{datatype}", "data": ['
    reply = service.api.post(f"/v2/models/{plane}/infer", content=head + "1, " * 399 + last + "]}]}")
    assert reply.json()["code"] == code and words in reply.text
