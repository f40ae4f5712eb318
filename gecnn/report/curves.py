"""Learning curves of the search, of the finalists' reruns and of the final trainings."""

from collections.abc import Iterable, Sequence
from typing import Any

from gecnn.records import Outcome, Stage, Trial
from gecnn.report import charts
from gecnn.report.charts import Chart, Spec
from gecnn.report.studies import Study
from gecnn.search.selection import top_candidates

LEADERS = 3
BACKGROUND = 100  # more curves than these would be one blot


def _curves(name: str, trials: Iterable[Trial], colour: str, width: float, **options: Any) -> Spec:
    curves = [trial.result.curve for trial in trials if trial.result and trial.result.curve]
    mode = "lines+markers" if any(len(curve) == 1 for curve in curves) else "lines"  # a point makes no line
    paths = (enumerate(curve, 1) for curve in curves)
    line = {"color": colour, "width": width}
    return charts.lines(name, paths, line, mode=mode, marker={"size": 2.5 * width + 2}, **options)


def _name(study: Study, run: int, index: int) -> str:
    return f"Run {run}, index {index}" if len(study.runs) > 1 else f"Index {index}"


def _search(study: Study) -> list[Spec]:
    trained = [c for c in study.record.candidates if c.trained and c.result and c.result.curve]
    shown = charts.sample(trained, BACKGROUND)
    stopped = [c for c in shown if c.result and c.result.outcome is Outcome.STOPPED]
    best = [
        _curves(_name(study, c.run, c.index), [c], charts.colour(place), 2.2, legendrank=place)
        for place, c in enumerate(top_candidates(trained, LEADERS))
    ]
    return [
        _curves("Others", (c for c in shown if c.can_win), charts.GREY, 1, opacity=0.4, hoverinfo="skip"),
        _curves("Stopped early", stopped, charts.ORANGE, 1, opacity=0.5, hoverinfo="skip"),
        *reversed(best),
    ]


def _retrainings(study: Study, stage: Stage) -> list[Spec]:
    groups: dict[tuple[int, int], list[Trial]] = {}
    for retraining in study.retrainings:
        if retraining.stage is stage:
            groups.setdefault((retraining.run, retraining.index), []).append(retraining)
    return [
        _curves(_name(study, *key), trials, charts.colour(place), 1.8 if len(trials) < 5 else 0.8)
        for place, (key, trials) in enumerate(groups.items())
    ]


def _figure(study: Study, traces: Sequence[Spec]) -> Spec | None:
    epochs = max((x for trace in traces for x in trace["x"] if x), default=0)
    x, y = charts.count_axis("Epoch", epochs), charts.fitness_axis(study.scale)
    return charts.figure(traces, x, y) if epochs else None


def curves_chart(study: Study) -> Chart | None:
    stages = {
        "Search": _search(study),
        "Reruns": _retrainings(study, Stage.SELECTION),
        "Final": _retrainings(study, Stage.FINAL),
    }
    views = {name: figure for name, traces in stages.items() if (figure := _figure(study, traces))}
    caption = (
        f"The search shows its best {LEADERS} networks, and an even sample of up to {BACKGROUND} others."
    )
    return Chart("curves", "Learning curves", caption, views) if views else None
