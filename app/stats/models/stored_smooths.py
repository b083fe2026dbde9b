"""How a model's smooths are stored. The rules of `stored_format` hold here too."""

from msgspec import Struct

from app.columns import Floats


class Grid(Struct):
    knots: list[Floats]


class Table(Struct):
    arguments: tuple[int, ...]
    left: Floats
    right: Floats | None


class Kernel(Struct):
    coordinates: list[Table]
    centres: Floats
    weights: Floats
    mean: float


class Term(Struct):
    label: str
    arguments: tuple[int, ...]
    parts: tuple[int, ...]
    edf: float
    variance: float
    errors: Floats | None


class Smooths(Struct):
    grid: Grid
    tables: list[Table]
    kernels: list[Kernel]
    terms: list[Term]
    unit: float
    shares: list[Floats]
    etas: Floats
    variances: Floats
