"""The distributions that a response may have. A new one is a subclass of `Family`, listed here."""

from app.stats.families.base import Family
from app.stats.families.binomial import Binomial
from app.stats.families.gaussian import Gaussian
from app.stats.families.power import Gamma, Poisson, Tweedie

FAMILIES: dict[str, Family] = {
    family.name: family for family in (Gaussian(), Binomial(), Poisson(), Gamma(), Tweedie())
}


def family_of(name: str, power: float | None = None) -> Family:
    """Only Tweedie's takes a `power`."""
    return Tweedie(power) if name == Tweedie.name and power is not None else FAMILIES[name]


def power_of(family: Family) -> float | None:
    return family.power if isinstance(family, Tweedie) else None
