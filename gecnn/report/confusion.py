"""What the winner takes each class for, on the test set."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from plotly.colors import sample_colorscale

from gecnn.records import Confusion
from gecnn.report import charts
from gecnn.report.charts import Chart, Spec
from gecnn.report.studies import Study

Cell = tuple[int, int]  # row and column

NUMBERED = 16  # up to so many classes, a cell has room for its count
WHOLE = 100  # and up to so many, every class for its name
WORST = 40  # of more, only these are shown
MISTAKES = 12
SHADES = [
    [0, "rgb(238, 244, 250)"],
    [0.03, "rgb(207, 226, 242)"],
    [0.25, "rgb(116, 176, 217)"],
    [0.6, "rgb(31, 120, 180)"],
    [1, "rgb(8, 56, 107)"],
]


class Mistake(NamedTuple):
    truth: str
    prediction: str
    images: int
    share: float  # of the true class


def _cells(study: Study) -> Confusion:
    """Of the first final training, whose weights are kept."""
    results = (
        retraining.result for retraining in study.retrainings if retraining.result and study.record.winner
    )
    return next((result.confusion for result in results if result.confusion), ())


def _totals(cells: Confusion) -> Counter[int]:
    totals: Counter[int] = Counter()
    for truth, _, images in cells:
        totals[truth] += images
    return totals


def commonest_mistakes(study: Study) -> list[Mistake]:
    cells, names = _cells(study), study.record.class_names
    totals = _totals(cells)
    wrong = sorted((cell for cell in cells if cell[0] != cell[1]), key=lambda cell: -cell[2])
    return [Mistake(names[t], names[p], images, images / totals[t]) for t, p, images in wrong[:MISTAKES]]


def _worst(cells: Confusion) -> list[int]:
    totals, right = _totals(cells), Counter({t: images for t, p, images in cells if t == p})
    return sorted(sorted(totals, key=lambda truth: right[truth] / totals[truth])[:WORST])


def _cell_traces(counts: Counter[Cell], rows: Sequence[str], columns: Sequence[str]) -> Iterator[Spec]:
    """Each cell is a bar, since Plotly's heatmap would be a bitmap in the saved SVG."""
    totals = _totals(tuple((*cell, images) for cell, images in counts.items()))
    shares = [images / totals[row] for (row, _), images in counts.items()]
    x, y = [column for _, column in counts], [row for row, _ in counts]
    yield {
        "type": "bar",
        "orientation": "h",
        "y": y,
        "base": [column - 0.5 for column in x],
        "x": [1] * len(counts),
        "width": 1,
        # Given numbers for the colours of bars, Plotly logs a warning for each.
        "marker": {
            "color": sample_colorscale(SHADES, shares),
            "line": {"color": "white", "width": 1 if len(rows) <= WORST else 0},
        },
        "hoverinfo": "text",
        "hovertext": [
            f"{rows[row]} taken for {columns[column]}<br>{images:,} images, {share:.1%} of the class"
            for ((row, column), images), share in zip(counts.items(), shares, strict=True)
        ],
    }
    key = {"tickformat": ".0%", "thickness": 10, "outlinewidth": 0, "len": 0.7}
    marker = {"color": [0], "cmin": 0, "cmax": 1, "colorscale": SHADES, "colorbar": key}
    yield {"mode": "markers", "x": [None], "y": [None], "marker": marker}
    if len(rows) <= NUMBERED:
        numbers = list(map(str, counts.values()))
        font = {
            "color": ["white" if share > 0.45 else charts.INK for share in shares],
            "size": min(12, 450 / len(rows) / max(map(len, numbers))),
        }
        yield {"mode": "text", "x": x, "y": y, "text": numbers, "textfont": font, "hoverinfo": "skip"}


def _figure(counts: Counter[Cell], rows: Sequence[str], columns: Sequence[str]) -> Spec:
    height, font = (500, 12) if len(rows) <= NUMBERED else (720, 10) if len(rows) <= WORST else (1060, 8)
    # Places on a linear axis, so that no name is read as a number or a date, or merged with its twin.
    common = {"type": "linear", "showgrid": False, "mirror": True, "ticklen": 2}
    x, y = (
        charts.axis(title, tickvals=[*range(len(labels))], ticktext=labels, tickfont={"size": font}, **common)
        for title, labels in (("Predicted class", columns), ("True class", rows))
    )
    upright = len(columns) * max(map(len, columns)) <= 50
    angle = 0 if upright else -45 if len(rows) <= WORST else -90
    x |= {"range": (-0.5, len(columns) - 0.5), "tickangle": angle}
    y |= {"range": (len(rows) - 0.5, -0.5)}
    traces = _cell_traces(counts, rows, columns)
    return charts.figure(traces, x, y, height=height, showlegend=False, barmode="overlay")


def confusion_chart(study: Study) -> Chart | None:
    if not (cells := _cells(study)):
        return None
    names, tested = study.record.class_names, _totals(cells).total()
    caption = f"The first final training on {tested:,} test images. Shades are shares of the true class."
    classes = range(len(names)) if len(names) <= WHOLE else _worst(cells)
    rows = [charts.plain(names[number], 26) for number in classes]
    columns, places = list(rows), {number: place for place, number in enumerate(classes)}
    if len(classes) < len(names):
        columns.append("<i>any other</i>")
        caption += f" These are the {len(classes)} classes of {len(names):,} that it recognises least often."
    counts: Counter[Cell] = Counter()
    for truth, prediction, images in cells:
        if truth in places:
            counts[places[truth], places.get(prediction, len(rows))] += images
    views = {"": _figure(counts, rows, columns)}
    return Chart("confusion", "Confusion matrix", caption, views, wide=len(rows) > NUMBERED)
