"""A summary as text."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from gecnn.config.recipes import RECIPES
from gecnn.results.summary import shown_scores

STAGES = {
    "search": "searching",
    "selection": "choosing the winner",
    "final": "in the final trainings",
    "done": "done",
}
SHOWN_FAILURES = 10


def render(summary: dict[str, Any]) -> str:
    return "\n".join(_lines(summary))


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _table(title: str, rows: list[dict[str, Any]], fitness: str = "fitness") -> Iterator[str]:
    if rows:
        yield f"\n{title}"
        yield f"  {'fitness':>8} {'parameters':>11} {'FLOPs':>15} {'run':>4} {'index':>6}  network"
    for row in rows:
        sizes = f"{row['parameters'] or 0:11,} {row['flops'] or 0:15,}"
        yield f"  {row[fitness]:8.4f} {sizes} {row['run']:4} {row['index']:6}  {row['outline']}"


def _lines(summary: dict[str, Any]) -> Iterator[str]:
    settings = summary["settings"]
    yield (
        f"{summary['subject']}, grammar {settings['search.grammar']}, engine {settings['search.engine']}, "
        f"runs {settings['search.runs']}, seed {settings['search.seed']}: {STAGES[summary['stage']]}"
    )
    budget = f" of {summary['budget']:,}" if summary["budget"] else ""
    yield (
        f"{summary['evaluations']:,}{budget} evaluations: {summary['trainings']:,} distinct trainings, "
        f"{summary['reused']:,} repeats"
    )
    if summary["outcomes"]:
        yield "Outcomes: " + ", ".join(
            f"{count:,} {outcome}" for outcome, count in summary["outcomes"].items()
        )
    yield f"Time: {_duration(summary['seconds'])}, with {_duration(summary['device_seconds'])} on the devices"
    if summary["cutoff"]:
        repeat = f"--evaluations {summary['cutoff']}"
        if RECIPES[settings["training.recipe"]].adaptive:  # the hours may have chosen these too
            repeat += f" --epochs {settings['training.epochs']}"
            repeat += f" --set search.max_flops={settings['search.max_flops']}"
        yield f"The hours ended the search; {repeat} in their place repeats it"
    if len(summary["platforms"]) > 1:
        yield "Trained on more than one platform, so a repeat on one of them may give another history:"
    for platform, count in summary["platforms"].items():
        yield f"{count:,} trainings on {platform}"
    yield from _table("Best on validation", summary["best"])
    yield from _table(f"Pareto front of fitness and {settings['search.second_objective']}", summary["pareto"])
    finalists = sorted(summary["finalists"], key=lambda row: (-row["mean_fitness"], -row["fitness"]))
    yield from _table("Finalists, by their mean after reruns", finalists, "mean_fitness")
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
            f"Test accuracy after {test['epochs']} epochs, {len(test['accuracies'])} of "
            f"{settings['final.retrain']} trainings: mean {test['mean']:.2%}{spread}, best {test['best']:.2%}"
        )
        if accuracy.detail:
            yield f"  on {accuracy.detail}"
        if settings["training.metric"] == "balanced" and balanced:
            yield f"Balanced test accuracy, which is what fitness measures here: {balanced}"
        if paper := summary["paper"]:
            yield f"Lima and Pozo (2019) report: mean {paper['mean']:.2%}, best {paper['best']:.2%}"
