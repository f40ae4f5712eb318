"""A summary as text."""

import json
import shlex
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from gecnn.results.summary import shown_scores

STAGES = {
    "search": "searching",
    "selection": "choosing the winner",
    "final": "in the final trainings",
    "done": "done",
}
SHOWN_FAILURES = 10
OPTIONS = {"search.evaluations": "--evaluations", "training.epochs": "--epochs"}


def render(summary: dict[str, Any]) -> str:
    return "\n".join(_lines(summary))


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def repeat_options(settings: dict[str, Any]) -> list[str]:
    words: list[str] = []
    for name, value in settings.items():
        text = json.dumps(value, separators=(",", ":"))
        words += (OPTIONS[name], text) if name in OPTIONS else ("--set", f"{name}={text}")
    return words


def _table(title: str, rows: list[dict[str, Any]], prefix: str = "") -> Iterator[str]:
    """The score is shown where it differs from the fitness, since it decides the order."""
    has_score = any(row[f"{prefix}score"] != row[f"{prefix}fitness"] for row in rows)
    if rows:
        yield f"\n{title}"
        heads = f"{'fitness':>8}" + f" {'score':>8}" * has_score + f" {'epochs':>7}" * bool(prefix)
        yield f"  {heads} {'parameters':>11} {'FLOPs':>15} {'run':>4} {'index':>6}  network"
    for row in rows:
        scores = f"{row[f'{prefix}fitness']:8.4f}" + f" {row[f'{prefix}score']:8.4f}" * has_score
        scores += f" {row['rerun_epochs']:7g}" if prefix else ""
        sizes = f"{row['parameters'] or 0:11,} {row['flops'] or 0:15,}"
        yield f"  {scores} {sizes} {row['run']:4} {row['index']:6}  {row['outline']}"


def _lines(summary: dict[str, Any]) -> Iterator[str]:
    settings = summary["settings"]
    yield (
        f"{summary['subject']}, grammar {settings['search.grammar']}, engine {settings['search.engine']}, "
        f"runs {settings['search.runs']}, seed {settings['search.seed']}: {STAGES[summary['stage']]}"
    )
    budget = f" of {summary['budget']:,}" if summary["budget"] else ""
    yield (
        f"{summary['evaluations']:,}{budget} evaluations: {summary['trainings']:,} distinct trainings, "
        + f"{summary['full_trainings']:,} of them at full length, " * (len(settings["search.rungs"]) > 1)
        + f"{summary['reused']:,} repeats"
    )
    if summary["outcomes"]:
        yield "Outcomes: " + ", ".join(
            f"{count:,} {outcome}" for outcome, count in summary["outcomes"].items()
        )
    yield f"Time: {_duration(summary['seconds'])}, with {_duration(summary['device_seconds'])} on the devices"
    if summary["repeat"]:
        yield f"In place of --hours, these options repeat it: {shlex.join(repeat_options(summary['repeat']))}"
    if len(summary["platforms"]) > 1:
        yield "Trained on more than one platform, so a repeat on one of them may give another history:"
    for platform, count in summary["platforms"].items():
        yield f"{count:,} trainings on {platform}"
    yield from _table("Best on validation", summary["best"])
    yield from _table(f"Pareto front of fitness and {settings['search.second_objective']}", summary["pareto"])
    yield from _table("Finalists, by their mean after reruns", summary["finalists"], "mean_")
    if summary["failures"]:
        yield "\nFailures"
    for reason, count in list(summary["failures"].items())[:SHOWN_FAILURES]:
        yield f"  {count:,} x {reason}"
    if earlier := summary["earlier_winner"]:
        yield (
            f"\nWinner before the extension, kept until there is a new model: {earlier['run']}:"
            f"{earlier['index']}, test accuracy {shown_scores(earlier['test'])[0]}"
        )
    if summary["winner"]:
        yield f"\nWinner: {summary['winner']['network']}"
    if test := summary["test"]:
        accuracy, balanced = shown_scores(test)
        spread = "" if test["deviation"] is None else f", deviation {test['deviation']:.2%}"
        yield (
            f"Test accuracy after {test['epochs']:g} epochs, {len(test['accuracies'])} of "
            f"{test['planned']} trainings: mean {test['mean']:.2%}{spread}, best {test['best']:.2%}"
        )
        if accuracy.detail:
            yield f"  on {accuracy.detail}"
        if settings["training.metric"] == "balanced" and balanced:
            yield f"Balanced test accuracy, which is what fitness measures here: {balanced}"
        if paper := summary["paper"]:
            yield f"Lima and Pozo (2019) report: mean {paper['mean']:.2%}, best {paper['best']:.2%}"
