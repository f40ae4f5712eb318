"""What all plots share: their form on the page, their colours, and text that Plotly leaves alone."""

import html
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from gecnn.records import Candidate
from gecnn.report.studies import Scale, Study, fitness

Spec = dict[str, Any]  # a trace, an axis or a whole figure, as plotly.js reads it
Point = tuple[float, float | None]
T = TypeVar("T")

# Okabe and Ito's colours, which colour-blind readers can tell apart, with a wine in place of their yellow.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255", "#222222")
BLUE, RED, GREEN, PINK, ORANGE, SKY, *_ = COLOURS
GREY, INK = "#8d99a6", "#1d2733"
MOST_DOTS = 5_000  # each is an SVG element, and a browser slows down with their number


@dataclass(frozen=True)
class Chart:
    name: str  # of the saved file
    title: str
    caption: str
    views: Mapping[str, Spec]  # figures by the label of the button that shows each
    wide: bool = False  # whether it needs the whole width of the page


def figure(traces: Iterable[Spec], x: Spec, y: Spec, **layout: Any) -> Spec:
    return {"data": list(traces), "layout": {"xaxis": x, "yaxis": y, **layout}}


def axis(title: str, **options: Any) -> Spec:
    return {"title": {"text": title}, **options}


def count_axis(title: str, largest: float, **options: Any) -> Spec:
    """Without ticks between whole numbers."""
    return axis(title, tickformat=",d", **({"dtick": 1} if largest < 8 else {}), **options)


def fitness_axis(scale: Scale) -> Spec:
    if scale.percent:
        limits = {"clipmin": -0.02, "clipmax": 1.02}  # around a single value, Plotly would go 100% each way
        return axis(scale.title, tickformat=".2~%", hoverformat=".2%", autorangeoptions=limits)
    return axis(scale.title, exponentformat="e", hoverformat=".6~g")


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def plain(text: str, width: int = 40) -> str:
    """A user's text as a label. Plotly reads tags, entities, %{...} and $...$, and XML bans controls."""
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    if len(text) > width:
        text = f"{text[: width // 2]}…{text[-(width // 2) + 1 :]}"
    return html.escape(text, quote=False).replace("%", "&#37;").replace("$", "&#36;")


def sample(items: Sequence[T], most: int) -> Sequence[T]:
    return items[:: max(1, math.ceil(len(items) / most))]


def sampling_note(count: int) -> str:
    step = math.ceil(count / MOST_DOTS)
    return (
        f" Of {count:,} networks, one in {step} has a dot; the lines rest on all of them." if step > 1 else ""
    )


def lines(name: str, paths: Iterable[Iterable[Point]], line: Spec, **options: Any) -> Spec:
    """Any number of separate lines as one trace."""
    points = [point for path in paths for point in (*path, (None, None))]
    x, y = [x for x, _ in points], [y for _, y in points]
    return {"name": name, "mode": "lines", "x": x, "y": y, "line": line, **options}


def dots(name: str, candidates: Sequence[Candidate], x: str, marker: Spec, **options: Any) -> Spec:
    """Fitness against `evaluation` or a field. A click finds the candidate in the table."""
    return {
        "name": name,
        "mode": "markers",
        "x": [c.index + 1 if x == "evaluation" else getattr(c, x) for c in candidates],
        "y": [fitness(c) for c in candidates],
        "customdata": [(c.run, c.index) for c in candidates],
        "marker": marker,
        "hovertemplate": "%{y} at %{x}<br>run %{customdata[0]}, index %{customdata[1]}<extra></extra>",
        **options,
    }


def scatter_marker(count: int) -> Spec:
    """A marker that gets smaller and fainter in a crowd."""
    size, opacity = (7, 0.7) if count < 150 else (5, 0.5) if count < 1_500 else (3.5, 0.35)
    return {"size": size, "opacity": opacity, "color": GREY}


def star(study: Study, x: str) -> Spec:
    marker = {"symbol": "star", "size": 16, "color": RED, "line": {"color": "white", "width": 1}}
    return dots(study.best_title, [study.best] if study.best else [], x, marker)
