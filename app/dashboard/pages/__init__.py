"""The dashboard's routes."""

from fastapi import APIRouter

from app.dashboard.pages import datasets, login, predictions, reports, versions

router = APIRouter(
    routes=[route for each in (reports, datasets, predictions, versions, login) for route in each.router.routes]
)
