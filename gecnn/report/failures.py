"""How the candidates ended, and why some gave no fitness."""

import re
from collections import Counter
from typing import NamedTuple

from gecnn.checkpoint.layout import PENDING
from gecnn.records import Candidate, Outcome, Result
from gecnn.report import charts
from gecnn.report.charts import Chart
from gecnn.report.studies import Study

CAUSES = 20
OUTCOMES: dict[str, tuple[str, str]] = {
    Outcome.OK: ("Finished", charts.BLUE),
    Outcome.STOPPED: ("Stopped early", charts.SKY),
    "repeat": ("Repeat", charts.GREY),
    Outcome.DIVERGED: ("Diverged", charts.RED),
    Outcome.FAILED: ("Failed", charts.RED),
    Outcome.UNMAPPED: ("Unmapped", charts.ORANGE),
    Outcome.MALFORMED: ("Malformed", charts.ORANGE),
    Outcome.BAD_SHAPE: ("Bad shape", charts.ORANGE),
    Outcome.TOO_LARGE: ("Too large", charts.ORANGE),
    PENDING: ("Pending", "#cdd4db"),
}


class Cause(NamedTuple):
    outcome: str
    cases: int
    example: str


def causes(study: Study) -> list[Cause]:
    """The commonest first. Reasons that differ only in their numbers are one cause."""
    groups: dict[tuple[Outcome, str], list[Result]] = {}
    for trial in (*(c for c in study.record.candidates if c.original is None), *study.retrainings):
        if (result := trial.result) and result.outcome not in (Outcome.OK, Outcome.STOPPED):
            groups.setdefault((result.outcome, re.sub(r"\d[\d,.x]*", "", result.reason)), []).append(result)
    found = [Cause(OUTCOMES[outcome][0], len(same), same[0].reason) for (outcome, _), same in groups.items()]
    found.sort(key=lambda cause: -cause.cases)
    rest = sum(cause.cases for cause in found[CAUSES:])
    return found[:CAUSES] + ([Cause("", rest, "other causes")] if rest else [])


def _ending(candidate: Candidate) -> str:
    if not candidate.result:
        return PENDING
    return candidate.result.outcome if candidate.original is None else "repeat"


def outcomes_chart(study: Study) -> Chart | None:
    counts = Counter(map(_ending, study.record.candidates))
    if not (endings := [ending for ending in OUTCOMES if counts[ending]]):
        return None
    trace = {
        "type": "bar",
        "orientation": "h",
        "y": [OUTCOMES[ending][0] for ending in endings],
        "x": [counts[ending] for ending in endings],
        "marker": {"color": [OUTCOMES[ending][1] for ending in endings]},
        "texttemplate": "%{x:,}",
        "textposition": "outside",
        "hoverinfo": "skip",
    }
    most = max(counts.values())
    x = charts.count_axis("Candidates", most, range=(0, 1.12 * most))
    y = {"autorange": "reversed", "showgrid": False, "ticks": "", "ticklabelstandoff": 6}
    figure = charts.figure([trace], x, y, height=90 + 34 * len(endings), showlegend=False, bargap=0.3)
    caption = "A repeat is a network that its run had met before. It costs no training."
    return Chart("outcomes", "Outcomes", caption, {"": figure})
