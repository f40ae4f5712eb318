"""Several searches in one plot or table."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from gecnn.report import charts
from gecnn.report.charts import Chart, Spec
from gecnn.report.progress import SIZES, best_so_far, change_points, front_line, size_figure
from gecnn.report.studies import ANY, Scale, Study


def _name(study: Study) -> str:
    engine = study.record.experiment.search.engine
    return charts.plain(study.label) + ("" if engine in study.label.casefold() else f" ({engine})")


def _scale(studies: Sequence[Study]) -> Scale:
    scales = {study.scale for study in studies}
    return scales.pop() if len(scales) == 1 else ANY


def _band(study: Study, colour: str, trained_only: bool) -> Iterator[Spec]:
    """The mean and the range of the runs' best, as far as every run has come."""
    courses = [
        best_so_far([c for c in run if c.result and (c.trained or not trained_only)]) for run in study.runs
    ]
    steps = [
        (count, known)
        for count, values in change_points(list(zip(*courses, strict=False)))
        if len(known := [value for value in values if value is not None]) == len(values)
    ]
    group = {"legendgroup": study.label}
    if len(courses) > 1:
        edge = {"width": 0, "shape": "hv", "color": colour}
        quiet = {**group, "showlegend": False, "hoverinfo": "skip"}
        yield charts.lines("", [[(count, min(values)) for count, values in steps]], edge, **quiet)
        highest = [(count, max(values)) for count, values in steps]
        yield charts.lines("", [highest], edge, fill="tonexty", fillcolor=f"{colour}26", **quiet)
    means = [(count, fmean(values)) for count, values in steps]
    yield charts.lines(_name(study), [means], {"color": colour, "width": 2.2, "shape": "hv"}, **group)


def convergence_chart(studies: Sequence[Study]) -> Chart | None:
    if not any(study.best for study in studies):
        return None
    longest = max(len(run) for study in studies for run in study.runs)
    views = {
        title: charts.figure(
            (
                trace
                for number, study in enumerate(studies)
                for trace in _band(study, charts.colour(number), trained_only)
            ),
            charts.count_axis(f"{title} in each run", longest, rangemode="tozero"),
            charts.fitness_axis(_scale(studies)),
        )
        for title, trained_only in (("Evaluations", False), ("Trainings", True))
    }
    caption = (
        "The mean of a search's runs, and their range, as far as all of them have come. "
        "Invalid genomes and repeats count as evaluations, and not as trainings."
    )
    return Chart("comparison", "Best so far", caption, views)


def fronts_chart(studies: Sequence[Study]) -> Chart | None:
    sized = {
        number: study
        for number, study in enumerate(studies)
        if not study.record.has_fitness_function and study.best
    }
    if not sized:
        return None
    views = {
        title: size_figure(
            [front_line(_name(study), study, objective, charts.colour(n)) for n, study in sized.items()],
            objective,
            _scale(list(sized.values())),
        )
        for objective, title in SIZES.items()
    }
    return Chart("fronts", "Pareto fronts", "Each search's fittest networks for their size.", views)


def differences(studies: Sequence[Study]) -> dict[str, list[object]]:
    """Each search's value of the settings in which they differ."""
    settings = [study.summary["settings"] for study in studies]
    return {
        name: [each[name] for each in settings]
        for name in settings[0]
        if not name.startswith("cluster.") and any(each[name] != settings[0][name] for each in settings)
    }


def comparable(studies: Sequence[Study]) -> bool:
    """Whether their fitness is one measure of the same data."""
    return len({(study.record.fingerprint, study.scale) for study in studies}) == 1
