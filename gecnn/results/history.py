"""One row per candidate, with nothing in it that depends on timing or on the workers."""

from typing import Any

from gecnn.checkpoint.layout import PENDING
from gecnn.records import Candidate

FIELDS = (
    *("run", "index", "genome", "network", "outcome", "fitness", "epochs", "parameters", "flops", "reused"),
    *("parents", "operators", "reason", "share", "score"),
)


def row(candidate: Candidate) -> dict[str, Any]:
    result = candidate.result
    values = (
        candidate.run,
        candidate.index,
        candidate.genome,
        candidate.network or None,
        result.outcome if result else PENDING,
        result and result.fitness,
        len(result.curve) if result else 0,
        candidate.parameters or None,
        candidate.flops or None,
        candidate.original is not None,
        candidate.parents,
        candidate.operators,
        result.reason if result else "",
        candidate.share,
        result.rank_key[1] if result and result.fitness is not None else None,
    )
    return dict(zip(FIELDS, values, strict=True))
