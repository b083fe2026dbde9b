"""One model whose background jobs are run by the test, under a clock that it moves. The rows are made up."""

import numpy as np
import pandas as pd

from app.schemas.events import EventOptions
from app.schemas.monitoring import DriftOptions
from app.schemas.policies import PolicyRequest
from app.services.automation import events, policies
from app.services.models import models
from app.services.monitoring.drift import drift


class Watched:
    def __init__(self, world, formula="y ~ x", **policy):
        self.world, self.context, self.rng = world, world.context, np.random.default_rng(0)
        self.name = world.fit(self.rows(1000), formula)
        if policy:
            self.set_policy(**policy)

    def rows(self, count, slope=1.5, spread=1, shift=0):
        x = self.rng.normal(size=count)
        frame = pd.DataFrame({"x": x, "y": shift + slope * x + spread * self.rng.normal(size=count)})
        return frame.assign(shop=self.rng.choice(["a", "b", "c"], count))

    def set_policy(self, **policy):
        policies.store(self.context, self.name, PolicyRequest(**policy), events.NOBODY)

    def send(self, rows, **options):
        ids = self.world.predict(self.name, rows.drop(columns="y"), **options)
        self.world.report(self.name, ids, rows["y"])
        return ids

    def serve(self, count, step=100, hours=0.1, **world):
        for _ in range(count // step):
            self.send(self.rows(step, **world))
            self.after(3600 * hours)

    def after(self, seconds):
        self.world.wait(seconds / 3600)
        self.world.run_jobs()

    def events(self, prefix=""):
        """Those after the first version's."""
        found = events.listing(self.context, EventOptions(model=self.name, limit=1000))["items"][2:]
        return [each for each in found if each["type"].startswith(prefix)]

    def told(self, prefix=""):
        return [(each["type"], each["version"]) for each in self.events(prefix)]

    def drift(self):
        return drift(self.context, self.name, DriftOptions())

    def version(self, suffix=""):
        return models.describe(self.context, self.name + suffix)
