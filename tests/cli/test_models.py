"""What the command line shows of a dataset and of a model."""

import json

import pytest

from tests.support.server import aftercast, new_name, table


@pytest.mark.slow
def test_a_search_shows_what_it_chose_and_what_each_term_does(server, tmp_path):
    name, file = new_name(), tmp_path / "rows.csv"
    rows = (f"{n};7;{n % 20};{'ab'[n % 3 > 0]};{3 * (n % 20) + 10 * (n % 3 > 0)},{n % 7}" for n in range(300))
    file.write_text("\n".join(["id;same;x;g;y", *rows]))

    def run(*arguments):
        return aftercast(*arguments, "--url", server.url)

    assert "separator ';', decimal ','" in run("upload", str(file), "--name", name).stdout
    lines = [line.split() for line in run("fit", name, "--target", "y").stdout.splitlines()]
    assert ["term", "estimate"] in lines and ["id", "identifier"] in lines and ["same", "constant"] in lines
    assert lines[lines.index(["term", "importance"]) + 1][0] == "s(x)"

    run("fit", name, "y ~ x*g", "--live")
    assert [line.split()[:2] for line in run("effects", name).stdout.splitlines()[1:]] == [
        ["x", "curve"],
        ["g", "levels"],
        ["x:g", "surface"],
    ]
    assert json.loads(run("effects", name, "g", "--json").stdout)["effect"] == pytest.approx([0, 10], abs=0.1)
    assert run("effects", name, "g").stdout.splitlines()[1].split() == ["a", "0", "0", "0"]
    assert len(run("effects", name, "x:g").stdout.splitlines()) == 2 + 25 * 2


@pytest.mark.slow
def test_an_error_names_commands_and_their_options_and_not_the_apis(server):
    name = server.api.line()
    server.api.settle(name, table(id=["a"], x=[0]), [1])
    for arguments, advice in [
        (["fit", new_name(), "--target", "y"], "`aftercast datasets` lists them"),
        (["delete", "model", name], "`--force` deletes them"),
        (["actuals", name, "id=a", "y=2"], "`--actual-column`"),
        (["predict", name, "id=a", "x=5"], "`--no-record`"),
    ]:
        assert advice in aftercast(*arguments, "--url", server.url).stderr
