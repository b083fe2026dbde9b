"""Every route of the API."""

from app.api import datasets, inference, models, operations, predictions, reports

ROUTERS = [routes.router for routes in (datasets, models, predictions, reports, inference, operations)]
SHORT_WAYS = predictions.SHORT_WAYS + inference.SHORT_WAYS
