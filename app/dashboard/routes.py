"""Every page of the dashboard."""

from app.dashboard import assets, datasets, login, predictions, reports, versions

PAGES = [pages.router for pages in (reports, datasets, predictions, versions, login, assets)]
