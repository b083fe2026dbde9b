"""Every page of the dashboard."""

from app.dashboard import assets
from app.dashboard.pages import datasets, login, predictions, reports, versions

PAGES = [pages.router for pages in (reports, datasets, predictions, versions, login, assets)]
