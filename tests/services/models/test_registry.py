"""The cache of models: nothing is refused by an outdated version, and wide models stay in it."""

import numpy as np
from pytest import approx

from app.services.models.registry import MODEL_BYTES, _memory_of
from app.services.runtime.context import Context
from app.settings import Settings
from tests.support.server import new_name, ok, serving, table


def test_a_replica_takes_at_once_what_only_the_new_version_knows(server, api):
    def rows(*levels):
        return table(y=list(range(4 * len(levels))), shop=list(levels) * 4)

    def infer(client, column, value, datatype):
        tensor = {"name": column, "shape": [1], "datatype": datatype, "data": [value]}
        return ok(client.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}))["model_version"]

    with serving(server.database) as replica:
        name, other = api.fit(rows("a", "b"), "y ~ shop")["name"], replica.api
        for version, level in enumerate("cde", 2):
            api.fit(rows("a", "b", level), "y ~ shop", name)
            other.predict(name, [{"shop": "a"}], record=False)
            ok(api.put(f"/v1/models/{name}/live", json={"version": version, "force": True}))
            assert ok(other.ask(name, [{"shop": level}]))["version"] == version
        other.predict(name, [{"shop": "a"}])
        ok(api.delete(f"/v1/models/{name}", params={"force": True}), 204)
        api.line(name=name)
        assert infer(other, "x", 1, "FP64") == "1"
        ok(api.delete(f"/v1/models/{name}", params={"force": True}), 204)
        api.fit(rows("a", "b"), "y ~ shop", name)
        assert len(other.predict(name, [{"shop": "a"}])) == 1


def test_a_wide_model_gives_one_row_the_interval_that_it_gives_many(server, api):
    random = np.random.default_rng(0)
    rows = table(y=random.normal(size=1200).tolist(), x=random.normal(size=1200).tolist(), shop=[*range(600)] * 2)
    name = api.fit([row | {"shop": f"s{row['shop']}"} for row in rows], "y ~ x + shop")["name"]
    asked = [{"x": row / 10, "shop": f"s{row}"} for row in range(40)]
    many = api.predict(name, asked, include="leverage")
    few = api.predict(name, asked[:3], include="leverage")
    assert [entry["leverage"] for entry in few] == approx([entry["leverage"] for entry in many[:3]], rel=1e-9)

    context = Context(Settings(database=server.database))
    stored = len(context.registry.resolve(name).model.to_bytes())
    context.database.close()
    assert 10 * _memory_of(stored * 1990**2 // 601**2) < MODEL_BYTES


def test_a_matrix_is_read_in_the_order_of_the_version_that_answers_it(server, api):
    def register(*inputs, **options):
        coefficients = dict(zip(inputs, (10, 1), strict=True))
        request = {"name": name, "formula": f"y ~ 0 + {' + '.join(inputs)}", "coefficients": coefficients, **options}
        return ok(api.post("/v1/models", json=request), 201)["version"]

    def infer(rows):
        tensor = {"name": "x", "shape": [rows, 2], "datatype": "FP64", "data": [0.1, 0.2] * rows}
        reply = ok(replica.api.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}))
        return int(reply["model_version"]), {each["name"]: each["data"][0] for each in reply["outputs"]}

    name = new_name()
    with serving(server.database) as replica:
        register("a", "b")
        for inputs, rows in [("ba", 1), ("ab", 6000), ("cd", 1)]:
            infer(1)
            version = register(*inputs)
            ok(api.put(f"/v1/models/{name}/live", json={"version": version, "force": True}))
            answered, outputs = infer(rows)
            assert (answered, outputs["prediction"]) == (version, approx(1.2))
        ok(api.delete(f"/v1/models/{name}", params={"force": True}), 204)
        register("c", "d", family="logistic")
        assert "label" in infer(1)[1]
        ok(api.delete(f"/v1/models/{name}", params={"force": True}), 204)
        register("c", "d")
        assert "label" not in infer(1)[1]
