import importlib
import io
import json
import os
import shutil
import subprocess
import sys
import sysconfig

import httpx
import jsonschema
import numpy as np
import openapi_spec_validator
import pytest
from playwright.sync_api import expect, sync_playwright

from app.tabular.upload import MEDIA_TYPES
from tests.support.receiver import receiving
from tests.support.server import environment, new_name, ok, require

GENERATOR = "openapi-python-client"


@pytest.fixture(scope="module")
def document(service):
    return ok(service.api.get("/openapi.json"))


@pytest.fixture(scope="module")
def generator(pytestconfig):
    """It needs older httpx and Typer than the service does, so it has an environment of its own, made once."""
    if found := shutil.which(GENERATOR):
        return found
    folder = pytestconfig.cache.mkdir(GENERATOR)
    programs = sysconfig.get_path("scripts", "venv", {"base": str(folder)})
    if not shutil.which(GENERATOR, path=programs):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([os.path.join(programs, "pip"), "install", "--quiet", f"{GENERATOR}==0.29.1"], timeout=300)
    return require(shutil.which(GENERATOR, path=programs), GENERATOR)


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server


def operations_of(document):
    return [(method, path, each) for path, item in document["paths"].items() for method, each in item.items()]


def check(document, schema, value):
    jsonschema.Draft202012Validator({**schema, "components": document["components"]}).validate(value)


def test_the_document_is_valid_and_its_examples_fit_their_schemas(document):
    openapi_spec_validator.validate(document)
    for name, schema in document["components"]["schemas"].items():
        assert name.isalpha() and schema["title"] == name, "Generated clients name a class after it"
        for example in schema.get("examples", ()):
            check(document, schema, example)
        for field in schema.get("properties", {}).values():
            for example in field.get("examples", ()):
                check(document, field, example)
    for _, path, operation in operations_of(document):
        assert operation["description"] and {"403", "422", "503"} <= operation["responses"].keys(), path
        for part in [operation.get("requestBody", {}), *operation["responses"].values()]:
            for media in part.get("content", {}).values():
                assert media["schema"], path
                if "example" in media:
                    check(document, media["schema"], media["example"])


def test_every_example_request_works_and_every_reply_fits_its_schema(service, document, sales, receiver):
    schemas, api = document["components"]["schemas"], service.api
    api.fit(api.upload(sales[["sqft", "region", "price"]].to_dict("records"), "sales"), "price ~ sqft", "houses")
    # An example runs after those that make what it needs, and before those that delete it.
    first = ["fit_model", "promote_version", "predict", "report_actuals", "create_webhook"]
    last = ["delete_webhook", "withdraw_actual", "erase_prediction", "prune_ledger", "delete_model", "delete_dataset"]
    order = {name: place for place, name in enumerate(first, -len(first))} | {name: n for n, name in enumerate(last, 1)}
    arguments = {"prune_ledger": {"until": "2000-01-01"}, "delete_model": {"force": True}}
    for method, path, operation in sorted(operations_of(document), key=lambda o: order.get(o[2]["operationId"], 0)):
        name, body = operation["operationId"], None
        if media := operation.get("requestBody", {}).get("content", {}).get("application/json"):
            reference = media["schema"].get("anyOf", [media["schema"]])[0]["$ref"]
            body = media.get("example") or schemas[reference.rpartition("/")[2]]["examples"][0]
        in_path = [each for each in operation.get("parameters", ()) if each["in"] == "path"]
        values = {each["name"]: next(iter(each["examples"].values()))["value"] for each in in_path}
        if name == "store_dataset":
            values["name"] = new_name()
        if name == "create_webhook":
            body = body | {"url": receiver.url}
        if name == "store_policy":
            # A refit by the policy would race with the other examples.
            values["name"] = api.line()
        if name == "refit_model":
            # The example fits on recorded rows alone, from its date on.
            rows = sales[:30].assign(when=body["since"]).to_dict("records")
            api.settle("houses", rows, sales.price[:30] + 1, time_column="when")
        reply = api.request(method, path.format(**values), json=body, params=arguments.get(name))
        assert reply.is_success, (name, reply.text)
        described = operation["responses"][str(reply.status_code)]
        if reply.headers.get("content-type") == "application/json" and reply.content:
            check(document, described["content"]["application/json"]["schema"], reply.json())


@pytest.mark.slow
def test_the_loop_runs_through_a_generated_client(
    service, document, generator, tmp_path, monkeypatch, sales, reference
):
    files = {media_type: "application/octet-stream" for media_type, kind in MEDIA_TYPES.items() if kind != "json"}
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    (tmp_path / "config.json").write_text(json.dumps({"content_type_overrides": files, "post_hooks": []}))
    options = ["--path", "openapi.json", "--config", "config.json", "--meta", "none", "--output-path", "generated"]
    subprocess.run([generator, "generate", *options, "--fail-on-warning"], cwd=tmp_path, env=environment(), check=True)
    monkeypatch.syspath_prepend(tmp_path)
    generated, models, types = map(importlib.import_module, ("generated", "generated.models", "generated.types"))
    client = generated.Client(service.url, raise_on_unexpected_status=True, httpx_args={"trust_env": False})

    def call(operation, *arguments, **named):
        return importlib.import_module(f"generated.api.{operation}").sync(*arguments, client=client, **named)

    def rows(frame):
        return [models.Row.from_dict(row) for row in frame.to_dict("records")]

    name, later = new_name(), sales[200:].assign(id=range(100))
    assert call("datasets.store_dataset", name, body=models.DatasetTable(rows=rows(sales[:100]))).rows == 100
    file = types.File(io.BytesIO(sales[100:200].to_csv(index=False).encode()), "more.csv")
    assert call("datasets.append_rows", name, body=models.TableForm(file=file)).rows == 200
    for formula in ("price ~ sqft", "price ~ sqft + age"):
        assert (
            call("models.fit_model", body=models.FitRequest(name=name, dataset=name, formula=formula)).formula
            == formula
        )
    table = models.PredictionTable(rows=rows(later), level=0.5)
    answers = call("predictions_and_actuals.predict", name, body=table).predictions
    expected = reference("price ~ sqft", later).prediction.values
    np.testing.assert_allclose([answer.prediction for answer in answers], expected)
    actuals = models.ActualTable(rows=rows(later), actual_column="price")
    assert call("predictions_and_actuals.report_actuals", name, body=actuals).matched == 100
    metrics = call("metrics.read_performance", name).metrics
    assert (metrics.mspe, metrics.nominal_coverage) == pytest.approx((np.mean((later.price - expected) ** 2), 0.5))
    candidates = models.EvaluationRequest(models=[f"{name}:1", f"{name}:2"], actuals=name)
    assert call("metrics.evaluate", body=candidates).ranking[0].candidate == f"{name}:2"
    assert call("models.refit_model", f"{name}:2", body=models.RefitRequest()).fit.rows_used == 300
    assert call("models.promote_version", name, body=models.Promotion(version=3)).live
    assert [version.live for version in call("models.list_versions", name).items] == [False, False, True]
    assert call("predictions_and_actuals.read_ledger", name, limit=1).items[0].actual == later.price.iloc[0]
    assert call("metrics.read_drift", "absent").code == "unknown_model"


@pytest.mark.slow
def test_the_docs_page_sends_a_request_with_no_internet(service):
    with sync_playwright() as playwright:
        require(os.path.exists(playwright.chromium.executable_path) or shutil.which("chromium"), "Chromium")
        page, faults = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.route(lambda url: httpx.URL(url).port != service.port, lambda r: (faults.append(r.request.url), r.abort()))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.goto(f"{service.url}/docs")
        operation = page.locator("#operations-Metrics-score_lists")
        operation.get_by_text("/v1/scores").click()
        operation.get_by_role("button", name="Try it out").click()
        operation.get_by_role("button", name="Execute").click()
        expect(operation.locator(".live-responses-table")).to_contain_text('"mspe": 2.66666')
        assert faults == []
