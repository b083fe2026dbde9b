"""Writes a small database of made-up data with this release, as a text dump, beside the answers that it gives.

Run `python -m tests.stored.record NAME` when a stored format changes. Earlier dumps stay as they are.
"""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np

from app.storage.ledger.inputs import MIN_PACKED_ROWS
from tests.faults.rig import eventually, sql
from tests.support.server import aftercast, ok, serving, table

FOLDER = Path(__file__).parent

FORMULAS = {
    "functions": "log(y) ~ log(a) + log1p(b) + log2(c) + log10(w) + exp(b) + sqrt(a) + abs(b - 1) + I(a > 2) + I(c^2)",
    "learnt": "sqrt(y) ~ scale(a) * region + poly(b, 2) + ns(c, 3) + C(rooms) + new",
    "dates": "log10(y) ~ at + year(at) + month(at) + weekday(at) + hour(at)",
    "aliased": "log1p(y) ~ 0 + factor(rooms) + a + I(2 * a)",
    "plain": "y ~ a + b",
}
# Fitted on a table that is long enough for its numbers to be packed.
OTHER_KINDS = {
    "searched": {"target": "y", "exclude": ["sold", "at"]},
    "smooth": {"formula": "y ~ s(a) + cut(b, c(0, 1, 2, 4)) + region", "missing": "learn", "unseen": "pool"},
    "counts": {"formula": "rooms ~ a + offset(log(w))", "family": "poisson"},
    "amounts": {"formula": "y ~ a + b", "family": "tweedie", "power": 1.3},
    "sparse": {"formula": "y ~ a + b + c + w", "penalty": "lasso", "strength": 0.05},
    "clustered": {"formula": "y ~ a + hour(at)", "cluster": "at", "tz": "Europe/Berlin"},
    "elsewhere": {"target": "y", "external": "c"},
}


def sales(seed, count, noise=1.0):
    random = np.random.default_rng(seed)
    a, b, c, w = random.uniform(0.5, 3, (4, count)).round(3)
    y = (20 + 2 * a - b + noise * random.normal(size=count)).round(3)
    days = random.choice(["2025-03-03", "2025-03-04", "2025-04-07", "2026-03-02", "2026-04-07"], count)
    return table(
        a=a.tolist(),
        b=b.tolist(),
        c=c.tolist(),
        w=w.tolist(),
        rooms=random.integers(1, 4, count).tolist(),
        region=random.choice(["north", "süd"], count).tolist(),
        new=(random.random(count) < 0.5).tolist(),
        at=[f"{day}T{random.choice([10, 15])}:00:00Z" for day in days],
        sold=np.where(y > 22, "sold", "kept").tolist(),
        y=y.tolist(),
    )


def fill(api):
    training = sales(0, 80)
    api.upload(training[:70], name="sales")
    ok(api.post("/v1/datasets/sales/rows", json=[*training[70:], training[0] | {"a": None, "region": None}]))
    for name, formula in FORMULAS.items():
        api.fit("sales", formula, name=name, test_fraction=0.2 if name == "learnt" else 0, seed=3)
    api.fit("sales", "y ~ a + b", name="weighted", weights="w", robust=True)
    api.fit("sales", "sold ~ a * region + b", name="logistic", positive="sold", threshold=0.4)
    ok(
        api.post("/v1/models", json={"name": "known", "formula": "y ~ a", "coefficients": {"Intercept": 18, "a": 2}}),
        201,
    )

    served = training[:5] + sales(1, 20) + [row | {"at": "2026-06-01"} for row in sales(2, 100, noise=4)]
    served[7:9] = [row | {"at": "2025-04-07"} for row in served[7:9]]
    history = [{"id": f"h{i}", "a": row["a"], "b": row["b"], "at": row["at"]} for i, row in enumerate(served)]
    api.settle("plain", history, [row["y"] for row in served], time_column="at")
    api.report("plain", {"h7": 25, "early": 21})
    ok(api.delete("/v1/models/plain/actuals/h8"), 204)
    ok(api.delete("/v1/models/plain/predictions?until=2025-03-04"))
    ok(api.post("/v1/models/plain/refit", json={"live": True}), 201)
    fill_with_gaps(api)
    fill_other_kinds(api)
    live = sales(3, 12)
    api.settle("plain", live, [row["y"] for row in live], interval="conformal", level=0.8)
    return api.settle("logistic", live, [row["sold"] for row in live])[0]["id"]


def fill_with_gaps(api):
    """Single rows and tables, live and as history, with subjects and both kinds of id. Some of each are then erased."""
    rows = [{"a": row["a"], "at": row["at"], "who": f"s{place % 4}"} for place, row in enumerate(sales(5, 6))]
    made = [api.predict("known", [row], level=0.5)[0] for row in rows[:3]]
    for number, options in enumerate([{}, {"time_column": "at"}, {"subject_column": "who"}]):
        made += api.predict("known", rows, **options)
        made += api.predict("known", [row | {"id": f"k{number}-{at}"} for at, row in enumerate(rows)], **options)
    api.report("known", {entry["id"]: 20 + place / 8 for place, entry in enumerate(made[::2])})
    for entry in made[1::5]:
        ok(api.delete(f"/v1/models/known/predictions/{entry['id']}"))


def fill_other_kinds(api):
    """Also a policy, a webhook that no event is for, refused rows, pruned totals, packed inputs and rows to merge."""
    long = sales(6, 1100)
    for row in long[::50]:
        row["a"] = None
    api.upload(long, name="long")
    for name, options in OTHER_KINDS.items():
        ok(api.post("/v1/models", json={"name": name, "dataset": "long"} | options), 201)
    ok(api.put("/v1/models/counts/policy", json={"promote": "if_better", "alarm": {"tolerance": 0.25}}))
    ok(api.post("/v1/webhooks", json={"url": "http://127.0.0.1:9/never", "model": "absent"}), 201)
    api.predict("smooth", [{"a": row["a"], "b": row["b"], "region": "north"} for row in sales(9, MIN_PACKED_ROWS)])
    history = sales(7, 40)
    api.settle("amounts", history, [row["y"] for row in history], time_column="at")
    ok(api.delete("/v1/models/amounts/predictions?until=2026-01-01&keep_totals=true"))
    api.predict("amounts", [{"a": 1, "b": 1}, {"a": None, "b": 1}], on_error="skip")
    singly = [api.predict("sparse", [row])[0]["id"] for row in sales(8, 70)]
    api.report("sparse", dict.fromkeys(singly[1::2], 22) | {singly[0]: 21})
    ok(api.post("/v1/models/sparse/actuals", json=[{"id": singly[2], "void": True}]))


def questions(issued_id):
    """Requests that store nothing new, as (method, path, body)."""
    rows, names = sales(4, 3), [*FORMULAS, "plain:1", "weighted", "logistic", "known", *OTHER_KINDS]
    what_if = {"rows": rows, "record": False, "include": ["confidence", "leverage", "contributions"]}
    reads = ["datasets", "datasets/sales/rows", "models", "models/plain/versions", "models/plain/drift"]
    reads += [f"models/{name}/residuals?limit=5" for name in ("learnt", "plain:2", "weighted", "logistic")]
    reads += [f"models/plain/predictions/{key}" for key in ("h7", "h8", "h60")]
    reads += [f"models/logistic/predictions/{issued_id}", "models/logistic/performance?by=region"]
    reads += ["models/plain/performance?every=month", "models/plain/performance?by=version"]
    reads += ["models/known/predictions", "models/known/performance?per_subject=last"]
    reads += ["datasets/long/rows?limit=60", "models/searched/effects", "models/counts/policy", "webhooks"]
    reads += ["events?type=version.created", "models/amounts/performance?every=month", "models/sparse/predictions"]
    reads += ["models/smooth/predictions?limit=5"]
    return [
        *(("GET", path, None) for path in reads),
        *(("POST", f"models/{name}/predictions", what_if) for name in names),
        ("POST", "models/functions/predictions", {"rows": rows, "record": False, "interval": "conformal"}),
        ("POST", "models/plain/inverse", {"target": 22, "solve_for": "a", "given": {"b": 1}}),
        ("POST", "evaluations", {"models": ["plain:1", "plain:2"], "actuals": "plain", "since": "1900-01-01"}),
        ("POST", "evaluations", {"models": ["learnt"], "dataset": "sales"}),
    ]


def record(name):
    with serving() as server:
        asked = questions(fill(server.api))
        eventually(lambda: sql(server.database, "SELECT count(*) FROM blocks")[0][0] < 50)  # They have been merged.
        answers = [ok(server.api.request(method, f"/v1/{path}", json=body)) for method, path, body in asked]
        keys = {
            key: aftercast("keys", "create", key, "--scope", "admin", database=server.database).stdout.strip()
            for key in ("valid", "revoked")
        }
        aftercast("keys", "revoke", "revoked", database=server.database).check_returncode()
        with closing(sqlite3.connect(server.database.removeprefix("sqlite:///"))) as connection:
            (FOLDER / f"{name}.sql").write_text("\n".join(connection.iterdump()) + "\n", encoding="utf-8")
    lines = [
        {"throwaway_keys": keys},
        *({"ask": ask, "answer": answer} for ask, answer in zip(asked, answers, strict=True)),
    ]
    (FOLDER / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


if __name__ == "__main__":
    record(sys.argv[1])
