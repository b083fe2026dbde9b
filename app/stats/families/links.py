"""Link functions: η = g(μ) takes the response's mean to the scale of the linear predictor."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from app.columns import Floats


class Link(NamedTuple):
    """`name` is how an equation writes g, and `slope` gives dμ/dη from μ."""

    name: str
    apply: Callable[[Any], Any]
    inverse: Callable[[Floats], Floats]
    slope: Callable[[Floats], Any]


IDENTITY = Link("", lambda mean: mean, lambda eta: eta, lambda _: 1.0)
LOGIT = Link("logit", lambda p: np.log(p) - np.log1p(-p), lambda eta: 1 / (1 + np.exp(-eta)), lambda p: p * (1 - p))
LOG = Link("log", np.log, np.exp, lambda mean: mean)
