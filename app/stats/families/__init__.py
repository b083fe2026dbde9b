"""The distributions that a response may have. A new one is a subclass of `Family`, listed here."""

from app.stats.families.base import Family
from app.stats.families.binomial import Binomial
from app.stats.families.gaussian import Gaussian

FAMILIES: dict[str, Family] = {family.name: family for family in (Gaussian(), Binomial())}
