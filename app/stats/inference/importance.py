"""How much each term of a model moves its predictions."""

from app.schemas.models import Importance
from app.stats.design.blocks import Block
from app.stats.models.predictor import LinearPredictor


def importance(predictor: LinearPredictor, sample: Block) -> list[Importance]:
    """The variance of each term's contribution over a sample of the training rows, as a share of their sum."""
    design, x = predictor.design, sample.x.dense()
    variances = {
        label: float((predictor.coefficients[span] @ x[span]).var())
        for label, span in zip(design.term_labels, design.spans, strict=True)
    }
    variances |= {term.label: term.variance for term in (predictor.smooths.terms if predictor.smooths else ())}
    total = sum(variances.values())
    ranked = sorted(variances.items(), key=lambda item: -item[1])
    return [
        {"term": label, "share": variance / total if 0 < total < float("inf") else 0.0} for label, variance in ranked
    ]
