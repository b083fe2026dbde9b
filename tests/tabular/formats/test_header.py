"""Where a table starts and ends, and what parts its cells."""

import pytest

from app.columns import Field
from tests.tabular.reading import CSV, column_of, error_of, read, request_table

CLEAN = "town,area,rent\nKöln,61,780.5\nGraz,1250,9100.25\nBern,48,1320.75\n"
CELLS = {"town": ["Köln", "Graz", "Bern"], "area": [61, 1250, 48], "rent": [780.5, 9100.25, 1320.75]}
HEADER, *LINES = CLEAN.splitlines()
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
FORMS = {
    "semicolons and decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1250", "1.250").replace("9100", "9.100"),
    "a title with a comma above semicolons": "Rents, by town\n" + GERMAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "a sep line": "sep=;\r\n" + GERMAN,
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-8 with a mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-be"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308"),
    "spaces and then quotes": "\n".join(", ".join(f'"{c}"' for c in line.split(",")) for line in [HEADER, *LINES]),
    "a title": "Rents\n" + CLEAN,
    "a padded title and a blank row": "Rents,,\n,,\n" + CLEAN,
    "details of the export": "Rents\nExported:,2026-01-05\nRows,3\n\n" + CLEAN,
    "comments": "# made up, by us, today\n" + CLEAN,
    "group names above the names": "Place,Figures,\n" + CLEAN,
    "blank rows": "\n\n" + "\n , ,\n  \n".join([HEADER, *LINES]) + "\n,,\n",
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators on one row": CLEAN.replace("780.5", "780.5,"),
    "an empty first column": "".join(f",{line}\n" for line in [HEADER, *LINES]),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_form_gives_the_clean_table(form):
    table = read(FORMS[form])
    assert (table.cells, table.warnings) == (CELLS, [])


def test_the_reading_says_what_was_found():
    text = "Mieten\n\nTag;Größe\n31.01.2026;1,5\n"
    assert read(text.encode("cp1252")).reading == {
        "format": "csv",
        "encoding": "cp1252",
        "separator": ";",
        "decimal": ",",
        "date_format": "dmy",
        "header_row": 3,
        "sheet": None,
    }


def test_plain_ascii_is_reported_as_utf_8():
    assert read("sqft,region\n2640,north\n1180,west\n").reading["encoding"] == "utf-8"


def test_a_declared_charset_is_used():
    assert read("x\nМир\n".encode("cp1251"), f"{CSV}; charset=windows-1251").cells == {"x": ["Мир"]}
    assert error_of("x\n1\n", f"{CSV}; charset=hex").code == "bad_encoding"


def test_the_first_accent_may_come_late():
    table = read(("x,y\n" + "plain,1\n" * 150_000 + "Zürich,2\n").encode("cp1252"))
    assert table.cells["x"][-1] == "Zürich"


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("", "no_rows"),
        ("a,b\n,\n", "no_rows"),
        ("a, a\n1,2\n", "repeated_column"),
        ("a,b\n1,2,3\n4,5,6\n", "long_row"),
        ("a,b,\n1,2,\n4,5,6\n", "long_row"),
        ("name,town\nAnn,Rome,x\nBob,Oslo\nCy,Bern\nDi,Graz\n", "long_row"),
        ('a,b\n1,"x\n2,y\n', "open_quote"),
        ('a,b\n1,"x\n2,y\n3,"z"\n', "open_quote"),
        ("1.5,2\n3,4\n", "ambiguous_header"),
        ("EU,1180\nNA,770\n", "ambiguous_header"),
        ("a,b;c\nd,e;f\n", "ambiguous_separator"),
        (b"PK\x03\x04abc", "bad_encoding"),
    ],
)
def test_a_broken_or_ambiguous_table_is_refused(text, code):
    assert error_of(text).code == code


def test_a_title_may_be_as_wide_as_a_narrow_table():
    for title in ("Rents, by town, 2026\n", "Rents, 2026\n\n", "Rents\nMade on,2026-01-05\n\n"):
        assert read(f"{title}a,b\n1,2\n3,4\n").cells == {"a": [1, 3], "b": [2, 4]}
    assert "header_row=2" in error_of("Our rents, all\na,b\n1,2\n").detail
    assert error_of("name\nSmith, J\nDoe\nRoe\n").code == "long_row"


def test_options_settle_the_layout():
    assert read("a,b;c\nd,e;f\n", separator=";").cells == {"a,b": ["d,e"], "c": ["f"]}
    assert read("1,2\n3,4\n", header_row=1).cells == {"1": [3], "2": [4]}
    assert read("a,b\n\nc,d\n3,4\n", header_row=3).cells == {"c": [3], "d": [4]}
    assert error_of("a\n1\n", header_row=9).code == "bad_header_row"


def test_no_row_of_data_is_taken_for_a_title():
    assert read("a,b,c\nx,,\ny,z,w\n1,2,3\n").rows == 3
    assert read(",name,town\nr1,Ann,Rome\nr2,Bob,Oslo\n").cells["column_1"] == ["r1", "r2"]
    assert read("a,,c\n1,2,3\nx,y,z\n4,5,6\n").rows == 3


def test_a_mark_inside_quotes_is_no_separator():
    assert read('a,"b;c"\nd,"e;f"\n').cells == {"a": ["d"], "b;c": ["e;f"]}


def test_years_may_be_column_names():
    assert read("Sales\ntown,2025,2026\nRome,1,2\nOslo,3,4\n").cells["2026"] == [2, 4]


def test_one_column_may_have_decimal_commas():
    assert read("x\n1,5\n2\n").cells == {"x": [1.5, 2]}


def test_short_rows_are_filled_with_a_warning():
    table = read("a,b\n1,2\n3\n")
    assert (table.cells, table.codes) == ({"a": [1, 3], "b": [2, None]}, ["short_rows"])


def test_quotes_inside_text_are_kept():
    assert read('a,b\n1,5" nail\n2,"say ""hi""\nagain"\n').cells["b"] == ['5" nail', 'say "hi"\nagain']


def test_a_long_row_is_named_however_late_it_comes(small_blocks):
    assert error_of("a,b\n" + "1,2\n\n" * 500 + "1,2,3\n").errors[0]["row"] == 500


def test_a_block_may_end_inside_quotes(small_blocks):
    notes = [f'{row}" nail' if row % 7 == 0 else "line\n" * (row % 90) + "end" for row in range(200)]
    lines = [f"{row},{note}" if '"' in note else f'{row},"{note}"' for row, note in enumerate(notes)]
    assert read("\n".join(["n,note", *lines])).cells == {"n": list(range(200)), "note": notes}


@pytest.mark.parametrize("label", ["Total", "TOTAL:", "Grand total", "Summe", "Total 2026"])
def test_a_total_that_adds_up_is_left_out_with_a_warning(label):
    table = read(f"{CLEAN}{label},1359,11201.50\n,,\n")
    assert (table.cells, table.codes) == (CELLS, ["totals_row"])


def test_a_total_may_stand_under_numbers_and_be_rounded():
    assert read("n,v\n1,0.33\n2,0.33\n3,0.33\n4,100\nTotal,101.00\n").cells["n"] == [1, 2, 3, 4]


def test_a_total_may_hold_a_mean_beside_its_sums():
    assert read("a,b,c\nx,1,10%\ny,2,20%\nTotal,3,15%\n").rows == 2
    assert error_of("a,b\nx,1\ny,3\nTotal,2\n").code == "ambiguous_total"


def test_a_total_above_footnotes_is_kept_with_a_warning():
    table = read(f"{CLEAN}Total,1359,11201.5\nMade up,,\n")
    assert (table.rows, table.codes) == (5, ["total_kept"])


def test_a_total_that_does_not_add_up_needs_the_option():
    text = f"{CLEAN}Total,1360,11201.5\n"
    assert "totals_row" in error_of(text).detail
    assert (read(text, totals_row=True).rows, read(text, totals_row=False).rows) == (3, 4)


def test_other_rows_are_never_left_out():
    assert read(f"{CLEAN}Total Recall,5,6\n").rows == 4
    assert read(f"{CLEAN},1359,11201.5\n").rows == 4
    assert column_of("Total", "Shell").rows == 2
    assert read([{"a": "x", "b": 1}, {"a": "Total", "b": 1}]).rows == 2


def test_a_total_is_checked_against_every_block(small_blocks):
    assert read("a,b\n" + "x,1.5\n" * 1000 + "Total,1500\n").rows == 1000


@pytest.mark.parametrize("above", ["Alpha,1\n", "Alpha,1\nBeta,1\n", "Alpha,5\nBeta,6\n"])
def test_a_name_that_starts_with_total_is_data(above):
    rows = above.count("\n") + 1
    assert request_table(f"shop,x\n{above}Total Fitness,2\n", [Field("x", "number")]).count == rows
    with_more = "".join(f"{line},{row},a{row}\n" for row, line in enumerate(above.splitlines()))
    table = read(f"shop,x,y,id\n{with_more}Total Fitness,2,1,b\n")
    assert (table.rows, table.codes) == (rows, [])


def test_a_name_that_starts_with_total_is_data_where_only_some_numbers_add_up():
    assert read("shop,x,y\nAlpha,0,5\nBeta,0,7\nTotal Fitness,0,9\n").rows == 3


@pytest.mark.parametrize(
    "text", ["1,3.5\n2,4.5\n3,6.5\n", "1 3.5\n2 4.5\n3 6.5\n", "# made up here\n\n1;3.5\n2;4.5\n3;6.5"]
)
def test_a_file_with_no_header_loses_no_row(text):
    assert "header_row=0" in error_of(text).detail
    table = read(text, header_row=0)
    assert table.cells == {"column_1": [1, 2, 3], "column_2": [3.5, 4.5, 6.5]}
    assert (table.reading["header_row"], table.warnings) == (0, [])


@pytest.mark.parametrize(
    "text",
    [
        "?,3.5\n2,4.5\n3,6.5\n",
        "p,x,x\ne,x,s\np,b,s\n",
        "17.04,,21.48\n17.14,3.1,21.62\n17.2,3.3,21.7\n",
        "7.98,\n8.83,0.1\n8.84,0.2\n",
        ",13,young\n19,14,young\n19,15,old\n",
        "1 and 2,near,34\n3,near,11\n4,below,20\n",
        "vaccine,ill\nvaccine,well\nplacebo,ill\n",
        "South\nWest\nSouth\n",
        "2026-01-01,a\n2026-01-02,b\n",
        "#7F3B08\n#A50026\n#40004B\n#276419\n#313695\n",
    ],
)
def test_a_first_row_of_data_is_not_taken_for_names(text):
    assert "header_row=0" in error_of(text).detail


@pytest.mark.parametrize(
    "text",
    [
        "low,red\nhigh,blue\nlow,green\n",
        "A17,Rome\nB2,Oslo\n",
        "AL\nAK\nAZ\nAR\nCA\n",
        "\n".join(["Abe", "Ann", *"BCDEFGHI"]),
    ],
)
def test_names_that_look_like_the_rows_get_a_warning(text):
    (warning,) = read(text).warnings
    assert (warning["code"], warning["line"]) == ("header_like_data", 1)
    assert read(text, header_row=1).warnings == read("name,town\nAnn,Rome\nBob,Rome\n").warnings == []


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (",0,1\n0,2.5,3.5\n1,4.5,5.5\n", ["column_1", "0", "1"]),
        ("V1,V2\nM1,C4\nM2,C3\nM1,C2\nM5,C2\n", ["V1", "V2"]),
        ("town,dose,1\nRome,2,3\ntown,dose,1\nOslo,4,5\n", ["town", "dose", "1"]),
        ("treatment,outcome\ntreatment,well\ncontrol,ill\n", ["treatment", "outcome"]),
    ],
)
def test_names_that_resemble_values_stay_names(text, names):
    assert list(read(text).cells) == names


@pytest.mark.parametrize("names", [("2020", "2021"), ("2020-01", "2020-02")])
def test_a_title_may_stand_above_an_empty_corner(names):
    table = read(f"Sales\n,{','.join(names)}\nRome,1,2\nOslo,3,4\n")
    assert table.cells == {"column_1": ["Rome", "Oslo"], names[0]: [1, 3], names[1]: [2, 4]}
