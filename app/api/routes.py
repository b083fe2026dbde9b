"""Every route of the API."""

from app.api.routers import datasets, models, operations, predictions, reports
from app.api.v2 import inference

ROUTERS = [routes.router for routes in (datasets, models, predictions, reports, inference, operations)]
FAST_ROUTES = predictions.FAST_ROUTES + inference.FAST_ROUTES
