"""The peer libraries at work. `python libraries.py TASK` reads the task's arguments as JSON and prints its result.

Each task times only the work itself: imports and loading its input come before the clock starts.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

# Coefficients agree when they differ by less than this share of the largest.
SAME_DIGITS = 1e-7


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def read_csv(path: str) -> dict[str, Any]:
    seconds, frame = timed(lambda: pd.read_csv(path))
    return {"seconds": seconds, "rows": len(frame)}


def statsmodels_fit(path: str, inputs: list[str], with_reading: bool) -> dict[str, Any]:
    """Least squares with its coefficient table and summary figures. pandas reads the CSV with its fastest engine."""
    import statsmodels.api as sm

    def fit(frame: pd.DataFrame, method: str) -> dict[str, Any]:
        design = np.column_stack([np.ones(len(frame)), frame[inputs].to_numpy()])
        result = sm.OLS(frame["y"].to_numpy(), design, hasconst=True).fit(method=method)
        return {
            "estimates": result.params.tolist(),
            "std_errors": result.bse.tolist(),
            "bounds": result.conf_int().tolist(),
            "p_values": result.pvalues.tolist(),
            "summary": [result.rsquared, result.fvalue, result.aic, result.bic],
        }

    reading, frame = timed(lambda: pd.read_csv(path, engine="pyarrow"))
    fitting, result = min((timed(partial(fit, frame, method)) for method in ("pinv", "qr")), key=lambda run: run[0])
    return {"seconds": fitting + (reading if with_reading else 0), **result}


def fastest_solver(
    path: str, inputs: list[str], response: str, family: str, expected: list[float], runs: int
) -> dict[str, Any]:
    """The fastest of glum's and scikit-learn's solvers, each at the loosest tolerance that gives `expected`."""
    from glum import GeneralizedLinearRegressor as Glum
    from sklearn import set_config
    from sklearn.linear_model import LinearRegression, LogisticRegression

    set_config(assume_finite=True)
    frame = pd.read_parquet(path)
    x, y = frame[inputs].to_numpy(), frame[response].to_numpy(float)
    solvers: dict[str, Callable[[float], Any]]
    if family == "linear":
        solvers = {
            "glum": lambda tol: Glum(family="normal", alpha=0, gradient_tol=tol),
            "scikit-learn": lambda _: LinearRegression(),
        }
    elif family != "logistic":
        theirs = "tweedie (1.5)" if family == "tweedie" else family
        solvers = {"glum": lambda tol: Glum(family=theirs, link="log", alpha=0, gradient_tol=tol)}
    else:
        solvers = {
            "glum": lambda tol: Glum(family="binomial", alpha=0, gradient_tol=tol),
            "scikit-learn, Newton": lambda tol: LogisticRegression(C=np.inf, solver="newton-cholesky", tol=tol),
            "scikit-learn, L-BFGS": lambda tol: LogisticRegression(C=np.inf, solver="lbfgs", tol=tol),
        }

    def agrees(model: Any) -> bool:
        estimates = np.r_[model.intercept_, model.coef_.ravel()]
        return bool(np.abs(estimates - expected).max() < SAME_DIGITS * np.abs(expected).max())

    times = {}
    for name, make in solvers.items():
        tolerance = next((tol for tol in np.logspace(-4, -12, 9).tolist() if agrees(make(tol).fit(x, y))), None)
        if tolerance is not None:
            times[name] = [timed(partial(make(tolerance).fit, x, y))[0] for _ in range(runs)]
    if not times:
        raise SystemExit("No peer solver gives the same coefficients.")
    fastest = min(times, key=lambda name: np.median(times[name]))
    return {"name": fastest, "seconds": times[fastest]}


def lasso(path: str, inputs: list[str], strength: float, runs: int) -> dict[str, Any]:
    """The time of `LassoCV` on columns that are scaled already, and the coefficients of `Lasso` at our strength."""
    from sklearn import set_config
    from sklearn.linear_model import Lasso, LassoCV

    set_config(assume_finite=True)
    frame = pd.read_parquet(path)
    x, y = frame[inputs].to_numpy(), frame["y"].to_numpy()
    spread = x.std(axis=0)
    scaled = x / spread
    exact = Lasso(strength, precompute=True, tol=1e-14, max_iter=100_000).fit(scaled, y)
    seconds = [timed(lambda: LassoCV(n_jobs=-1).fit(scaled, y))[0] for _ in range(runs)]
    return {"seconds": seconds, "estimates": [exact.intercept_, *(exact.coef_ / spread).tolist()]}


def daily_mspe(predictions: str, actuals: str, runs: int) -> dict[str, Any]:
    served, reported = pd.read_parquet(predictions), pd.read_parquet(actuals)

    def work() -> list[float]:
        joined = served.merge(reported, on="id")
        squared = (joined["actual"] - joined["prediction"]) ** 2
        return list(squared.groupby(joined["at"].dt.floor("D")).mean())

    results = [timed(work) for _ in range(runs)]
    return {"seconds": [seconds for seconds, _ in results], "mspe": results[0][1]}


def adwin(path: str) -> list[list[int]]:
    """Where River's ADWIN, with its default settings, sees a change in each stream's squared errors."""
    from river.drift import ADWIN

    def changes(errors: Any) -> list[int]:
        detector, found = ADWIN(), []
        for index, value in enumerate((errors**2).tolist()):
            detector.update(value)
            if detector.drift_detected:
                found.append(index)
        return found

    return [changes(errors) for errors in np.load(path)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # Loose tolerances are tried on purpose.
    print(json.dumps(globals()[sys.argv[1]](**json.load(sys.stdin))))
