"""The calls for models and their versions."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Unpack

from aftercast import frames
from aftercast.display import ProgressLine
from aftercast.encoding import name_in_path
from aftercast.errors import AftercastError
from aftercast.options.models import (
    DeleteModelOptions,
    FitModelOptions,
    InvertModelOptions,
    ListModelsOptions,
    ListVersionsOptions,
    PromoteVersionOptions,
    ReadResidualsOptions,
    RefitModelOptions,
)
from aftercast.replies.models import Effects, Inverse, Residual
from aftercast.requests import Options, Requests, Target, json_body, keyed, needs_json
from aftercast.results import Version
from aftercast.steps import Pages, Sleep, Steps, call, listing

Progress = bool | Callable[[Version], object] | None

MAX_POLL_SECONDS = 0.25


def model_path(ref: str, rest: str = "") -> str:
    return f"v1/models/{name_in_path(ref)}{rest}"


class ModelCalls(Requests):
    @call
    def fit(
        self,
        name: str,
        *,
        wait: bool = True,
        progress: Progress = None,
        idempotency_key: str | None = None,
        **options: Unpack[FitModelOptions],
    ) -> Steps[Version]:
        """Fits the next version of `name` on a `dataset`: the best model of a `target`, or a `formula` of your own.

        A long fit shows its progress in a terminal or a notebook. `progress` turns that on or off, or is a function
        that gets the version as it stands. An interrupt cancels the fit. With `wait=False` it goes on in the service.
        """
        return self._fit("v1/models", {"name": name, **options}, wait, progress, idempotency_key)

    @call
    def refit(
        self,
        ref: str,
        *,
        wait: bool = True,
        progress: Progress = None,
        idempotency_key: str | None = None,
        **options: Unpack[RefitModelOptions],
    ) -> Steps[Version]:
        """Fits the next version on this one's dataset plus the recorded rows that have an actual. See `fit`."""
        return self._fit(model_path(ref, "/refit"), options, wait, progress, idempotency_key)

    @call
    def wait(self, ref: str, *, progress: Progress = None) -> Steps[Version]:
        """A version once it is fitted. An interrupt leaves the fit running."""
        version = yield from self._fetch(Version, "GET", model_path(ref))
        return _unless_failed((yield from self._follow(version, progress)))

    @listing
    def models(self, **options: Unpack[ListModelsOptions]) -> Pages[Version]:
        """Each model's live version, by name."""
        return self._pages(Version, "v1/models", options)

    @call
    def model(self, ref: str) -> Steps[Version]:
        """A version, as in "houses:3", or by a bare name the live one."""
        return self._fetch(Version, "GET", model_path(ref))

    @listing
    def versions(self, name: str, **options: Unpack[ListVersionsOptions]) -> Pages[Version]:
        """A model's versions, oldest first."""
        return self._pages(Version, model_path(name, "/versions"), options)

    @call
    def promote(self, name: str, version: int, **options: Unpack[PromoteVersionOptions]) -> Steps[Version]:
        """Makes a version the live one, or rolls back to it."""
        return self._fetch(Version, "PUT", model_path(name, "/live"), body=json_body({"version": version, **options}))

    @listing
    def residuals(self, ref: str, **options: Unpack[ReadResidualsOptions]) -> Pages[Residual]:
        """Each training row's fitted value, residual, leverage and Cook's distance."""
        return self._pages(Residual, model_path(ref, "/residuals"), options)

    @call
    def export_residuals(self, ref: str, to: Target) -> Steps[Any]:
        """The residuals as a frame of "pandas", "polars" or "arrow", or written to a .csv or .parquet file."""
        if needs_json(to):
            return frames.from_rows((yield from self._all_items(model_path(ref, "/residuals"), {})))
        return (yield from self._table(to, "GET", model_path(ref, "/residuals")))

    @call
    def effects(self, ref: str) -> Steps[Effects]:
        """Each term's curve, levels or surface, the most important first."""
        return self._fetch(Effects, "GET", model_path(ref, "/effects"))

    @call
    def inverse(self, ref: str, target: float, solve_for: str, **options: Unpack[InvertModelOptions]) -> Steps[Inverse]:
        """Which values of one input give the target, with the other inputs as `given`."""
        body = json_body({"target": target, "solve_for": solve_for, **options})
        return self._fetch(Inverse, "POST", model_path(ref, "/inverse"), body=body, harmless=True)

    @call
    def delete_model(self, ref: str, **options: Unpack[DeleteModelOptions]) -> Steps[None]:
        """Deletes a version, or by a bare name the whole model. `force` deletes recorded predictions with it."""
        return self._delete(model_path(ref), options)

    def _fit(self, path: str, fields: Options, wait: bool, progress: Progress, key: str | None) -> Steps[Version]:
        """In the service's background, so that it can be watched and cancelled, and outlasts a lost connection."""
        headers = keyed(key) | {"Prefer": "respond-async"}
        version = yield from self._fetch(Version, "POST", path, body=json_body(fields), headers=headers)
        try:
            version = (yield from self._follow(version, progress)) if wait else version
        except AftercastError as error:
            error.idempotency_key = headers["Idempotency-Key"]
            raise
        except (Exception, GeneratorExit):
            raise
        except BaseException as interrupt:
            with suppress(AftercastError):
                if (yield from self._fetch(Version, "GET", model_path(version.ref), retries=0)).status == "fitting":
                    yield from self._send("DELETE", model_path(version.ref), retries=0)
                    interrupt.add_note(f"The fit of {version.ref} is cancelled.")
            raise
        # As with a fit that fails at once, nothing is left of it, unless a retry is to find the same failure.
        if version.status == "failed" and not key:
            with suppress(AftercastError):
                yield from self._delete(model_path(version.ref))
        return self._with_warnings(_unless_failed(version))

    def _follow(self, version: Version, progress: Progress) -> Steps[Version]:
        line, started = ProgressLine(), time.monotonic()
        if progress is True or (progress is None and line.is_watched()):
            progress = line
        try:
            while version.status == "fitting":
                if callable(progress):
                    progress(version)
                yield Sleep(min(0.005 + (time.monotonic() - started) / 20, MAX_POLL_SECONDS))
                version = yield from self._fetch(Version, "GET", model_path(version.ref))
        finally:
            line.erase()
        return version


def _unless_failed(version: Version) -> Version:
    if (failure := version.error) is None:
        return version
    error = AftercastError(failure.status, failure.code, failure.detail, failure.errors)
    error.document = dict(failure)
    raise error
