"""Release 0.1.0 stored an id as it was spelt, and those predictions must stay within reach."""

import msgspec

from app.schemas.fits import FitRequest
from app.services.idempotency import Reply
from app.services.ledger import entries
from app.services.models import fits
from app.services.runtime.context import Context
from app.services.serving.actuals import ACTUALS
from app.services.serving.micro_batch import BatchRequest, submit
from app.services.serving.predictions import PREDICTIONS
from app.settings import Settings
from app.storage.db.migrate import migrate
from app.tabular import ids
from app.tabular.upload import Upload


def test_a_prediction_that_was_stored_as_101_point_0_gets_its_actual(database, monkeypatch):
    context = Context(Settings(database=database))
    migrate(context.database)
    wanted = FitRequest(name="line", formula="y ~ x", coefficients={"Intercept": 0, "x": 2})
    fits.fit_now(context, fits.plan_fit(context, wanted), None)

    def send(handler, text):
        def render(result, start, stop):
            return Reply(msgspec.json.encode(result.document(start, stop)))

        return msgspec.json.decode(
            submit(context, handler, BatchRequest("line", Upload(text, "text/csv"), {}, render)).body
        )

    with monkeypatch.context() as released:
        released.setattr(ids, "canonical_id", str)
        send(PREDICTIONS, b"id,x\n101.0,1\n")
    assert send(ACTUALS, b"id,actual\n101.0,5\n")["matched"] == 1
    entry = entries.entry(context, "line", "101.0")
    assert (entry["id"], entry["actual"]) == ("101.0", 5)
    context.database.close()
