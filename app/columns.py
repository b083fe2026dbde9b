"""The typed column that the readers make, the storage keeps and the statistics use."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import accumulate, chain
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

ColumnType = Literal["number", "text", "boolean", "datetime"]

# In place of a zone: some of a column's times came with an offset from UTC other than zero.
OFFSETS = "offsets"

# Beyond this many values, a Python object for each takes memory that counts.
_MANY = 10_000

# A whole number as pandas (101.0), R (1e+05) and NumPy (1.01000e+02) write it once it has been a float.
_AS_FLOAT = re.compile(r"-?(?:0|[1-9]\d*)\.0+|-?[1-9](?:\.\d+)?e\+(?:0\d|1[0-5])", re.ASCII)


class AsciiTexts(Sequence[str]):
    """Texts of one length, such as issued ids, with no Python object for each until they are read one by one.

    `characters` has a row of ASCII codes for each text. None is a space or a control character.
    """

    __slots__ = ("characters",)

    def __init__(self, characters: NDArray[np.uint8]) -> None:
        self.characters = characters

    def __len__(self) -> int:
        return len(self.characters)

    def __getitem__(self, rows: Any) -> Any:
        picked = self.characters[rows]
        return AsciiTexts(picked) if picked.ndim == 2 else picked.tobytes().decode()

    def __iter__(self) -> Iterator[str]:
        spaced = np.full((len(self), self.characters.shape[1] + 1), ord(" "), np.uint8)
        spaced[:, :-1] = self.characters
        return iter(str(spaced.data, "ascii").split(" ")[:-1])


@dataclass(slots=True)
class Column:
    """One column's values.

    A number, a boolean (0 or 1) and a datetime (microseconds since 1970, UTC) are float64, with NaN for missing.
    Text is int32 codes into `levels`, with -1 for missing. Levels are distinct, in any order, and may go unused.
    """

    type: ColumnType
    values: NDArray[Any]
    levels: Sequence[str] = ()

    @classmethod
    def of_text(cls, texts: Iterable[str | None]) -> Self:
        codes: dict[str | None, int] = {None: -1}
        values = np.array([codes.setdefault(text, len(codes) - 1) for text in texts], dtype=np.int32)
        return cls("text", values, [level for level in codes if level is not None])

    @classmethod
    def of_missing(cls, type: ColumnType, count: int) -> Self:
        return cls(type, np.full(count, -1, np.int32) if type == "text" else np.full(count, np.nan))

    @classmethod
    def of_ids(cls, ids: Sequence[Any]) -> Self:
        """As `of_text`, for texts that seldom repeat. `AsciiTexts` must not repeat."""
        if not isinstance(ids, AsciiTexts) and (None in ids or not all_distinct(ids)):
            return cls.of_text(ids)
        return cls("text", np.arange(len(ids), dtype=np.int32), ids)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Columns of one type, end to end."""
        if len(parts) == 1:
            return parts[0]
        if parts[0].type != "text":
            return cls(parts[0].type, np.concatenate([part.values for part in parts]))
        if all_distinct(levels := [level for part in parts for level in part.levels]):
            starts = accumulate((len(part.levels) for part in parts), initial=0)
            moved = [np.where(part.values < 0, -1, part.values + next(starts)) for part in parts]
            return cls("text", np.concatenate(moved, dtype=np.int32), levels)
        codes: dict[str, int] = {}
        recoded = [
            np.array([*(codes.setdefault(level, len(codes)) for level in part.levels), -1], np.int32)[part.values]
            for part in parts
        ]
        return cls("text", np.concatenate(recoded), list(codes))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Ints | Mask) -> "Column":
        return Column(self.type, self.values[rows], self.levels)

    def missing(self) -> Mask:
        absent: Mask = self.values < 0 if self.type == "text" else np.isnan(self.values)
        return absent

    def text_lengths(self) -> Ints:
        """The characters of each cell of a text column, so that a level counts at each use."""
        if isinstance(self.levels, AsciiTexts):
            return np.where(self.values < 0, 0, self.levels.characters.shape[1])
        lengths: Ints = np.fromiter(chain(map(len, self.levels), [0]), np.int64)[self.values]
        return lengths

    def cells(self) -> list[Any]:
        """The values as JSON gives them: whole numbers as integers, times in RFC 3339, None for missing."""
        if self.type == "text":
            levels = [*self.levels, None]
            if len(self.values) > _MANY:
                return list(np.array(levels, object)[self.values])
            return [levels[code] for code in self.values.tolist()]
        missing = self.missing()
        present = np.where(missing, 0, self.values)
        if self.type == "boolean":
            cells = (present != 0).astype(object)
        elif self.type == "datetime":
            cells = np.array(time_texts(present.astype(np.int64)), dtype=object)
        else:
            cells = present.astype(object)
            whole = (present == np.trunc(present)) & (np.abs(present) <= 2**53)
            cells[whole] = present[whole].astype(np.int64)
        cells[missing] = None
        return list(cells.tolist())


@dataclass(slots=True)
class SparseCells:
    """The JSON values of a key that few of `count` rows have. `rows` ascend."""

    count: int
    rows: list[int]
    values: list[Any]

    def __getitem__(self, part: slice) -> "SparseCells":
        start, stop, _ = part.indices(self.count)
        held = slice(bisect_left(self.rows, start), bisect_left(self.rows, stop))
        return SparseCells(stop - start, [row - start for row in self.rows[held]], self.values[held])

    def dense(self) -> list[Any]:
        cells = [None] * self.count
        for row, value in zip(self.rows, self.values, strict=True):
            cells[row] = value
        return cells


Frame = dict[str, Column]

# Rows as they were sent, by column: float64 where all are numbers (NaN for missing), else JSON values.
Cells = dict[str, Floats | list[Any] | SparseCells]


@dataclass(frozen=True, slots=True)
class Field:
    """What a dataset or a model knows of a column.

    `stray` is set on a text column that is mostly numbers: the row and the text of its first cell that is not one.
    `zone` is the IANA zone that a file declared for a column of times, or `OFFSETS` where they had only offsets.
    """

    name: str
    type: ColumnType
    levels: tuple[str, ...] = ()
    stray: tuple[int, str] | None = None
    zone: str = ""


def all_distinct(texts: Sequence[str]) -> bool:
    """Of many texts, the sorted hashes take an eighth of the memory of a set."""
    if len(texts) > _MANY:
        hashes = np.fromiter(map(hash, texts), np.int64, len(texts))
        hashes.sort()
        if (hashes[1:] != hashes[:-1]).all():
            return True
    return len(set(texts)) == len(texts)


def take(frame: Frame, rows: slice | Ints | Mask) -> Frame:
    return {name: column[rows] for name, column in frame.items()}


def time_texts(microseconds: Ints) -> list[str]:
    """RFC 3339 in UTC, with a fraction only where there is one."""
    whole = not (microseconds % 1_000_000).any()
    times = microseconds.astype("datetime64[us]")
    texts: list[str] = np.datetime_as_string(times, "s" if whole else "us", "UTC").tolist()
    return texts if whole else [text.replace(".000000", "") for text in texts]


def time_text(microseconds: int) -> str:
    return time_texts(np.array([microseconds]))[0]


def number_text(value: float) -> str:
    """A number as an id or a category: 17 and 17.0 are both `17`."""
    return str(int(value)) if value == int(value) and abs(value) < 1e16 else repr(value)


def normal_text(text: str) -> str:
    """Names and values are compared without the spaces around them, in one Unicode form."""
    return unicodedata.normalize("NFC", text.strip())


def canonical_id(text: str) -> str:
    """`101.0` is the id `101`. Any other text is its own id."""
    if not _AS_FLOAT.fullmatch(text):
        return text
    number = Decimal(text)
    return str(int(number)) if number == int(number) else text


def folded(text: str) -> str:
    """A level without its letter case, or the way that a whole number is written (08, 8.0)."""
    text = canonical_id(text.casefold())
    return text.lstrip("0") or "0" if text.isdigit() else text


def match_names(wanted: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    """The column for each wanted name that has one: the same, else the only one that differs just in case.

    The `# ` that makes a comment of a header does not count either. No column stands for two names.
    """
    wanted, names = list(wanted), set(names)
    found = {name: name for name in wanted if name in names}
    alike: dict[str, tuple[list[str], list[str]]] = {}
    if len(found) < len(wanted):
        for side, group in enumerate((wanted, names)):
            for name in group:
                if name not in found:
                    alike.setdefault(normal_text(name.removeprefix("# ")).casefold(), ([], []))[side].append(name)
    return found | {asked[0]: given[0] for asked, given in alike.values() if len(asked) == len(given) == 1}


def match_name(name: str, names: Collection[str]) -> str | None:
    """`match_names` for one name, as a user typed it."""
    name = normal_text(name)
    return name if name in names else match_names([name], names).get(name)


def match_level(level: str, levels: Sequence[str]) -> str | None:
    """The one of a category's `levels` that is meant: the same, else the only one that is the same when `folded`."""
    wanted = normal_text(level)
    if wanted in levels:
        return wanted
    wanted = folded(wanted)
    alike = [candidate for candidate in levels if folded(candidate) == wanted]
    return alike[0] if len(alike) == 1 else None


def match_levels(column: Column, levels: Sequence[str]) -> Column:
    """A category that was sent in another spelling was predicted as the known one, and is no new level."""
    known = set(levels)
    meant = [level if level in known else match_level(level, levels) or level for level in column.levels]
    return Column.of_text([*meant, None])[column.values]


def sorting_order(texts: Sequence[str]) -> Iterable[int]:
    """The places of the texts, in their order. Of many, NumPy's strings take less memory than Python's integers."""
    if len(texts) <= _MANY:
        return sorted(range(len(texts)), key=texts.__getitem__)
    return np.array(texts, np.dtypes.StringDType()).argsort(kind="stable").data


def sorted_parts(texts: Sequence[str], size: int) -> list[Ints]:
    """The places of the texts, in their order, in parts of `size`. A part runs on for as long as its last text does."""
    order, ends = np.fromiter(sorting_order(texts), np.int64, len(texts)), [0]
    while (last := ends[-1] + size - 1) < len(texts):
        ends.append(bisect_right(order.data, texts[order[last]], last, key=texts.__getitem__))
    return [part for part in np.split(order, ends[1:]) if len(part)]
