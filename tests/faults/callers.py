"""A mixed load of callers who keep their own books, and the audit of the service against those books.

A caller sends a write again until it is acknowledged, and never after that: so a lost write is missing in the audit,
and one that was done twice is in excess. Only predictions with neither id nor key can't be sent again. One of those
that got no reply must be in the ledger whole, or not at all.
"""

import io
import itertools
import math
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pyarrow.parquet
import pytest

from tests.faults.rig import CSV, IN_BACKGROUND, SEED, digits_csv, settled
from tests.support.server import new_name, ok

PARQUET = {"Accept": "application/vnd.apache.parquet"}


class Callers:
    """`servers` are one service. `pause` is each caller's rest between calls; `heavy` adds work for other processes."""

    def __init__(self, *servers, pause=0.005, heavy=False, key=None):
        self._servers, self._pause, self._heavy, self._api_key = servers, pause, heavy, key
        self._numbers, self._stop = itertools.count(), threading.Event()
        self.served, self.actuals, self.in_doubt, self.appended, self.versions = {}, {}, {}, [], []
        self.counts = Counter()
        self.model, self.fitted, self.log = new_name(), new_name(), new_name()
        api = servers[0].api
        self.training = api.upload([{"x": x, "y": 3 * x + x % 5} for x in range(20)])
        api.fit(self.training, "y ~ x", self.model)
        api.fit(self.training, "y ~ 0 + x", self.model)
        api.upload([{"tag": -1}], self.log)

    @contextmanager
    def calling(self):
        slow = [(self._append, 4), (self._upload, 100), (self._fit, 40), (self._promote, 20), (self._read, 20)]
        habits = [(self._plain, 1), (self._plain, 1), (self._by_id, 1), (self._by_key, 1), *slow]
        self._stop.clear()
        with ThreadPoolExecutor(len(habits)) as pool:
            running = [pool.submit(self._repeat, habit, rests) for habit, rests in habits]
            try:
                yield self
            finally:
                self._stop.set()
        for caller in running:
            caller.result()

    def _repeat(self, habit, rests):
        chance = random.Random(f"{SEED} {next(self._numbers)}")
        with chance.choice(self._servers).client(self._api_key) as api:
            while True:
                habit(api, chance)
                if self._stop.wait(self._pause * rests):
                    return

    def _try(self, send):
        """The reply, or None where the caller can't know what became of the request."""
        try:
            reply = send()
        except httpx.TransportError as error:
            if not isinstance(error, httpx.ConnectError):
                self.counts["read cut off" if error.request.method == "GET" else "cut off"] += 1
            time.sleep(0.1)
            return None
        if reply.status_code == 503:
            assert reply.headers["retry-after"]
            self.counts["503"] += 1
            time.sleep(0.1)
            return None
        self.counts["read" if reply.request.method == "GET" else "acknowledged"] += 1
        return reply

    def _insist(self, send):
        patience = 600
        while (reply := self._try(send)) is None:
            patience -= self._stop.is_set()
            assert patience, "The service did not come back."
        return reply

    def _rows(self, chance):
        tag = next(self._numbers)
        return tag, [{"x": chance.uniform(0, 20), "tag": tag} for _ in range(chance.choice([1, 1, 1, 5, 40]))]

    def _book(self, rows, entries):
        for row, entry in zip(rows, entries, strict=True):
            assert entry["id"] not in self.served
            self.served[entry["id"]] = (row["x"], entry["prediction"])

    def _report(self, api, chance, ids, fresh):
        """Reports new values. They all count as `fresh`, or after a lost reply all as unchanged."""
        values = {key: chance.gauss(30, 10) for key in ids}
        counts = ok(self._insist(lambda: api.tell(self.model, values)))
        assert len(ids) in (counts[fresh], counts["unchanged"]), counts
        self.actuals.update(values)

    def _plain(self, api, chance):
        tag, rows = self._rows(chance)
        if (reply := self._try(lambda: api.ask(self.model, rows))) is None:
            self.in_doubt[tag] = len(rows)
        else:
            self._book(rows, ok(reply)["predictions"])

    def _by_id(self, api, chance):
        tag, rows = self._rows(chance)
        rows = [row | {"id": f"{tag}-{place}"} for place, row in enumerate(rows)]
        ids, early = [row["id"] for row in rows], chance.random() < 0.3
        if early:
            self._report(api, chance, ids, "pending")
        reply = ok(self._insist(lambda: api.ask(self.model, rows)))
        entries = reply["predictions"]
        assert len({entry.get("replayed") for entry in entries}) == 1, "Half of a request was stored."
        self.counts["replayed"] += bool(reply.get("replayed"))
        self._book(rows, entries)
        if chance.random() < 0.6:
            self._report(api, chance, ids, "corrected" if early else "matched")

    def _by_key(self, api, chance):
        tag, rows = self._rows(chance)
        path = f"/v1/models/{self.model}/predictions"
        entries = ok(self._insist(lambda: api.post(path, json=rows, headers=self._key(tag))))["predictions"]
        self._book(rows, entries)
        self._report(api, chance, [entry["id"] for entry in entries], "matched")

    def _append(self, api, chance):
        tag, rows = self._rows(chance)
        path, rows = f"/v1/datasets/{self.log}/rows", [{"tag": tag}] * len(rows)
        ok(self._insist(lambda: api.post(path, json=rows, headers=self._key(tag))))
        self.appended += [tag] * len(rows)

    def _upload(self, api, chance):
        """A table that takes several transactions. Were half of it stored, the next try would be a 409."""
        path, rows = f"/v1/datasets/{new_name()}", 60_000 if self._heavy and chance.random() < 0.05 else 15_000
        body = digits_csv(rows, 10, chance.getrandbits(32))
        reply = self._insist(lambda: api.put(path, content=body, headers=CSV))
        assert reply.status_code in (200, 201), reply.text
        stored = self._insist(lambda: api.get(f"{path}/rows", headers=PARQUET))
        last = pyarrow.parquet.read_table(io.BytesIO(stored.content))["c9"].to_pylist()
        assert last == [int(line[-1:]) for line in body.splitlines()[1:]]
        assert self._insist(lambda: api.delete(path)).status_code in (204, 404)

    def _fit(self, api, chance):
        request = {"name": self.fitted, "dataset": self.training, "formula": "y ~ x"}
        background = chance.random() < 0.5
        headers = self._key(next(self._numbers)) | (IN_BACKGROUND if background else {})
        reply = self._insist(lambda: api.post("/v1/models", json=request, headers=headers))
        self.versions.append((ok(reply, 202 if background else 201)["version"], background))

    def _promote(self, api, chance):
        self.live = chance.choice([1, 2])
        ok(self._insist(lambda: api.put(f"/v1/models/{self.model}/live", json={"version": self.live})))

    def _read(self, api, chance):
        page = chance.choice(["performance", "performance?by=version", "drift", "predictions?limit=20"])
        ok(self._insist(lambda: api.get(f"/v1/models/{self.model}/{page}")))

    def _key(self, tag):
        return {"Idempotency-Key": f"{self.model}-{tag}"}

    def audit(self, api):
        assert self.served and self.actuals and self.appended
        ledger = api.read_all(f"models/{self.model}/predictions", limit=10_000)
        entries = {entry["id"]: entry for entry in ledger}
        assert len(entries) == len(ledger)
        known = {key: entry for key, entry in entries.items() if key in self.served}
        assert {key: (entry["inputs"]["x"], entry["prediction"]) for key, entry in known.items()} == self.served
        unanswered = Counter(entry["inputs"]["tag"] for key, entry in entries.items() if key not in self.served)
        assert unanswered == {tag: self.in_doubt.get(tag) for tag in unanswered}
        assert {key: entry["actual"] for key, entry in entries.items() if entry["actual"] is not None} == self.actuals
        for entry in ledger:
            history = [report["actual"] for report in entry["history"]]
            assert len(set(history)) == len(history), "An actual was recorded twice."

        report, n = api.performance(self.model), len(self.actuals)
        mspe = math.fsum((actual - self.served[key][1]) ** 2 for key, actual in self.actuals.items()) / n
        assert (report["predictions"], report["pending_actuals"], report["metrics"]["n"]) == (len(ledger), 0, n)
        assert report["metrics"]["mspe"] == pytest.approx(mspe, rel=1e-12)

        assert [row["tag"] for row in api.read_all(f"datasets/{self.log}/rows", limit=10_000)] == [-1, *self.appended]
        assert api.read(f"models/{self.model}")["version"] == self.live
        stored = api.read_all(f"models/{self.fitted}/versions", limit=10_000)
        assert [version["version"] for version in stored] == [number for number, _ in self.versions]
        for version, (number, background) in zip(stored, self.versions, strict=True):
            if version["status"] != "ready":
                version = settled(api, f"{self.fitted}:{number}")
                assert background and (version["status"] == "ready" or version["error"]["detail"])
        print(f"\n{dict(self.counts)}, {len(ledger):,} predictions, {n:,} actuals, {len(self.versions):,} fits")
