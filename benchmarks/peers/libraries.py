"""The peer libraries at work. `python libraries.py TASK` reads the task's arguments as JSON and prints its result.

Each task times only the work itself: imports and loading its input come before the clock starts. It gives the best
of several runs, since page faults can make one run three times as long as the next.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

# Coefficients agree when they differ by less than this share of the largest.
SAME_DIGITS = 1e-7
BEST_OF = 3


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def best(work: Callable[[], Any], runs: int = BEST_OF) -> tuple[float, Any]:
    seconds, result = timed(work)
    return min([seconds, *(timed(work)[0] for _ in range(runs - 1))]), result


def fastest(works: dict[str, Callable[[], Any]]) -> tuple[str, float, Any]:
    """The name, the best time and the result of the fastest. One that starts far behind gets no second run."""
    first = {name: timed(work) for name, work in works.items()}
    ahead = min(seconds for seconds, _ in first.values())
    times = {
        name: min(seconds, best(works[name], BEST_OF - 1)[0])
        for name, (seconds, _) in first.items()
        if seconds < 3 * ahead
    }
    name = min(times, key=times.__getitem__)
    return name, times[name], first[name][1]


def read_csv(path: str, date_format: str | None) -> dict[str, Any]:
    """By the faster engine. With a `date_format`, the column `at` must come out as times, told that format or not."""
    parsed = {"parse_dates": ["at"]}
    options = {"": parsed, ", told the format": parsed | {"date_format": date_format}} if date_format else {"": {}}
    readers = {
        f"{engine} engine{how}": partial(pd.read_csv, path, engine=engine, **given)
        for engine in ("pyarrow", "c")
        for how, given in options.items()
    }
    name, seconds, frame = fastest(readers)
    times = [frame["at"].min().timestamp(), frame["at"].max().timestamp()] if date_format else []
    return {"name": name, "seconds": seconds, "rows": len(frame), "times": times}


def statsmodels_fit(path: str, inputs: list[str]) -> dict[str, Any]:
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

    reading, frame = best(lambda: pd.read_csv(path, engine="pyarrow"))
    _, fitting, result = fastest({method: partial(fit, frame, method) for method in ("pinv", "qr")})
    return {"reading": reading, "fitting": fitting, **result}


def fastest_solver(path: str, inputs: list[str], response: str, family: str, expected: list[float]) -> dict[str, Any]:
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

    works = {}
    for name, make in solvers.items():
        tolerance = next((tol for tol in np.logspace(-4, -12, 9).tolist() if agrees(make(tol).fit(x, y))), None)
        if tolerance is not None:
            works[name] = partial(make(tolerance).fit, x, y)
    if not works:
        raise SystemExit("No peer solver gives the same coefficients.")
    name, seconds, _ = fastest(works)
    return {"name": name, "seconds": seconds}


def cross_validate(path: str, candidates: list[list[str]], response: str, folds: int) -> dict[str, Any]:
    """Each candidate's out-of-fold Brier score, at the default tolerance.

    The solver and the number of threads are those that are fastest on a quarter of the rows.
    """
    from joblib import parallel_config
    from sklearn import set_config
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import KFold, cross_val_predict
    from threadpoolctl import threadpool_limits

    set_config(assume_finite=True)
    frame = pd.read_parquet(path)
    tables, y = [frame[inputs].to_numpy() for inputs in candidates], frame[response].to_numpy()

    def scores(solver: str, threads: int, rows: int) -> list[float]:
        model, split = LogisticRegression(C=np.inf, solver=solver), KFold(folds, shuffle=True, random_state=0)
        predict = partial(cross_val_predict, model, y=y[:rows], cv=split, n_jobs=threads, method="predict_proba")
        with parallel_config("threading"), threadpool_limits(None if threads == 1 else 1):
            return [float(np.mean((predict(x[:rows])[:, 1] - y[:rows]) ** 2)) for x in tables]

    ways = product(("lbfgs", "newton-cholesky"), (1, -1))
    solver, threads = min(ways, key=lambda way: timed(partial(scores, *way, len(y) // 4))[0])
    seconds, brier = best(partial(scores, solver, threads, len(y)))
    name = f"scikit-learn, {solver}{', folds in threads' * (threads != 1)}"
    return {"name": name, "seconds": seconds, "brier": brier}


def lasso(path: str, inputs: list[str], strength: float) -> dict[str, Any]:
    """The time of `LassoCV` on columns that are scaled already, and the coefficients of `Lasso` at our strength."""
    from sklearn import set_config
    from sklearn.linear_model import Lasso, LassoCV

    set_config(assume_finite=True)
    frame = pd.read_parquet(path)
    x, y = frame[inputs].to_numpy(), frame["y"].to_numpy()
    spread = x.std(axis=0)
    scaled = x / spread
    exact = Lasso(strength, precompute=True, tol=1e-14, max_iter=100_000).fit(scaled, y)
    seconds, _ = best(lambda: LassoCV(n_jobs=-1).fit(scaled, y))
    return {"seconds": seconds, "estimates": [exact.intercept_, *(exact.coef_ / spread).tolist()]}


def daily_mspe(predictions: str, actuals: str, runs: int) -> dict[str, Any]:
    served, reported = pd.read_parquet(predictions), pd.read_parquet(actuals)

    def work() -> list[float]:
        joined = served.merge(reported, on="id")
        squared = (joined["actual"] - joined["prediction"]) ** 2
        return list(squared.groupby(joined["at"].dt.floor("D")).mean())

    results = [timed(work) for _ in range(runs)]
    return {"seconds": [seconds for seconds, _ in results], "mspe": results[0][1]}


def replay(path: str, training: str, inputs: list[str]) -> dict[str, Any]:
    """Two least-squares fits on the rows that neither was trained on: errors, coverage of intervals and a paired test.

    A row is compared with the training rows in full only where its outcome is among theirs.
    """
    from scipy import stats

    trained = pd.read_parquet(training)
    shared, regions = [name for name in trained if name != "won"], sorted(set(trained["region"]))[1:]

    def design(frame: pd.DataFrame) -> Any:
        """Transposed, with the first version's columns first."""
        region = frame["region"].astype("category")
        return np.array([np.ones(len(frame)), *(frame[name] for name in inputs), *(region == each for each in regions)])

    fits = []
    for x in design(trained)[: len(inputs) + 1], design(trained):
        coefficients, (rss,), *_ = np.linalg.lstsq(x.T, trained["y"])
        free = len(trained) - len(x)
        fits.append(
            (coefficients, np.linalg.inv(np.linalg.cholesky(x @ x.T)), stats.t.ppf(0.975, free) ** 2 * rss / free)
        )

    def work() -> list[list[float]]:
        texts = ["region", "channel", "store"]
        frame = pd.read_parquet(path, columns=["actual", *(set(shared) - {"y"})], read_dictionary=texts)
        frame = frame.rename(columns={"actual": "y"})
        seen = frame[frame["y"].isin(trained["y"])].reset_index().merge(trained, on=shared)["index"]
        frame = frame.drop(seen) if len(seen) else frame
        x, y, squares, results = design(frame), frame["y"].to_numpy(), [], []
        for coefficients, whitening, scale in fits:
            own = x[: len(coefficients)]
            error, whitened = y - coefficients @ own, whitening @ own
            squares.append(error * error)
            covered = squares[-1] <= scale * (1 + np.einsum("ij,ij->j", whitened, whitened))
            mspe = squares[-1].mean()
            results.append([mspe, np.abs(error).mean(), error.mean(), 1 - mspe / y.var(), covered.mean()])
        stats.ttest_rel(*squares)
        return results

    seconds, results = best(work)
    return {"seconds": seconds, "metrics": results}


def export(path: str, target: str) -> dict[str, Any]:
    """From one Parquet file to another with the residuals, with a dictionary only for the texts that repeat."""
    texts = ["region", "channel", "store"]

    def work() -> None:
        frame = pd.read_parquet(path, read_dictionary=texts)
        frame["residual"] = frame["actual"] - frame["prediction"]
        frame.to_parquet(target, use_dictionary=texts)

    return {"seconds": best(work)[0]}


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
