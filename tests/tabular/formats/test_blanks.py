"""Tables as R, NumPy and textbooks write them: columns parted by blanks, row names, and a header in a comment."""

import pytest

from tests.tabular.reading import error_of, read

XY = {"x": [1, 2, 3], "y": [300, 450, 650]}
FORMS = {
    "spaces": "x y\n1 300\n2 450\n3 650\n",
    "aligned": "  x     y  \r\n  1   300\r\n \t\r\n  2   450 \r\n  3   650",
    "tabs and spaces": "x \t y\n1\t\t300\n2 450\n3\t 650\n",
    "quoted names": '"x" "y"\n1 300\n2 450\n3 650\n',
    "a title": "Sales of the year, by shop\n\nx y\n1 300\n2 450\n3 650\n",
    "comments": '# made up, "today\n#\nx y\n1 300\n# one; more\n2 450\n3 650\n',
    "a header in a comment": "# made up\n# x y\n1.0e+00 3.0e+02\n2.0e+00 4.5e+02\n3.0e+00 6.5e+02\n",
    "commas in that header alone": "# x,y\n1 300\n2 450\n3 650\n",
    "commas throughout": "# x,y\n1,300\n2,450\n3,650\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_form_gives_the_clean_table(form):
    table = read(FORMS[form])
    assert (table.cells, table.warnings) == (XY, [])


def test_quotes_hold_blanks_commas_and_escaped_quotes(small_blocks):
    rows = '"Ford,  Mustang" 1\n"say \\"hi\\" now" 2\n"two\n lines" NA\n'
    table = read('"car name" "x"\n' + rows * 50)
    assert table.cells == {"car name": ["Ford,  Mustang", 'say "hi" now', "two\n lines"] * 50, "x": [1, 2, None] * 50}
    assert table.reading["separator"] == " "


def test_a_backslash_escapes_a_quote_only_where_standard_csv_cannot_be_meant():
    assert read('a\tb\n"say \\"hi\\""\t1\n').cells["a"] == ['say "hi"']
    assert read('a,b\n"C:\\",1\n"x\\""y",2\n').cells["a"] == ["C:\\", 'x\\"y']


def test_the_header_tells_if_a_date_and_a_time_are_one_cell():
    rows = "1 2026-01-02 03:04:05\n2 2026-01-03 03:04:05\n"
    assert read("n at\n" + rows).cells == {"n": [1, 2], "at": ["2026-01-02T03:04:05Z", "2026-01-03T03:04:05Z"]}
    assert read("n day clock\n" + rows).cells["clock"] == ["03:04:05"] * 2


def test_a_tab_may_stand_among_the_blanks():
    text = '18.0   8   307.0\t"first car"\n15.0   8   350.0\t"second car"\n'
    assert list(read(text, header_row=0).cells.values()) == [[18, 15], [8, 8], [307, 350], ["first car", "second car"]]


@pytest.mark.parametrize("separator", [" ", "\t", ",", ";"])
@pytest.mark.parametrize("title", ["", "Made up\n\n"])
def test_a_header_that_is_one_name_short_means_row_names(separator, title):
    table = read(title + '"x" "y"\n"a" 1 300\n"b" 2 450\n"c" 3 650\n'.replace(" ", separator))
    assert (table.cells, table.codes) == ({"column_1": ["a", "b", "c"], **XY}, ["unnamed_column"])


def test_row_names_may_stand_beside_text_or_one_column():
    assert read('"a" "b"\n"r" "s" "t"\n"u" "v" "w"\n').cells == {
        "column_1": ["r", "u"],
        "a": ["s", "v"],
        "b": ["t", "w"],
    }
    assert read('"x"\n"1" 5\n"2" 6\n').cells == {"column_1": [1, 2], "x": [5, 6]}
    assert read("  x   y\n1 1 300\n2 2 450\n3 3 650\n").cells == {"column_1": [1, 2, 3], **XY}


@pytest.mark.parametrize("text", ["item,price\napple,1,50\npear,2,75\n", "a;b\nx;1;2\nx;3;4\n"])
def test_a_cell_too_many_is_not_always_a_row_name(text):
    assert error_of(text).code == "long_row"


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ("price\n1 300\n2 450\n", [1300, 2450]),
        ("price\n1 300 000\n2 450 000\n", [1_300_000, 2_450_000]),
        ("unit price\n5 €\n6 €\n", [5, 6]),
        ("full name\nAnn Lee\nBob Ray\n", ["Ann Lee", "Bob Ray"]),
        ("street\n12 Main St\n13 High St\n", ["12 Main St", "13 High St"]),
        ("start time\n2026-01-02 03:04\n", ["2026-01-02T03:04:00Z"]),
        ("# of rooms\n1\n2\n", [1, 2]),
    ],
)
def test_one_column_may_hold_blanks(text, cells):
    assert read(text).cells == {text.partition("\n")[0]: cells}


def test_cells_between_other_separators_may_hold_blanks():
    assert read("item no\tunit price\nitem 1\t1 300\nitem 2\t2 450\n").cells["unit price"] == [1300, 2450]


def test_blanks_inside_cells_do_not_hide_a_missing_header():
    assert "header_row=0" in error_of("1970 Q1,0.5,1.5\n1970 Q2,0.7,1.2\n1970 Q3,0.1,1.9\n").detail


def test_many_even_rows_of_words_are_columns():
    assert list(read("group outcome\n" + "control died\ntreated lived\n" * 5).cells) == ["group", "outcome"]


def test_uneven_rows_are_refused_as_nobody_knows_which_cell_is_missing():
    assert error_of("x y\n1 300\n2\n3 650\n4 700\n").errors[0]["line"] == 3
    assert error_of("x y\n1 300\n2 450\n3 650\n4 700 5\n5 800\n").code == "long_row"
    assert error_of("body weight height\n60 170\n70 180\n").code == "ambiguous_separator"


def test_the_option_settles_it():
    assert read("a b\nc d\n", separator="space").cells == {"a": ["c"], "b": ["d"]}
    assert read("a b\n1 300\n", separator=",").cells == {"a b": [1300]}
