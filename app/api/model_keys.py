"""What a key for one model may reach. A route that is not listed here is closed to it."""

from app.errors import Forbidden
from app.services.keys import Caller

_V1, _V2, _UI = "/v1/models/{}", "/v2/models/{}", "/ui/models/{}"

# These touch only the model in their path. Residuals and the fit's page are not among them: they show a dataset's rows.
BY_PATH = frozenset(
    {
        *(f"GET {_V1}{tail}" for tail in ("", "/versions", "/effects", "/performance", "/drift")),
        *(f"GET {_V1}{tail}" for tail in ("/predictions", "/predictions/{}", "/policy", "/policy/status")),
        *(f"POST {_V1}{tail}" for tail in ("/predictions", "/actuals", "/inverse", "/refit")),
        *(f"PUT {_V1}{tail}" for tail in ("/live", "/policy")),
        *(f"DELETE {_V1}{tail}" for tail in ("", "/predictions", "/predictions/{}", "/actuals/{}")),
        *(f"GET {_V2}{version}{tail}" for version in ("", "/versions/{}") for tail in ("", "/ready")),
        *(f"POST {_V2}{version}/infer" for version in ("", "/versions/{}")),
        *(f"GET {_UI}{tail}" for tail in ("", "/what-if", "/record", "/ledger.csv")),
        *(f"GET {_UI}{tail}" for tail in ("/ledger", "/ledger/pending", "/ledger/entry", "/events", "/policy")),
        *(f"POST {_UI}{tail}" for tail in ("/predictions", "/actuals", "/record/{}", "/policy")),
        *(f"POST {_UI}{tail}" for tail in ("/ledger/actual", "/ledger/withdraw", "/ledger/prune", "/ledger/erase")),
    }
)
# These touch no model and no dataset.
NEUTRAL = frozenset({"POST /v1/scores", "GET /v2", "GET /v2/health/live", "GET /v2/health/ready"})
# These narrow their reply to the key's model, or pass what their body names to `check_names`. So does a refit.
SELF_CHECKED = frozenset(
    {"GET /", "GET /metrics", "GET /v1/models", "GET /v1/events", "POST /v1/models", "POST /v1/evaluations"}
)


def route_key(method: str, template: str) -> str:
    """A route as the sets above spell it, without the names of its parameters."""
    parts = ("{}" if part.startswith("{") else part for part in template.split("/"))
    return f"{'GET' if method == 'HEAD' else method} {'/'.join(parts)}"


def check_route(model: str, method: str, template: str, model_in_path: str) -> None:
    key = route_key(method, template)
    if not (key in NEUTRAL or key in SELF_CHECKED or (key in BY_PATH and model_in_path == model)):
        raise _refusal(model)


def check_names(caller: Caller | None, *refs: str | None, dataset: str | None = None) -> None:
    """Refuses a key for one model where a request names another, or any dataset."""
    model = model_of(caller)
    if model and (dataset is not None or any(ref is not None and ref.partition(":")[0] != model for ref in refs)):
        raise _refusal(model)


def model_of(caller: Caller | None) -> str | None:
    return caller.model if caller else None


def _refusal(model: str) -> Forbidden:
    detail = f"This key is for the model {model} alone, and reaches no other model, no dataset and no webhook."
    return Forbidden("key_for_one_model", detail)
