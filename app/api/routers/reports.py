"""The routes that say how good a model is."""

from typing import Annotated

from fastapi import Query, Response

from app.api.dependencies import TheCall, TheService
from app.api.openapi import takes_json
from app.api.routing import Ref, as_json, new_router
from app.schemas.evaluations import Evaluation, EvaluationRequest
from app.schemas.metrics import Metrics
from app.schemas.monitoring import Drift, DriftOptions, Performance, PerformanceOptions
from app.services.monitoring.drift import drift
from app.services.monitoring.performance import performance
from app.services.monitoring.scores import scores

router = new_router("Metrics")


@router.get("/v1/models/{ref}/performance", response_model=Performance)
async def read_performance(ref: Ref, options: Annotated[PerformanceOptions, Query()], service: TheService) -> Response:
    """How good the served predictions were, in all and by period or segment. A bare name covers all versions."""
    return as_json(await service.run(performance, ref, options))


@router.get("/v1/models/{ref}/drift", response_model=Drift)
async def read_drift(ref: Ref, options: Annotated[DriftOptions, Query()], service: TheService) -> Response:
    """Whether the errors have grown past what the model expected, and whether its inputs have shifted."""
    return as_json(await service.run(drift, ref, options))


@router.post("/v1/evaluations", response_model=Evaluation)
async def evaluate(wanted: EvaluationRequest, service: TheService) -> Response:
    """Ranks candidates on the same rows. A row that any of them was trained on is never scored."""
    return as_json(await service.evaluate(wanted))


@router.post("/v1/scores", response_model=Metrics, openapi_extra=takes_json("ScoresRequest"))
async def score_lists(call: TheCall) -> Response:
    """The metrics of two lists, with no model."""
    body = await call.json_body()
    return as_json(await call.service.run_sized(not isinstance(body, bytes), scores, body))
