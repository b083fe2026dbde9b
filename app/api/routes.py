"""Every route of the API."""

from app.api import datasets, models, operations, predictions, reports

ROUTERS = [routes.router for routes in (datasets, models, predictions, reports, operations)]
SHORT_WAYS = predictions.SHORT_WAYS
