"""How busy the workers were, from the times at which trainings started and ended."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gecnn.records import Retraining, Stage
from gecnn.report import charts
from gecnn.report.charts import Chart, Spec
from gecnn.report.studies import Study

Span = tuple[float, float]  # seconds

BINS = 160
PAUSE = 60  # seconds without any training, past which the search counts as interrupted
STAGES = {Stage.SEARCH: "Search", Stage.SELECTION: "Reruns", Stage.FINAL: "Final trainings"}


class TrainingSpan(NamedTuple):
    worker: str
    stage: Stage
    span: Span


class Load(NamedTuple):
    worker: str
    trainings: int
    busy: float  # the share of the whole time in which it had a training


def _union(spans: Iterable[Span], gap: float = 0) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1] + gap:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def training_spans(study: Study) -> list[TrainingSpan]:
    """Every training that has ended, on a clock that starts with the first and skips interruptions."""
    record, found = study.record, []
    for trial in (*record.candidates, *record.screenings, *record.retrainings):
        if (result := trial.result) and result.ended > result.started > 0:
            # One that was resumed keeps its first start, but its share of the device bounds how long it ran.
            start = max(result.started, result.ended - result.seconds * record.experiment.cluster.slots)
            stage = trial.stage if isinstance(trial, Retraining) else Stage.SEARCH
            found.append(TrainingSpan(result.worker, stage, (start, result.ended)))
    if not (periods := _union((training.span for training in found), PAUSE)):
        return []
    clock = np.cumsum([0, *(end - start for start, end in periods)]).repeat(2)[1:-1]
    spans = np.interp([training.span for training in found], np.ravel(periods), clock).tolist()
    return [
        training._replace(span=(start, end))
        for training, (start, end) in zip(found, spans, strict=True)
        if end > start
    ]


def _by_worker(trainings: Sequence[TrainingSpan]) -> dict[str, list[Span]]:
    spans: dict[str, list[Span]] = {}
    for training in trainings:
        spans.setdefault(training.worker, []).append(training.span)
    return spans


def loads(trainings: Sequence[TrainingSpan]) -> list[Load]:
    total = max((training.span[1] for training in trainings), default=0)
    found = (
        Load(worker, len(spans), sum(end - start for start, end in _union(spans)) / total)
        for worker, spans in _by_worker(trainings).items()
    )
    return sorted(found, key=lambda load: (load.worker.find(" "), load.worker))  # rank 9 before rank 10


def _under_way(spans: Sequence[Span], total: float) -> list[float]:
    """The mean number of open spans in each bin."""
    starts, ends = np.reshape(spans, (-1, 2)).T
    elapsed = [(np.clip(edge, starts, ends) - starts).sum() for edge in np.linspace(0, total, BINS + 1)]
    return [round(float(within) * BINS / total, 3) for within in np.diff(elapsed)]


def usage_chart(trainings: Sequence[TrainingSpan]) -> Chart | None:
    if not trainings:
        return None
    total = max(training.span[1] for training in trainings)
    unit, seconds = ("Hours", 3600) if total > 7200 else ("Minutes", 60) if total > 180 else ("Seconds", 1)
    device = "GPU" if all(" GPU " in training.worker for training in trainings) else "Worker"

    def view(title: str, spans: dict[Stage, list[Span]]) -> Spec:
        traces: list[Spec] = [
            {
                "name": name,
                "x0": total / BINS / seconds / 2,
                "dx": total / BINS / seconds,
                "y": _under_way(spans[stage], total),
                "mode": "lines",
                "stackgroup": "all",
                "line": {"width": 0},
                "fillcolor": f"{colour}99",
            }
            for (stage, name), colour in zip(STAGES.items(), charts.COLOURS, strict=False)
            if spans[stage]
        ]
        x = charts.axis(
            f"{unit} since the first training began", hoverformat=".3~r", range=(0, total / seconds)
        )
        return charts.figure(
            traces, x, charts.count_axis(title, max(max(t["y"]) for t in traces)), height=300
        )

    staged = {stage: _by_worker([s for s in trainings if s.stage is stage]).values() for stage in STAGES}
    busy = {stage: [span for spans in staged[stage] for span in _union(spans)] for stage in STAGES}
    running = {stage: [span for spans in staged[stage] for span in spans] for stage in STAGES}
    views = {f"{device}s": view(f"{device}s busy", busy), "Trainings": view("Trainings under way", running)}
    caption = f"From the trainings that have ended. Pauses of over {PAUSE} s without any are left out."
    return Chart("usage", f"{device} use over time", caption, views)
