"""What a column's cells are taken to mean."""

import random
import statistics

import msgspec
import pytest
from pydantic import ValidationError

from app.schemas.reading import ReadOptions
from app.tabular.summary import ColumnSummary
from tests.tabular.reading import column_of, error_of, read

NUMBERS = {
    (".11", "760.", "+1e-3", "-2E2"): [0.11, 760, 0.001, -200],
    ("1,234.5", "1,234", "12,34,567"): [1234.5, 1234, 1234567],
    ("1.234,5", "1.234", "7"): [1234.5, 1234, 7],
    ("1\u202f234,5", "1 000"): [1234.5, 1000],
    ("1'234.5",): [1234.5],
    ("0,123", "1,234"): [0.123, 1.234],
    ("1.234", "5.678"): [1.234, 5.678],
    ("12%", "7.1 %", "-0.07%"): [0.12, 0.071, -0.0007],
    ("$1,200", "-$5", "$-6", "($7)", "8"): [1200, -5, -6, -7, 8],
    ("1,5 €", "EUR 2"): [1.5, 2],
    ("−3", "4-", "(5)", "１２"): [-3, -4, -5, 12],
    ("1", "", "NA", "n/a", "NaN", "#N/A", "null"): [1, *[None] * 6],
    ("0.5", "0", "007.5"): [0.5, 0, 7.5],
}


@pytest.mark.parametrize("cells", NUMBERS)
def test_numbers_are_read_in_their_usual_spellings(cells):
    table = column_of(*cells)
    assert (table.cells["v"], table.warnings) == (NUMBERS[cells], [])


@pytest.mark.parametrize("spell", ["{:,.2f}", "${:,.2f}", "{:,.2f} €", "{:.2f}%"])
@pytest.mark.parametrize("marks", [",.", ".,", " ,"])
def test_a_long_column_of_amounts_reads_like_a_short_one(spell, marks):
    values = [random.Random(row).randint(-(10**8), 10**8) for row in range(1500)]
    cells = [spell.format(value / 100).translate(str.maketrans(",.", marks)) for value in values]
    expected = [value / (10_000 if "%" in spell else 100) for value in values]
    assert column_of(*cells, "n/a", separator=";").cells["v"] == [*expected, None]
    assert column_of(*cells, "1.2.3", separator=";").columns[1].stray == (1500, "1.2.3")


def test_floats_are_correctly_rounded():
    texts = [repr(random.Random(seed).uniform(-1, 1) * 10.0 ** (seed - 300)) for seed in range(600)]
    texts += ["2.2250738585072011e-308", "9007199254740993.0", "0.1000000000000000055511151231257827"]
    assert column_of(*texts).frame["v"].values.tolist() == [float(text) for text in texts]


def test_an_ambiguous_number_needs_the_option_or_another_column():
    assert "`decimal`" in error_of("1,234", "980", by=column_of).detail
    assert error_of("1.234", by=column_of, separator=";").code == "ambiguous_decimal"
    assert error_of("1.234", "980", by=column_of, separator="\t").code == "ambiguous_decimal"
    assert column_of("1,234", decimal=",").cells["v"] == [1.234]
    assert column_of("1,234", decimal=".").cells["v"] == [1234]
    assert read("a;b\n1.234;0,5\n").cells["a"] == [1234]
    assert error_of("a;b;c\n1.234;0,5;0.5\n").code == "ambiguous_decimal"


@pytest.mark.parametrize(
    ("cells", "stray"),
    [
        (("1", "2", "about 3"), "about 3"),
        (("$1", "$2", "€3"), "€3"),
        (("1", "2", "3%"), "3%"),
        (("1%", "2%", "3"), "3"),
        (("1.5", "2.5", "3,5"), "3,5"),
        (("1", "2", "#DIV/0!"), "#DIV/0!"),
        (("1", "2", "None"), "None"),
        (("1", "2", "3 kg"), "3 kg"),
        (("2026-01-01", "2026-01-02", "2026-02-30"), "2026-02-30"),
    ],
)
def test_stray_text_makes_a_text_column_that_remembers_it(cells, stray):
    table = column_of(*cells)
    assert (table.cells["v"], table.codes) == (list(cells), ["stray_text"])
    assert table.columns[1].field().stray == (2, stray)


def test_postcodes_and_long_ids_keep_every_digit():
    assert column_of("60601", "02139").cells["v"] == ["60601", "02139"]
    assert column_of("60601", "02139").columns[1].stray is None
    assert column_of("1", "9007199254740993").cells["v"] == ["1", "9007199254740993"]
    assert read([{"v": 1}, {"v": 2**70 + 1}]).cells["v"] == ["1", str(2**70 + 1)]


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "1e999"])
def test_infinity_is_refused(cell):
    assert error_of("1.5", cell, by=column_of).errors[0]["row"] == 1


@pytest.mark.parametrize(
    ("early", "late", "first", "last"),
    [
        ("4", "4.5", 4, 4.5),
        ("1.50", "none", "1.50", "none"),
        ("1.500", "2,5", 1500, 2.5),
        ("60601", "02139", "60601", "02139"),
        ("", "word", None, "word"),
        ("1.5", "NA", 1.5, None),
        ("03/04/2026", "12/31/2026", "2026-03-04T00:00:00Z", "2026-12-31T00:00:00Z"),
    ],
)
def test_a_late_cell_decides_for_the_whole_column(small_blocks, early, late, first, last):
    for after in (0, 300):
        cells = column_of(*[early] * 600, late, *[early] * after, separator=";").cells["v"]
        assert cells == [first] * 600 + [last] + [first] * after


def test_booleans_are_read_in_their_usual_spellings():
    for cells in (("TRUE", "false"), ("WAHR", "FALSCH"), ("t", "f")):
        assert column_of(*cells, "NA").cells["v"] == [True, False, None]
    assert column_of("F", "F").types["v"] == column_of("yes", "no").types["v"] == "text"
    assert column_of("Yes", "0", "NO", types={"v": "boolean"}).cells["v"] == [True, False, False]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("r,n\nEU,1\nNA,2\nAPAC,\n", ["EU", "NA", "APAC"]),
        ("r,n\nEU,1\nNA,2\nAPAC,NA\n", ["EU", None, "APAC"]),
        ('"r","n"\n"EU",1\nNA,2\n"NA",NA\n', ["EU", None, "NA"]),
        ('"r","n"\n"EU","1"\n"NA","2"\n', ["EU", "NA"]),
        ("r,n\nNorth,1\nNA,2\nNone,3\nn/a,4\n", ["North", None, "None", None]),
        ("r,n\nEU,1\nn/a,2\n", ["EU", None]),
        ("r,n\nM,1\nF,2\nNA,3\n", ["M", "F", None]),
        ([{"r": "North"}, {"r": "NA"}, {"r": "null"}, {"r": " "}, {"r": None}], ["North", "NA", "null", None, None]),
    ],
)
def test_a_word_for_missing_is_a_value_only_where_the_file_means_one(content, expected):
    assert read(content).cells["r"] == expected


def test_missing_values_says_what_is_missing():
    assert column_of("1", "-999.0", "?", "NA", missing_values="?,-999").cells["v"] == [1, None, None, None]
    assert column_of("EU", "NA", missing_values=["NA"]).cells["v"] == ["EU", None]
    assert column_of("North", "NA", missing_values="").cells["v"] == ["North", "NA"]
    assert column_of("1900-01-01", "2026-01-01", missing_values="1900-01-01").cells["v"][0] is None


def test_types_override_inference():
    assert column_of("1.50", "2", types=["V:text", "row:number"]).cells["v"] == ["1.50", "2"]
    assert column_of("007", types="v:number").cells["v"] == [7]
    assert error_of("1", "x", by=column_of, types="v:number").errors[0]["row"] == 1
    assert error_of("1", by=column_of, types="w:text").code == "unknown_column"


@pytest.mark.parametrize(
    "options",
    [
        {"types": "v:float"},
        {"types": 5},
        {"separator": "ab"},
        {"date_format": "soon"},
        {"date_format": "%d%d"},
        {"x": 1},
    ],
)
def test_a_bad_option_does_not_validate(options):
    with pytest.raises(ValidationError):
        ReadOptions(**options)


def test_categories_that_differ_in_case_are_named():
    (warning,) = column_of("North", " north ", "South").warnings
    assert "'North', 'north'" in warning["detail"]


def test_appended_rows_are_read_by_the_known_columns():
    known = read("zip,region,x\n02139,NA,1\n60601,EU,2\n").columns
    later = read("X;Region;zip\nNA;NA;94110\n", known=known)
    assert list(later.cells.items()) == [("zip", ["94110"]), ("region", ["NA"]), ("x", [None])]
    assert error_of("zip,region,x\n1,EU,tall\n", known=known).errors[0]["column"] == "x"
    assert "'region'" in error_of("zip,x\n1,2\n", known=known).detail
    assert "'more'" in error_of("zip,region,x,more\n1,EU,2,3\n", known=known).detail


def test_summaries_merge_to_the_whole_columns_figures(small_blocks):
    values = [1e9 + random.Random(seed).random() for seed in range(300)]
    table = read("x,kind\n" + "".join(f"{value!r},{'abb'[row % 3]}\n" for row, value in enumerate(values)) + ",a\n")
    stored = msgspec.json.decode(msgspec.json.encode(table.columns), type=list[ColumnSummary])
    number, text = (column.describe() for column in stored)
    assert (number["missing"], number["min"], number["max"]) == (1, min(values), max(values))
    assert number["mean"] == pytest.approx(statistics.fmean(values), rel=1e-14)
    assert number["std"] == pytest.approx(statistics.stdev(values), rel=1e-5)
    assert text["levels"] == [{"level": "b", "count": 200}, {"level": "a", "count": 101}]


def test_a_summary_stays_small_and_finite():
    table = read({"columns": {"id": [f"order {row}" for row in range(5000)], "x": [1e308, -1e308] * 2500}})
    assert (len(table.columns[0].levels), table.columns[0].describe()["distinct"]) == (1000, None)
    assert table.columns[1].describe()["std"] == pytest.approx(1e308, rel=1e-3)


def test_numbers_after_many_notes_still_count():
    notes = [f"note {row}" for row in range(1500)]
    assert column_of(*notes, *map(str, range(1600))).codes == ["stray_text"]
    assert column_of(*notes, "1").codes == []


CELLS = ["2026-01-31T12", "2026-01-31 12Z", "2026-01-31T12:00:00.5+01:00", "0000-01-01", "1.5", "007", "NA", " a "]
CELLS += ["1e-99999", "0e123456", "31/1/62 2:05:07.25 PM", "31 Jan 2026 24:00", "2025-01", "Jan 31, 2026", "25:00:00"]


@pytest.mark.parametrize("cell", CELLS)
def test_a_long_json_column_of_text_reads_like_a_short_one(cell):
    short, long = (read({"columns": {"v": [cell, None] * count}}) for count in (2, 2100))
    assert (long.types, long.cells["v"][:4]) == (short.types, short.cells["v"])


@pytest.mark.parametrize(
    "mark", [".", "?", ".A", "._", "..", ":", "-", "…", "*", "x", "[c]", "(X)", "<5", "#DIV/0!", "None"]
)
def test_numbers_among_many_marks_for_missing_never_pass_for_categories(mark):
    cells = [mark, "1", mark, "2", mark]
    assert column_of(*cells).columns[1].stray == (0, mark)
    assert column_of(*cells, missing_values=[mark]).cells["v"] == [None, 1, None, 2, None]
    assert column_of(mark, "a", mark, "b", "1").warnings == column_of(mark, mark).warnings == []


def test_short_padded_numbers_are_text_with_a_warning():
    table = column_of("10", "08", "09")
    assert (table.cells["v"], table.codes) == (["10", "08", "09"], ["leading_zeros"])
    assert column_of("60601", "02139").codes == []
    assert "similar_levels" in read("row,v\n1,8\n", known=table.columns).codes
