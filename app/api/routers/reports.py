"""The routes that say how good a model is."""

from typing import Annotated

from fastapi import Query, Request

from app.api.auth import READ
from app.api.dependencies import ContextDep, ServiceDep
from app.api.disconnect import while_connected
from app.api.model_keys import check_names
from app.api.openapi import takes_json
from app.api.routing import Ref, new_router
from app.schemas.evaluations import Evaluation, EvaluationRequest
from app.schemas.metrics import Metrics
from app.schemas.monitoring import Drift, DriftOptions, Performance, PerformanceOptions
from app.services.monitoring.drift import drift
from app.services.monitoring.performance import performance
from app.services.monitoring.scores import scores

router = new_router("Metrics")


@router.get("/v1/models/{ref}/performance", dependencies=[READ])
async def read_performance(
    ref: Ref, options: Annotated[PerformanceOptions, Query()], service: ServiceDep
) -> Performance:
    """How good the served predictions were, in all and by period or segment. A bare name covers all versions."""
    return await service.run(performance, ref, options)


@router.get("/v1/models/{ref}/drift", dependencies=[READ])
async def read_drift(ref: Ref, options: Annotated[DriftOptions, Query()], service: ServiceDep) -> Drift:
    """Whether the errors have grown past what the model expected, and whether its inputs have shifted."""
    return await service.run(drift, ref, options)


@router.post("/v1/evaluations", dependencies=[READ])
async def evaluate(body: EvaluationRequest, request: Request, context: ContextDep) -> Evaluation:
    """Ranks candidates on the same rows. A row that any of them was trained on is never scored."""
    check_names(context.caller, body.actuals, *body.models or (), dataset=body.dataset)
    return await while_connected(request, context.service.evaluate(body))


@router.post("/v1/scores", dependencies=[READ], openapi_extra=takes_json("ScoresRequest"))
async def score_lists(request: Request, context: ContextDep) -> Metrics:
    """The metrics of two lists, with no model."""
    body = await context.json_body()
    return await while_connected(request, context.service.run_adaptive(not isinstance(body, bytes), scores, body))
