"""What counts as the same request under one `Idempotency-Key`."""

import gzip
import hashlib
import json
import random
import zlib

import pytest

from tests.faults.rig import CSV, sql
from tests.support.server import new_name, ok, problem

ROWS = b"x\n1\n2\n"


def post(api, path, key, content, headers=CSV, encoding=None):
    more = {"Idempotency-Key": key} | ({"Content-Encoding": encoding} if encoding else {})
    return api.post(path, content=content, headers=headers | more)


def form(boundary, content, parameters=""):
    part = b'Content-Disposition: form-data; name="file"; filename="a.csv"\r\n\r\n' + content
    body = b"--%b\r\n%b\r\n--%b--\r\n" % (boundary.encode(), part, boundary.encode())
    return body, {"Content-Type": f"multipart/form-data; {parameters or 'boundary={}'}".format(boundary)}


@pytest.fixture
def path(service):
    return f"/v1/models/{service.api.line()}/predictions"


@pytest.mark.parametrize("padding", [1, 1_200_000])
def test_a_retry_is_the_same_however_it_is_compressed(service, path, padding):
    api, key, rows = service.api, new_name(), b"x,note\n1,n%b\n" % random.Random(0).randbytes(padding).hex().encode()
    first = ok(post(api, path, key, gzip.compress(rows, mtime=1), encoding="gzip"))
    for content, encoding in (
        (gzip.compress(rows, 1, mtime=2), "gzip"),
        (zlib.compress(rows), "deflate"),
        (rows, None),
    ):
        assert ok(post(api, path, key, content, encoding=encoding)) == first
    problem(post(api, path, key, gzip.compress(ROWS), encoding="gzip"), 422, "idempotency_key_reused")
    problem(post(api, path, new_name(), b"no gzip", encoding="gzip"), 422, "bad_gzip")


def test_a_compressed_append_or_inference_request_counts_once(service):
    api, dataset, model = service.api, service.api.upload([{"x": 0}]), service.api.line()
    tensors = json.dumps({"inputs": [{"name": "x", "shape": [1], "datatype": "FP64", "data": [1]}]}).encode()
    for moment in (1, 2):
        ok(post(api, f"/v1/datasets/{dataset}/rows", dataset, gzip.compress(ROWS, mtime=moment), encoding="gzip"))
        ok(post(api, f"/v2/models/{model}/infer", model, gzip.compress(tensors, mtime=moment), {}, "gzip"))
    assert (api.read(f"datasets/{dataset}")["rows"], api.performance(model)["predictions"]) == (3, 1)


@pytest.mark.parametrize("parameters", ["boundary={}; charset=utf-8", 'charset=utf-8; Boundary="{}"', "boundary={}"])
def test_a_form_is_the_same_under_another_boundary(service, path, parameters):
    key = new_name()
    first, again = (ok(post(service.api, path, key, *form(each, ROWS, parameters))) for each in ("1", "other"))
    assert first == again
    problem(post(service.api, path, key, *form("1", b"x\n11\n2\n", parameters)), 422, "idempotency_key_reused")


def test_a_forms_file_may_be_compressed_anew_but_its_options_count(service, path):
    def send(moment, **fields):
        files = {"file": ("a.csv.gz", gzip.compress(ROWS, mtime=moment))}
        return service.api.post(path, files=files, data=fields, headers={"Idempotency-Key": path})

    assert ok(send(1)) == ok(send(2))
    problem(send(1, level="0.5"), 422, "idempotency_key_reused")


def test_a_key_that_the_first_release_stored_still_matches(service, path):
    """It hashed the path, the query and the body as sent, less the boundary."""
    packed = gzip.compress(ROWS)
    for hashed, request in (
        (ROWS, (ROWS,)),
        (packed, (packed, CSV, "gzip")),
        (form("", ROWS)[0], form("some-boundary", ROWS)),
    ):
        key, then = new_name(), hashlib.sha256(repr((path, [])).encode() + hashed).hexdigest()
        first = ok(post(service.api, path, key, *request))
        sql(service.database, f"UPDATE replies SET request_hash = '{then}' WHERE key = '{key}'")
        assert ok(post(service.api, path, key, *request)) == first
