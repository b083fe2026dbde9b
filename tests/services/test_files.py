"""Files after they have been read: the lines in later errors, and the spellings of their levels and ids."""

from tests.support.server import new_name, ok, problem

CSV = {"Content-Type": "text/csv"}
TITLE = "Made up\n\n"


def uploaded(api, text):
    name = new_name()
    ok(api.put(f"/v1/datasets/{name}", content=TITLE + text, headers=CSV), 201)
    return name


def fit(api, dataset, formula):
    return api.post("/v1/models", json={"name": new_name(), "dataset": dataset, "formula": formula})


def send(api, model, what, text, **query):
    return api.post(f"/v1/models/{model}/{what}", content=text, headers=CSV, params=query)


def test_a_fit_gives_the_line_of_a_cell_that_it_cannot_use(api):
    dataset = uploaded(api, "x,z,y\n1,1,2\n2,2,4\n\n0,tall,7\n4,4,8\n")
    for formula in ("y ~ log(x)", "y ~ z"):
        found = problem(fit(api, dataset, formula), 422)
        assert (found["errors"][0]["row"], found["errors"][0]["line"]) == (2, 7)
        assert "line 7" in found["detail"] and "row 2" not in found["detail"]


def test_cross_validation_gives_the_line_too(api):
    dataset = uploaded(api, "x,y\n" + "".join(f"{x},{x % 3}\n" for x in range(20)))
    found = problem(api.post("/v1/evaluations", json={"dataset": dataset, "formulas": ["y ~ log(x)"]}), 422)
    assert found["errors"][0]["line"] == 4


def test_appended_rows_have_no_line_of_the_first_file(api):
    dataset = uploaded(api, "x,y\n1,2\n2,4\n3,7\n")
    ok(api.post(f"/v1/datasets/{dataset}/rows", content="x,y\n0,1\n", headers=CSV))
    (error,) = problem(fit(api, dataset, "y ~ log(x)"), 422)["errors"]
    assert error["row"] == 3 and "line" not in error


def test_a_fits_warning_gives_the_line(api):
    rows = "".join(f"{x},{1000 if x == 30 else x + x % 3}\n" for x in range(40))
    warnings = ok(fit(api, uploaded(api, "x,y\n" + rows), "y ~ x"), 201)["warnings"]
    (warning,) = (warning for warning in warnings if warning["code"] == "influential_row")
    assert warning["line"] == 34 and warning["detail"].startswith("Line 34 ")


def test_predictions_and_actuals_give_the_line(api):
    model = ok(fit(api, uploaded(api, "g,y\na,1\na,2\nb,5\nb,7\n"), "y ~ g"), 201)["name"]
    rows = TITLE + "id,g\np,a\n\nq,unseen\n"
    assert problem(send(api, model, "predictions", rows), 422)["detail"].startswith("In line 6, column 'g'")
    assert ok(send(api, model, "predictions", rows, on_error="skip"))["predictions"][1]["error"]["line"] == 6
    assert problem(send(api, model, "predictions", TITLE + "id,g\np,b\n"), 409)["errors"][0]["line"] == 4
    errors = problem(send(api, model, "actuals", TITLE + "id,actual\np,1\np,2\n"), 422)["errors"]
    assert [error["line"] for error in errors] == [4, 5]


def test_labels_above_the_names_get_a_hint_of_the_header_row(api):
    model = ok(fit(api, uploaded(api, "x,y\n1,2\n2,4\n3,7\n"), "y ~ x"), 201)["name"]
    text = "Order,Result\nid,actual\na,5\nb,6\n"
    assert "`header_row=2`" in problem(send(api, model, "actuals", text), 422)["detail"]
    assert ok(send(api, model, "actuals", text, header_row=2))["pending"] == 2


def test_a_padded_level_answers_to_its_number(api):
    model = ok(fit(api, uploaded(api, "hour,y\n08,16\n08,18\n10,20\n10,22\n"), "y ~ hour"), 201)["name"]
    answers = ok(send(api, model, "predictions", "hour\n8\n8.0\n08\n010\n"))["predictions"]
    assert [round(answer["prediction"]) for answer in answers] == [17, 17, 17, 21]


def test_an_id_is_found_however_a_float_was_written(api):
    model = api.line(2)
    assert ok(api.ask(model, [{"id": "101.0", "x": 1}]))["predictions"][0]["id"] == "101"
    assert ok(send(api, model, "actuals", "id,actual\n1.01e+02,5\n"))["matched"] == 1
    assert api.read(f"models/{model}/predictions/101.0")["actual"] == 5
