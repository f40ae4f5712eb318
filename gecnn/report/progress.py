"""Plots of what a search found: fitness over evaluations, and against size."""

from collections.abc import Iterator, Sequence
from statistics import fmean, median_low

from gecnn.records import Candidate
from gecnn.report import charts
from gecnn.report.charts import Chart, Point, Spec, T
from gecnn.report.studies import Scale, Study, fitness
from gecnn.search.engine import Population
from gecnn.search.pareto import Objective, pareto_front

SIZES: dict[Objective, str] = {"parameters": "Parameters", "flops": "FLOPs"}


def best_so_far(run: Sequence[Candidate]) -> list[float | None]:
    """After each candidate, the highest fitness of those that finished."""
    best, running_best = None, []
    for candidate in run:
        if candidate.can_win and (value := fitness(candidate)) is not None:
            best = value if best is None else max(best, value)
        running_best.append(best)
    return running_best


def change_points(running_best: Sequence[T]) -> list[tuple[int, T]]:
    """The counts, from 1, at which a course changes or ends."""
    return [
        (count, value)
        for count, value in enumerate(running_best, 1)
        if count in (1, len(running_best)) or value != running_best[count - 2]
    ]


def _population_means(run: Sequence[Candidate], populations: Sequence[Population]) -> Iterator[Point]:
    evaluated = sum(candidate.result is not None for candidate in run)
    for generation, members in enumerate(populations, 1):
        if values := [value for index in members if (value := fitness(run[index])) is not None]:
            yield min(generation * len(populations[0]), evaluated), fmean(values)


def _run_lines(study: Study) -> Iterator[Spec]:
    """Each run has its own colour, unless there are more runs than colours."""
    numbers = range(len(study.runs))
    apart = 1 < len(numbers) <= len(charts.COLOURS)
    for place, group in enumerate([[number] for number in numbers] if apart else [list(numbers)]):
        name, colour = f"Run {place}" if apart else "Best", charts.colour(place)
        best = (change_points(best_so_far(study.runs[run])) for run in group)
        means = (_population_means(study.runs[run], study.record.populations.get(run, ())) for run in group)
        line = {"color": colour, "width": 2.2 if len(group) == 1 else 1}
        yield charts.lines(name, best, line | {"shape": "hv"}, legendgroup=name)
        yield charts.lines(
            "Population mean",
            means,
            line | {"dash": "dot", "width": 1.5},
            legendgroup=name if apart else "",
            showlegend=not apart,
        )
    if apart:
        yield charts.lines("Population mean", [[]], {"color": charts.INK, "dash": "dot", "width": 1.5})


def _upper_half_range(values: Sequence[float]) -> tuple[float, float] | None:
    """The range of the better half, if a few poor networks squeeze it against the top of the plot."""
    middle, top = median_low(values), max(values)
    margin = (top - middle) / 10
    return (middle - margin, top + margin) if 0 < top - middle < (top - min(values)) / 2 else None


def fitness_chart(study: Study) -> Chart | None:
    scored = [c for c in study.record.candidates if c.trained and fitness(c) is not None]
    if not scored:
        return None
    shown = charts.sample(scored, charts.MOST_DOTS)
    marker = charts.scatter_marker(len(shown))
    stopped = marker | {"symbol": "circle-open"}
    traces = (
        charts.dots("Finished", [c for c in shown if c.can_win], "evaluation", marker),
        charts.dots("Stopped early", [c for c in shown if not c.can_win], "evaluation", stopped),
        *_run_lines(study),
        charts.star(study, "evaluation"),
    )
    x = charts.count_axis("Evaluations", max(map(len, study.runs)), rangemode="tozero")
    y = charts.fitness_axis(study.scale)
    views = {"All": charts.figure(traces, x, y)}
    if close_up := _upper_half_range([value for c in scored if (value := fitness(c)) is not None]):
        views["Upper half"] = charts.figure(traces, x, y | {"range": close_up})
    experiment = study.record.experiment
    population = (
        "each generation's survivors"
        if experiment.search.engine == "ge"
        else f"a run's best {experiment.search.parallel} so far"
    )
    return Chart(
        "fitness",
        "Fitness over evaluations",
        f"A solid line is a run's best so far. The population is {population}."
        + charts.sampling_note(len(scored)),
        views,
    )


def size_figure(traces: Sequence[Spec], objective: Objective, scale: Scale) -> Spec:
    sizes = [size for trace in traces for size in trace["x"]]
    ratio = max(sizes) / min(sizes)
    # On a log axis left to itself, Plotly would label each of 1 to 9, one over the other.
    log = {"type": "log", "dtick": "D2" if ratio < 2_000 else 1, "minorloglabels": "complete"}
    title = "FLOPs for one image" if objective == "flops" else SIZES[objective]
    x = charts.axis(title, tickformat="~s", hoverformat=",d", **(log if ratio > 10 else {}))
    return charts.figure(traces, x, charts.fitness_axis(scale))


def front_line(name: str, study: Study, objective: Objective, colour: str) -> Spec:
    front = pareto_front(study.record.candidates, objective)
    line = {"color": colour, "width": 2, "shape": "hv"}
    return charts.dots(name, front, objective, {"color": colour, "size": 7}, mode="lines+markers", line=line)


def size_chart(study: Study) -> Chart | None:
    finished = [candidate for candidate in study.record.candidates if candidate.can_win]
    if not finished or study.record.has_fitness_function:
        return None
    shown = charts.sample(finished, charts.MOST_DOTS)
    views = {}
    for objective in sorted(SIZES, key=lambda name: name != study.record.experiment.search.second_objective):
        traces = (
            charts.dots("Finished", shown, objective, charts.scatter_marker(len(shown))),
            front_line("Pareto front", study, objective, charts.BLUE),
            charts.star(study, objective),
        )
        views[SIZES[objective]] = size_figure(traces, objective, study.scale)
    caption = "No network of its size or less is fitter than one on the front."
    return Chart("size", "Accuracy against size", caption + charts.sampling_note(len(finished)), views)
