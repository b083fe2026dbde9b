"""After an erasure no table, file or reply holds the customer."""

import io
import secrets
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from pytest import approx
from sqlalchemy import select

from app.errors import Conflict
from app.schemas.fits import RefitRequest
from app.services.models.fits import fit_now
from app.services.models.refits import plan_refit
from app.services.runtime.context import Context
from app.settings import Settings
from app.storage.db import tables
from app.storage.db.database import Database
from tests.faults.rig import eventually
from tests.support.server import ok, problem, serving, table


def stored_in(server, *texts):
    """The tables that hold any of the texts, and on SQLite the files."""
    database, found = Database(server.database), set()
    with database.read() as tx:
        for name, each in tables.metadata.tables.items():
            cells = [cell for row in tx.rows(select(each)) for cell in row if isinstance(cell, str | bytes)]
            content = b"\0".join(cell.encode() if isinstance(cell, str) else cell for cell in cells)
            found |= {name for text in texts if text.encode() in content}
    files = Path(database.engine.url.database).parent.iterdir() if database.embedded else ()
    for file in {*files, server.folder / "log"}:
        found |= {file.name for text in texts if text.encode() in file.read_bytes()}
    database.close()
    return found


def erase(api, name, **query):
    return ok(api.delete(f"/v1/models/{name}/predictions", params=query))


def trained(api, formula="y ~ x + customer", **options):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 200))
    rows = table(x=x.tolist(), y=(x + noise).tolist(), customer=["north", "south"] * 100)
    return api.fit(rows, formula, unseen="pool", **options)["name"]


def traffic(customer, count=120, own=6):
    x, noise = np.random.default_rng(1).normal(size=(2, count))
    customers = [customer] * own + ["north"] * (count - own)
    ids = [f"{each}-{row}" for row, each in enumerate(customers)]
    return table(id=ids, x=x.tolist(), customer=customers), (x + noise).tolist()


@pytest.mark.parametrize("formula", ["y ~ x + customer", "y ~ x * C(customer)", None])
def test_a_customer_is_gone_from_every_copy_and_the_refit_still_predicts(server, formula):
    api, customer = server.api, f"acme{secrets.token_hex(6)}"
    name = trained(api, formula) if formula else trained(api, None, target="y")
    rows, actuals = traffic(customer, own=30)
    actuals = [value + 5 * (row < 30) + 60 * (row == 3) for row, value in enumerate(actuals)]
    path = f"/v1/models/{name}/predictions"
    for key, accept, part in (
        ("a", "application/json", rows[:9]),
        ("b", "text/csv", rows[9:18]),
        ("c", "*/*", rows[60:]),
    ):
        assert api.post(path, json=part, headers={"Idempotency-Key": name + key, "Accept": accept}).status_code == 200
    as_parquet = {"Idempotency-Key": name + "d", "Accept": "application/vnd.apache.parquet"}
    assert (
        len(pyarrow.parquet.read_table(io.BytesIO(api.post(path, json=rows[18:60], headers=as_parquet).content))) == 42
    )
    api.report(name, zip([row["id"] for row in rows], actuals, strict=True))
    api.predict(name, [{"id": "waits", "x": 1, "customer": customer, "order": customer}], subject_column="order")
    refit = {"live": True, "reason": f"For {customer}."}
    version = ok(api.post(f"/v1/models/{name}/refit", json=refit, headers={"Idempotency-Key": name + "e"}), 201)
    assert customer in str(version["inputs"])
    ok(api.post(f"/v1/models/{name}/refit", json={"since": "2100-01-01"}), 201)
    api.predict(name, [{"x": 1, "customer": "north", "at": "2020-01-01"}], time_column="at")
    assert customer in str(api.performance(name, by="customer"))
    before = api.predict(name, table(x=[1, 2], customer=["north", "south"]), record=False)
    assert {"blocks", "chunks", "versions", "replies", "caller_ids", "subjects", "events"} <= stored_in(
        server, customer
    )

    erased = erase(api, name, where=f"customer:{customer}", reason=f"{customer} asked, ticket 7")
    assert erased == {"deleted": 31, "learnt_by": [2]}
    assert stored_in(server, customer) == set()
    assert api.predict(name, table(x=[1, 2], customer=["north", "south"]), record=False) == before
    for page in ("", "/versions", "/effects", "/residuals", "/drift", "/performance?by=customer", "/predictions"):
        assert customer not in str(ok(api.get(f"/v1/models/{name}{page}")))
    assert len(api.read_all(f"models/{name}/residuals")) == 290
    assert api.performance(name)["metrics"]["n"] == 90
    (event,) = api.read("events", model=name, type="ledger.erased")["items"]
    assert (event["reason"], event["data"]) == ("(erased) asked, ticket 7", {"deleted": 31, "learnt_by": [2]})
    problem(api.post(path, json=rows[:9], headers={"Idempotency-Key": name + "a"}), 409, "reply_erased")
    problem(api.post(path, json=rows[18:60], headers=as_parquet), 409, "reply_erased")
    assert "replayed" not in ok(api.post(path, json=rows[60:], headers={"Idempotency-Key": name + "c"}))
    assert ok(api.post(f"/v1/models/{name}/refit", json={}), 201)["recorded_rows"] == 90
    assert erase(api, name, where=f"customer:{customer}") == {"deleted": 0}


def test_a_level_that_others_have_stays_and_a_warning_loses_the_id(api):
    name, (rows, actuals) = trained(api), traffic("east", own=1)
    rows[5]["id"], rows[5]["x"], actuals[5] = "o'brien 5", 12, 500
    api.settle(name, rows, actuals)
    api.predict(name, [{"x": 0, "customer": "east"}])
    assert "brien 5" in str(ok(api.post(f"/v1/models/{name}/refit", json={}), 201)["warnings"])
    for key in ("east-0", "o'brien 5"):
        assert ok(api.delete(f"/v1/models/{name}/predictions/{key}")) == {"deleted": 1, "learnt_by": [2]}
        problem(api.delete(f"/v1/models/{name}/predictions/{key}"), 404, "unknown_prediction")
    version = api.read(f"models/{name}:2")
    assert "brien" not in str(version) and "east" in version["inputs"][1]["levels"]


def test_rows_that_were_pruned_are_still_erased_from_a_refits_copy(server):
    api, customer = server.api, f"acme{secrets.token_hex(6)}"
    name = trained(api)
    api.settle(name, *traffic(customer))
    ok(api.post(f"/v1/models/{name}/refit", json={}), 201)
    erase(api, name, until="2100-01-01", keep_totals=True)
    assert erase(api, name, where=f"customer:{customer}") == {"deleted": 0, "learnt_by": [2]}
    assert stored_in(server, customer) == set()


def test_an_id_with_only_a_pending_actual_or_a_refused_row_is_erased(api):
    name = api.line()
    api.report(name, {"early": 1, "other": 2})
    ok(
        api.post(
            f"/v1/models/{name}/actuals", json={"rows": [{"flight": "f", "actual": 1}], "subject_column": "flight"}
        )
    )
    api.predict(name, table(id=["bad", "worse"], x=[None, None]), on_error="skip")
    for key in ("early", "bad"):
        assert ok(api.delete(f"/v1/models/{name}/predictions/{key}")) == {"deleted": 0}
    erase(api, name, where="subject:f")
    assert [api.performance(name)[key] for key in ("pending_actuals", "rows_refused")] == [1, 1]


def test_an_erasure_spares_other_models_and_versions_and_refuses_a_typo(api):
    name, other, row = api.line(), api.line(), {"id": "17", "x": 1, "customer": "acme"}
    for each in (name, other):
        ok(api.post(f"/v1/models/{each}/predictions", json=[row], headers={"Idempotency-Key": each}))
    api.line(name=name)
    problem(api.delete(f"/v1/models/{name}:2/predictions/17"), 404, "unknown_prediction")
    path = f"/v1/models/{name}/predictions"
    problem(api.delete(path, params={"where": "custmer:acme"}), 422, "unknown_column", "customer")
    for query in ({}, {"where": "customer:"}, {"where": "customer:acme", "keep_totals": True}):
        problem(api.delete(path, params=query), 422, "bad_options")
    assert erase(api, name, where="customer:acme", until="2020-01-01") == {"deleted": 0}
    assert erase(api, name, where="customer:acme") == {"deleted": 1}
    again = ok(api.post(f"/v1/models/{other}/predictions", json=[row], headers={"Idempotency-Key": other}))
    assert again["predictions"][0]["prediction"] == approx(2)


def test_a_kept_reply_of_binary_tensors_is_erased(server):
    api, name = server.api, server.api.line()
    inputs = [
        {"name": "x", "datatype": "FP64", "shape": [1], "data": [1]},
        {"name": "id", "datatype": "BYTES", "shape": [1], "data": ["order-of-acme"]},
    ]
    request = {"inputs": inputs, "parameters": {"binary_data_output": True}}
    reply = api.post(f"/v2/models/{name}/infer", json=request, headers={"Idempotency-Key": "k"})
    assert b"order-of-acme" in reply.content and reply.headers["Aftercast-Version"] == "1"
    ok(api.delete(f"/v1/models/{name}/predictions/order-of-acme"))
    assert stored_in(server, "order-of-acme") == set()


@pytest.mark.slow
def test_another_replica_drops_the_level_too(database):
    with serving(database) as first, serving(database) as second:
        name = trained(first.api)
        first.api.settle(name, *traffic("acme"))
        ok(first.api.post(f"/v1/models/{name}/refit", json={"live": True}), 201)
        assert "acme" in str(second.api.read(f"models/{name}/effects"))
        erase(first.api, name, where="customer:acme")
        assert "acme" not in str(second.api.read(f"models/{name}/effects"))


@pytest.mark.slow
def test_no_trace_stays_in_sqlites_pages_after_they_were_split_and_merged():
    rng = np.random.default_rng(2)
    with serving() as server:
        api, name = server.api, server.api.line()
        customers = [f"{secrets.token_hex(6)}" for _ in range(40)]
        for size in [1] * 300 + [20] * 100 + [2000] * 4:
            who = rng.choice(customers, size).tolist()
            api.predict(name, table(id=[f"{secrets.token_hex(3)}{each}" for each in who], x=[1] * size, customer=who))
        for customer in customers[:20]:
            erase(api, name, where=f"customer:{customer}")
        assert stored_in(server, *customers[:20]) == set()


@pytest.mark.slow
def test_sqlites_log_is_cleared_once_a_long_reader_has_gone():
    with serving() as server:
        name = server.api.line()
        server.api.predict(name, [{"id": "order-of-acme", "x": 1}])
        database = Database(server.database)
        with database.read() as tx:
            tx.rows(select(tables.blocks))
            ok(server.api.delete(f"/v1/models/{name}/predictions/order-of-acme"))
        eventually(lambda: not stored_in(server, "order-of-acme"))
        database.close()


def test_a_refit_that_an_erasure_overtakes_stores_nothing(server):
    api = server.api
    name = trained(api)
    api.settle(name, *traffic("overtaken"))
    context = Context(Settings(database=server.database))
    plan = plan_refit(context, name, RefitRequest())
    erase(api, name, where="customer:overtaken")
    with pytest.raises(Conflict, match="were erased"):
        fit_now(context, plan, None)
    context.database.close()
    assert len(api.read(f"models/{name}/versions")["items"]) == 1
