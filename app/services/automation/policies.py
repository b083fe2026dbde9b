"""Storing and reading a model's policy, and what it is doing."""

from app.columns import time_text
from app.schemas.policies import Challenger, Policy, PolicyRequest, PolicyStatus
from app.services.automation import events
from app.services.automation.events import Author
from app.services.automation.policy_state import PolicyState, Trial
from app.services.automation.refit_triggers import next_scheduled
from app.services.models.registry import find_model, lock_model
from app.services.names import NAME, unknown_model
from app.services.runtime.context import Context
from app.storage import jobs, policies


def read(context: Context, name: str) -> Policy:
    with context.database.read() as tx:
        return Policy.model_validate_json(policies.find(tx, find_model(tx, _bare(name))[0].id))


def store(context: Context, name: str, request: PolicyRequest, author: Author) -> Policy:
    """Taking the model's lock makes its jobs due, so the policy takes effect at once."""
    policy = Policy.model_validate(request.model_dump(exclude={"reason"}))
    with context.database.write() as tx:
        model_row, _ = lock_model(tx, _bare(name))
        previous = Policy.model_validate_json(policies.find(tx, model_row.id))
        if policy != previous:
            policies.save(tx, model_row.id, policy.model_dump_json())
            data = {"policy": policy.model_dump(), "previous": previous.model_dump()}
            events.record(tx, "policy.changed", f"The policy of {name} was changed.", author, name, None, **data)
    return policy


def status(context: Context, name: str) -> PolicyStatus:
    with context.database.read() as tx:
        model_row, _ = find_model(tx, _bare(name))
        state = PolicyState.of(jobs.state_of(tx, "policy", model_row.id))
        scheduled = next_scheduled(tx, model_row, Policy.model_validate_json(policies.find(tx, model_row.id)), state)
    return {
        "challenger": _describe(state.challenger) if state.challenger else None,
        "former": list(map(_describe, state.former)),
        "refitted_at": _time(state.refitted_at),
        "next_refit_at": _time(scheduled),
        "pruned_until": _time(state.pruned_until),
    }


def _bare(name: str) -> str:
    """A policy belongs to the model, not to a version."""
    if not NAME.fullmatch(name):
        raise unknown_model(name)
    return name


def _describe(trial: Trial) -> Challenger:
    return {"version": trial.version, "n": trial.n, "mspe_ratio": trial.ratio}


def _time(moment: int | None) -> str | None:
    return None if moment is None else time_text(moment)
