"""What one cell can mean, taken alone. Its column then decides (see `infer`)."""

import math
import re
from decimal import Decimal
from math import nan
from typing import Any, Literal, NamedTuple

from app.columns import normal_text, number_text
from app.tabular.types.dates import read_date, read_duration, zone_of

Kind = Literal["blank", "word", "number", "infinite", "boolean", "datetime", "text", "nested"]


class Form(NamedTuple):
    """How a cell is written, with its value left out. A column's type is inferred from the count of each form.

    - `word` is one that stands for missing, such as NA; its style is the word.
    - A `number` has the style `digits`, `padded` (a leading zero), `long` (more digits than a float holds), the
      decimal mark that it proves, a mark and `?` (1,234 reads both ways), or none. Its unit is %, a currency or
      `SECONDS`. One with only zeros after its mark has the note `whole`, or `long` if a float would change it.
    - A `datetime` has the order and the `note` that `read_date` gives, and a `zone` as in `Field`.
    - `text` may be a `code` (EU), a `short` word, a `measure` (12 kg), a `letter` (T, F), an `answer` (yes, no),
      a `clock` (10:30:00, which among durations is one) or a `mark` that may stand for a missing value (`?`, `..`).
    """

    kind: Kind
    style: str = ""
    unit: str = ""
    note: str = ""
    zone: str = ""


class Cell(NamedTuple):
    """`other` is the second reading of an ambiguous cell: with a decimal comma, or with the month first."""

    form: Form
    value: float = nan
    other: float = nan


class Nested(str):
    """A list or an object that stands where a value should, as JSON text."""


EXACT_WHOLE = 2**53
SECONDS = "seconds"
# The CSV reader marks a quoted "NA" with an invisible sign, as R means a value by it and missing by a bare one.
QUOTED_NA = "NA\u2063"
MISSING_WORDS = frozenset(
    "NA na N/A n/a N/a N.A. n.a. n.a <NA> #N/A #n/a #NA #NV NaN nan NAN -nan NaT null NULL Null (null) \\N".split()  # noqa: SIM905
) | {QUOTED_NA}

BLANK = Cell(Form("blank"))
DIGITS = Form("number", "digits")
NUMBER = Form("number")
_TEXT, _CODE, _SHORT, _MEASURE, _MARK = (
    Cell(Form("text", style)) for style in ("", "code", "short", "measure", "mark")
)
_INFINITE = Cell(Form("infinite"))
_WORDS = {
    **dict.fromkeys(("true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"), Cell(Form("boolean"), 1.0)),
    **dict.fromkeys(("false", "falsch", "faux", "falso", "onwaar"), Cell(Form("boolean"), 0.0)),
    **dict.fromkeys(("yes", "y", "ja"), Cell(Form("text", "answer"), 1.0)),
    **dict.fromkeys(("no", "n", "nein"), Cell(Form("text", "answer"), 0.0)),
    "t": Cell(Form("text", "letter", "T"), 1.0),
    "f": Cell(Form("text", "letter", "F"), 0.0),
    **{sign + word: _INFINITE for sign in ("", "+", "-") for word in ("inf", "infinity", "∞")},
}

_TO_ASCII = str.maketrans("０１２３４５６７８９．，－＋％−–’\xa0\u202f\u2009", "0123456789.,-+%--'   ")
_CURRENCY = r"[A-Z]{0,2}\$|[€£¥￥₹₩₽₺₪₫฿₴₦₱]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr\.?|zł|Kč|Fr\."
_SAME_CURRENCY = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£"}
_AMOUNT = re.compile(
    rf"([-+(]?) ?({_CURRENCY}|) *([-+(]?)([.,]?\d(?:[\d.,']| (?=\d))*+)(?:[eE]([-+]?\d+))?"
    rf"([-)]?) ?(%|{_CURRENCY}|)([-)]?)",
    re.ASCII,
)
_WITH_POINT = re.compile(r"(?:\d*|[1-9]\d{0,2}([, '])\d{3}(?:\1\d{3})*|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d*)?")
_WITH_COMMA = re.compile(r"(?:\d*|[1-9]\d{0,2}([. '])\d{3}(?:\1\d{3})*)(?:,\d*)?")
_ZERO_FRACTION = re.compile(r"(\d+)[.,]0+")
_FROM_POINT, _FROM_COMMA = str.maketrans("", "", ", '"), str.maketrans(",", ".", ". '")
_WITH_UNIT = re.compile(r"[-+]?[\d.,]+ ?(?:[kmc]?m[²³23]?|[km]?g|lbs?|oz|ft|sq ?ft|mi|ml|kWh?|km/h|mph|°[CF]?|[kKM])")
# Punctuation alone, SAS's .A to .Z, a flag in brackets, a spreadsheet's error, a bound (<5), or a word for no value.
_MARKS = re.compile(
    r"[\W_]{1,4}|\.[a-z]|[(\[][a-z]{1,3}[)\]]|#[a-z/0_]+[!?]|[<>]=? ?[\d.,]+"
    r"|x|none|nil|missing|unknown|suppressed|not (?:available|applicable)|n[./]?[ad]\.?|k\. ?a\.",
    re.IGNORECASE,
)
_HAS_DIGIT = re.compile(r"\d")
_SHORT_WORD = re.compile(r"[A-Za-z][A-Za-z0-9&/_-]{1,5}|'NA")
_TOTAL = re.compile(
    r"[^\w']*(?:grand |overall )?(?:totals?|totale|totaal|totalt|totaux|sum|summe|summa|suma|somme|insgesamt"
    r"|gesamt(?:summe|ergebnis|betrag)?|ergebnis|total général|合計|合计|итого)\b\W*",
    re.IGNORECASE,
)


def text_of(value: Any) -> str:
    """Any cell as text. Empty is missing."""
    if isinstance(value, str):
        return normal_text(value.strip("\0\ufeff\u200b")).replace("\xa0", " ")
    if isinstance(value, float):
        return number_text(value) if math.isfinite(value) else "" if value != value else repr(value)
    return "" if value is None else str(value).lower()


def read_cell(value: Any, year_first: bool = False) -> Cell:
    """A cell of any format: text, or a number or boolean that the format has already typed."""
    if isinstance(value, float):
        if not math.isfinite(value):
            return BLANK if value != value else _INFINITE
        return Cell(DIGITS if value.is_integer() and abs(value) < EXACT_WHOLE else NUMBER, value)
    return Cell(Form("nested")) if isinstance(value, Nested) else read_text(text_of(value), year_first)


def read_text(text: str, year_first: bool = False) -> Cell:
    if not text:
        return BLANK
    if text in MISSING_WORDS:
        return Cell(Form("word", text))
    if len(text) > 400:
        return _TEXT
    plain = text if text.isascii() else text.translate(_TO_ASCII)
    if _HAS_DIGIT.search(plain):
        if (amount := _AMOUNT.fullmatch(plain)) and (number := _read_amount(*amount.groups())):
            return number
        if date := read_date(plain, year_first):
            return Cell(Form("datetime", date.order, "", date.note, zone_of(plain)), date.value, date.other)
        if (seconds := read_duration(plain)) == seconds:
            is_clock = 0 <= seconds < 86_400 and plain.replace(":", "").replace(".", "").isdigit()
            return Cell(Form("text", "clock", SECONDS) if is_clock else Form("number", "", SECONDS), seconds)
        if _WITH_UNIT.fullmatch(plain):
            return _MEASURE
    elif word := _WORDS.get(plain.lower()):
        return _CODE if text == "NO" else word  # Norway
    if _MARKS.fullmatch(plain) and not (text.isupper() and _SHORT_WORD.fullmatch(text) and len(text) < 4):  # ND, NIL
        return _MARK
    return _TEXT if not _SHORT_WORD.fullmatch(text) else _CODE if text.isupper() else _SHORT


def _read_amount(*parts: str) -> Cell | None:
    opening, before, sign, digits, exponent, trailing, after, closing = parts
    signs = opening + sign + trailing + closing
    if signs not in ("", "+", "-", "()") or (before and after):
        return None
    unit = _SAME_CURRENCY.get(before + after, before + after)
    # Shifting the exponent rounds once, where dividing by 100 would round twice.
    number = ("-{}e%d" if signs in ("-", "()") else "{}e%d") % (int(exponent or 0) - 2 * (unit == "%"))
    point = float(number.format(digits.translate(_FROM_POINT))) if _WITH_POINT.fullmatch(digits) else nan
    comma = float(number.format(digits.translate(_FROM_COMMA))) if _WITH_COMMA.fullmatch(digits) else nan
    if point != point and comma != comma:
        return None
    whole = None if unit or exponent or digits[-1] != "0" else _ZERO_FRACTION.fullmatch(digits)
    note = "" if whole is None else "long" if loses_digits(whole[1]) else "whole"
    if point == comma:
        style = "digits" if digits.isdigit() and not (unit or exponent) else ""
        if style and digits[0] == "0" and len(digits) > 1 and signs in ("", "+"):
            style = "padded"
        elif style and abs(point) >= EXACT_WHOLE:
            style = "long"
    elif point != point or comma != comma:
        style = "." if point == point else ","
    elif exponent:
        style = "." if "." in digits else ","
    elif before and unit in ("$", "£", "¥", "₹") and "," in digits:  # Their countries write a decimal point.
        style = "."
    else:
        return Cell(Form("number", ".?" if "." in digits else ",?", unit, note), point, comma)
    value = comma if style == "," else point
    return _INFINITE if math.isinf(value) else Cell(Form("number", style, unit, note), value)


def loses_digits(text: str) -> bool:
    """Whether a number is neither a float nor how one prints. Such a whole number is a key from a DECIMAL column."""
    value = float(text)
    return abs(value) >= EXACT_WHOLE and Decimal(text) not in (Decimal(value), Decimal(repr(value)))


def total_label(text: str) -> Literal["whole", "start"] | None:
    """Whether a cell says Total, or only starts so (Total 2026, but also Total Recall)."""
    match = _TOTAL.match(text)
    return None if not match else "whole" if match.end() == len(text) else "start"


def is_formula(text: str) -> bool:
    """Whether a spreadsheet would run this text."""
    return text.startswith(("=", "+", "-", "@", "\t", "\r")) and not re.fullmatch(r"-\d+(\.\d+)?", text)


def is_escaped(text: str) -> bool:
    """Whether a leading apostrophe only marks as text what would otherwise be read as something else."""
    bare = text.lstrip("'")
    if not bare or bare == text:
        return False
    form = read_text(bare).form
    if bare.lower().startswith("sep="):
        return True
    return is_formula(bare) or form.kind != "text" or form.style in ("letter", "measure") or bool(total_label(bare))


def unescaped(text: str) -> str:
    """The text that a cell of a CSV stands for."""
    return "NA" if text == QUOTED_NA else text[1:] if is_escaped(text) else text
