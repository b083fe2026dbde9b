"""Each column's type and conventions, inferred from the forms of all its cells and from the rest of the file."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

from app.columns import ColumnType, Field
from app.errors import Invalid, quoted
from app.schemas.reading import Reading, ReadOptions, date_order
from app.tabular.summary import common_zone
from app.tabular.types.batches import row_error
from app.tabular.types.cells import MISSING_WORDS, QUOTED_NA, SECONDS, Form, read_text
from app.tabular.types.chunks import FormatCount

_CONVENTIONS = {"number": (".", ","), "datetime": ("dmy", "mdy")}
_SCALING_UNITS = ("%", SECONDS)  # Unlike a currency, they are on every value of a column or on none.
_USE_TYPES = "`types` can say otherwise."
_WHOLE = {"digits", "padded", "long"}


@dataclass
class FormatCounts:
    """The count of each form in a column, and the row and text of its first cell."""

    counts: Counter[Form] = field(default_factory=Counter)
    first: dict[Form, tuple[int, str]] = field(default_factory=dict)

    def add(self, format_counts: Iterable[FormatCount], first_row: int = 0) -> "FormatCounts":
        for form, cells, row, text in format_counts:
            if form.kind != "blank":
                self.counts[form] += cells
                self.first.setdefault(form, (first_row + row, text))
        return self

    def styles(self, kind: str) -> Counter[str]:
        styles: Counter[str] = Counter()
        for form, cells in self.counts.items():
            if form.kind == kind:
                styles[form.style] += cells
        return styles


@dataclass(frozen=True)
class Plan:
    """How to convert a column. Two plans are equal if they convert alike.

    `style` is the decimal mark or the order of dates (`?` takes neither), and `kept` the missing words that are values.
    `ambiguity` is the error to raise while the style is only a guess. `stray` is set on text
    that is mostly numbers or dates, and `zone` on times, as in `Field`.
    """

    type: ColumnType
    style: str = ""
    unit: str = ""
    kept: frozenset[str] = frozenset()
    ambiguity: Invalid | None = field(default=None, compare=False)
    stray: tuple[int, str] | None = field(default=None, compare=False)
    notice: tuple[str, str] | None = field(default=None, compare=False)
    zone: str = field(default="", compare=False)

    def accepts(self, form: Form) -> bool:
        """Whether cells of this form are values of a column that is not text."""
        if self.type == "boolean":
            return form.kind == "boolean" or form.style in ("letter", "answer")
        if form.style == "clock":
            return self.unit == SECONDS
        if form.kind != self.type or (form.style in _CONVENTIONS[self.type] and form.style != self.style):
            return False
        if self.style == "?" and form.style.endswith("?"):
            return False
        return form.unit == self.unit or (not form.unit and self.unit not in _SCALING_UNITS)


@dataclass
class TypeInferrer:
    """Makes the plans. If `lenient`, it makes text of a column that nobody asked for, rather than refuse it."""

    options: ReadOptions
    reading: Reading
    lenient: bool = False
    quoted: bool = False
    declared: Collection[str] = ()  # The columns whose type is only known from the file.

    def plans(self, columns: Mapping[str, FormatCounts], known: Mapping[str, Field]) -> dict[str, Plan]:
        types = {name: known[name].type if name in known else self._majority(seen) for name, seen in columns.items()}
        proven: set[str] = set()
        words: set[str] = set()
        for name, type in types.items():
            if type != "text":
                proven.update(_proven(columns[name], type)[:1])
                words.update(columns[name].styles("word"))
        plans = {}
        for name, seen in columns.items():
            type = types[name]
            plan = Plan(type) if type not in _CONVENTIONS else self._conventions(name, type, seen, proven)
            if name not in known and type in _CONVENTIONS:
                plan = self._unless_stray(plan, seen)
            if type == "text" and name in self.declared:
                plan = replace(plan, notice=self._looks_typed(seen))
            elif plan.type == "datetime":
                plan = replace(plan, notice=_century_notice(seen), zone=common_zone(form.zone for form in seen.counts))
            plans[name] = self._missing_words(plan, seen, known.get(name), words) if plan.type == "text" else plan
        return plans

    @property
    def _typed_format(self) -> bool:
        """Whether the format has a null of its own, so that a string is never needed to say missing."""
        return self.reading["format"] not in ("csv", "xlsx")

    @property
    def infers_missing_words(self) -> bool:
        """Whether it has to be inferred if NA in a text column is missing."""
        return not self._typed_format and self.options.missing_values is None

    def _majority(self, seen: FormatCounts) -> ColumnType:
        """The type that most of a column's values have."""
        values = [form for form in seen.counts if form.kind != "word"]
        if not values:
            return "text" if seen.counts and self._typed_format else "number"
        if all(form.kind == "boolean" for form in values) or {form.unit for form in values} == {"T", "F"}:
            return "boolean"
        has_durations = Form("number", "", SECONDS) in seen.counts
        kinds: Counter[str] = Counter()
        for form in values:
            is_number = form.kind == "infinite" or form.style == "measure" or (form.style == "clock" and has_durations)
            if form.style != "mark" and form.note != "season":  # These fit more than one type, and so tell nothing.
                kinds["number" if is_number else form.kind] += seen.counts[form]
        if 2 * kinds["number"] > kinds.total():
            return "number"
        return "datetime" if 2 * kinds["datetime"] > kinds.total() else "text"

    def _looks_typed(self, seen: FormatCounts) -> tuple[str, str] | None:
        """The warning for a column that the file declares to be text, where a CSV's would be numbers or dates."""
        type = self._majority(seen)
        if type not in _CONVENTIONS or not seen.counts or has_words(seen):
            return None
        looks = "numbers" if type == "number" else "dates"
        detail = f"looks like {looks}, but the file says that it is text. `types` can make it a {type}."
        return "declared_text", detail

    def _conventions(self, name: str, type: ColumnType, seen: FormatCounts, proven: set[str]) -> Plan:
        """The style and unit of numbers or dates."""
        units: Counter[str] = Counter()
        for form, cells in seen.counts.items():
            if form.kind == type or (form.style == "clock" and type == "number"):
                units[form.unit] += cells
        currencies = [unit for unit, _ in units.most_common() if unit and unit not in _SCALING_UNITS]
        unit = next(chain((unit for unit in _SCALING_UNITS if 2 * units[unit] > units.total()), currencies), "")

        order = self.options.date_format and date_order(self.options.date_format)
        if given := self.options.decimal if type == "number" else order if order != "ymd" else None:
            return Plan(type, given, unit)
        own, styles = _proven(seen, type), seen.styles(type)
        in_file = [style for style in _CONVENTIONS[type] if style in proven]
        ambiguous = [form for form in seen.counts if form.kind == type and form.style.endswith("?")]
        style = (own or (in_file if ambiguous else []) or _CONVENTIONS[type])[0]
        if type == "datetime":
            if not own and "dmy?" in styles:
                return Plan(type, "dmy")
            if own or len(in_file) == 1:
                ambiguous = [form for form in seen.counts if form.style in own[1:]]
        elif (
            len(in_file) == 1
            or (own and all(form.style[0] == own[0] for form in ambiguous))
            or (not in_file and ",?" not in styles and not self._groups_by_points(styles, unit))
        ):
            ambiguous = []
        error = _ambiguity(name, type, *seen.first[ambiguous[0]]) if ambiguous else None
        return Plan(type, style, unit, ambiguity=error)

    def _groups_by_points(self, styles: Counter[str], unit: str) -> bool:
        """Whether 1.234 may be a thousand and more. Programs and most of the world mean a decimal point by it."""
        separator = self.reading["separator"]
        return separator == ";" or unit == "€" or (separator == "\t" and "digits" in styles)

    def _unless_stray(self, plan: Plan, seen: FormatCounts) -> Plan:
        styles = set(seen.styles("number"))
        if plan.type == "number" and ((styles <= _WHOLE and styles - {"digits"}) or _has_long_decimals(seen)):
            return Plan("text", notice=_digits_notice(seen))
        refused = ("infinite", "nested")
        strays = [
            seen.first[form]
            for form in seen.counts
            if form.kind != "word" and not plan.accepts(form) and (self.lenient or form.kind not in refused)
        ]
        if self.lenient and (strays or plan.ambiguity):
            return Plan("text")
        if not strays and plan.unit == SECONDS:
            return replace(plan, notice=("durations", "holds durations, which were read as seconds."))
        if not strays or any(form.kind in refused for form in seen.counts):
            return plan
        if plan.ambiguity and plan.type == "datetime" and len(_proven(seen, "datetime")) > 1:
            return plan
        row, text = min(strays)
        mostly = "numbers" if plan.type == "number" else "dates"
        detail = (
            f"is mostly {mostly}, but row {row} holds {quoted(text)}, so it is text. Fix the cell, "
            "list it in `missing_values`, or fit the column as categories with C()."
        )
        return Plan("text", stray=(row, text), notice=("stray_text", detail))

    def _missing_words(self, plan: Plan, seen: FormatCounts, known: Field | None, in_typed_columns: set[str]) -> Plan:
        """Which words for missing are values of a text column."""
        if not self.infers_missing_words:
            return replace(plan, kept=MISSING_WORDS)
        levels = known.levels if known else ()
        kept = {*MISSING_WORDS.intersection(levels), *([QUOTED_NA] if "NA" in levels else [])}
        words = seen.styles("word")
        if "NA" in levels:
            return replace(plan, kept=frozenset(kept - {"NA"} if self.quoted and QUOTED_NA in words else kept))
        if words.keys() & {"NA", QUOTED_NA} and among_codes(seen.counts + forms_of(levels)):
            kept |= {"NA", QUOTED_NA} - in_typed_columns - ({"NA"} if self.quoted else set())
            if words.keys() & {"NA", QUOTED_NA} & in_typed_columns and not self.quoted:
                detail = "has NA among its codes. It counts as missing, as in the numbers; `missing_values=` keeps it."
                plan = replace(plan, notice=("na_is_missing", detail))
        return replace(plan, kept=frozenset(kept))


def has_words(seen: FormatCounts) -> bool:
    return any(form.kind == "text" and form.style != "mark" for form in seen.counts)


def _has_long_decimals(seen: FormatCounts) -> bool:
    """Whether all numbers are whole, and one that is written as `123.00` has more digits than a float holds."""
    numbers = [form for form in seen.counts if form.kind == "number"]
    return any(form.note == "long" for form in numbers) and all(form.note or form.style in _WHOLE for form in numbers)


def _digits_notice(seen: FormatCounts) -> tuple[str, str] | None:
    """Why a column of digits is text. Five digits or more with a leading zero are plainly a code."""
    padded = seen.first.get(Form("number", "padded"))
    if padded is None:
        return "long_numbers", "has whole numbers with more digits than a float holds, so it is text. " + _USE_TYPES
    detail = f"has numbers with a leading zero, so it is text, and a fit takes them as categories. {_USE_TYPES}"
    return ("leading_zeros", detail) if len(padded[1]) < 5 else None


def _century_notice(seen: FormatCounts) -> tuple[str, str] | None:
    if not (examples := [first for form, first in seen.first.items() if form.note == "century"]):
        return None
    detail = f"has years of two digits, as in {quoted(min(examples)[1])}. They were read as 1950 to 2049."
    return "two_digit_years", f"{detail} Write four digits for any other year."


def forms_of(texts: Iterable[str]) -> Counter[Form]:
    return Counter(read_text(text).form for text in texts)


def among_codes(counts: Counter[Form]) -> bool:
    """Whether a column's values are short codes, mostly in upper case, so that NA may be one of them."""
    values = {form: cells for form, cells in counts.items() if form.kind != "word"}
    short = all(form.kind == "text" and form.style in ("code", "short", "mark") for form in values)
    return short and 2 * values.get(Form("text", "code"), 0) > sum(values.values())


def _proven(seen: FormatCounts, type: str) -> list[str]:
    """The decimal marks or date orders that a column's own cells prove, the commonest first."""
    return [style for style, _ in seen.styles(type).most_common() if style in _CONVENTIONS.get(type, ())]


def _ambiguity(name: str, type: str, row: int, text: str) -> Invalid:
    if type == "number":
        code, cause = "ambiguous_decimal", "may have a decimal mark or a thousands separator"
        advice = "Set `decimal` to . or , to say which is the decimal mark."
    else:
        code, cause = "ambiguous_date", "leaves it open whether the column's dates have the day or the month first"
        advice = "Set `date_format` to dmy or mdy."
    return row_error(code, row, name, f"{quoted(text)} {cause}. {advice}")
