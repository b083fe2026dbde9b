"""The dashboard's routes."""

from fastapi import APIRouter

from app.dashboard.pages import (
    automation,
    datasets,
    fit_report,
    fits,
    ledger,
    lifecycle,
    login,
    predictions,
    reports,
    versions,
    what_if,
)

_MODULES = (reports, datasets, fit_report, fits, ledger, lifecycle, predictions, versions, what_if, automation, login)
router = APIRouter(routes=[route for each in _MODULES for route in each.router.routes])
