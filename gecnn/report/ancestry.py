"""Where the winner came from."""

from collections.abc import Sequence

from gecnn.records import Candidate
from gecnn.report import charts
from gecnn.report.charts import Chart, Point
from gecnn.report.studies import Study, fitness


def lineage(study: Study) -> list[Candidate]:
    """The best, its first parent, that one's first parent, and so on."""
    line = [study.best] if study.best else []
    while line and line[-1].parents:
        line.append(study.runs[line[-1].run][line[-1].parents[0]])
    return line


def _ancestors(run: Sequence[Candidate], youngest: int) -> list[Candidate]:
    wanted = {youngest}
    for index in range(youngest, -1, -1):  # a parent comes before its child
        if index in wanted:
            wanted.update(run[index].parents)
    return [run[index] for index in sorted(wanted)]


def ancestry_chart(study: Study) -> Chart | None:
    if not (study.best and study.best.parents):
        return None
    run, line = study.runs[study.best.run], lineage(study)
    family, direct = _ancestors(run, study.best.index), {candidate.index for candidate in line}
    others = charts.sample([c for c in family if c.index not in direct], charts.MOST_DOTS)
    values = [value for candidate in family if (value := fitness(candidate)) is not None]
    floor = min(values) - ((max(values) - min(values)) / 5 or abs(min(values)) / 20 or 1)

    def place(candidate: Candidate) -> Point:
        value = fitness(candidate)
        return candidate.index, floor if value is None else value

    edges = ((place(run[parent]), place(child)) for child in (*others, *line) for parent in child.parents)
    unscored = [candidate for candidate in (*others, *line) if fitness(candidate) is None]
    quiet = {"showlegend": False, "hoverinfo": "skip"}
    traces = (
        charts.lines("", edges, {"color": "#cdd4db", "width": 1}, **quiet),
        charts.dots("Other ancestors", others, "index", charts.scatter_marker(len(others))),
        charts.lines("", [map(place, line)], {"color": charts.BLUE, "width": 2}, **quiet),
        charts.dots("Direct line", line, "index", {"color": charts.BLUE, "size": 8}),
        charts.dots("No fitness", unscored, "index", {"color": charts.INK, "symbol": "x", "size": 8})
        | {"y": [floor] * len(unscored), "hovertemplate": "index %{customdata[1]}<extra></extra>"},
        charts.star(study, "index"),
    )
    x = charts.count_axis(f"Index in run {study.best.run}", study.best.index)
    return Chart(
        "ancestry",
        "Ancestry",
        "Lines join parents to their children. The direct line follows each child's first parent."
        + (" Those without a fitness stand below the rest." if unscored else ""),
        {"": charts.figure(traces, x, charts.fitness_axis(study.scale))},
    )
