"""Scoring a file from the command line."""

import gzip
import json

import pytest
from pytest import approx

from tests.support.server import aftercast, table

pytestmark = pytest.mark.slow


def test_a_file_is_scored_as_it_was_saved(service, tmp_path):
    path = tmp_path / "answers.csv.gz"
    path.write_bytes(gzip.compress(b"Answers\nGuess;Actual\n14,5;12\n15;15\n18;20\n"))
    arguments = "scores", path, "--url", service.url
    found = json.loads(aftercast(*arguments, "--prediction-column", "guess", "--json").stdout)
    assert (found["n"], found["mspe"], found["bias"]) == (3, approx((2.5**2 + 4) / 3), approx(-0.5 / 3))
    refused = aftercast(*arguments)
    assert refused.returncode == 1 and "no column 'prediction'" in refused.stderr
    assert "--prediction-column" in refused.stderr


def test_labels_are_scored_and_a_row_without_an_outcome_is_named_by_its_line(service, tmp_path):
    path = tmp_path / "answers.csv"
    path.write_text("prediction,actual\n0.9,lost\n0.4,lost\n0.2,kept\n")
    arguments = "scores", path, "--family", "logistic", "--positive", "lost", "--url", service.url
    found = json.loads(aftercast(*arguments, "--threshold", "0.3", "--json").stdout)
    assert (found["mspe"], found["auc"], found["misclassification_rate"]) == (approx(0.41 / 3), 1, 0)
    path.write_text("prediction,actual\n0.9,lost\n0.4,\n0.2,kept\n")
    assert "ine 3" in aftercast(*arguments).stderr


def test_an_export_of_the_ledger_is_scored_as_it_is(service, tmp_path):
    name, path = service.api.line(), tmp_path / "ledger.parquet"
    service.api.settle(name, table(id=["a", "b"], x=[0, 0]), [1, 3])
    aftercast("ledger", name, "--output", path, "--url", service.url)
    shown = dict(line.split(None, 1) for line in aftercast("scores", path, "--url", service.url).stdout.splitlines())
    assert float(shown["mspe"]) == approx(service.api.performance(name)["metrics"]["mspe"])
