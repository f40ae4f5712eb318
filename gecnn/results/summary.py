"""The state of a search as plain values, for `status` and the end of `evolve`."""

from collections import Counter
from statistics import stdev
from typing import Any

from gecnn.checkpoint.layout import PENDING
from gecnn.config.defaults import has_modern_layers
from gecnn.config.loading import load_experiment
from gecnn.grammar.bnf import load_grammar, parse_grammar
from gecnn.network.assembly import assemble, walk
from gecnn.records import Candidate, Outcome, Record, Retraining, Stage
from gecnn.results.history import row
from gecnn.results.intervals import Score, scores_of
from gecnn.search.pareto import pareto_front
from gecnn.search.selection import standings, top_candidates

SHOWN = 5
LONGEST_TEXT = 250
PAPER = {"mnist": {"mean": 0.9878, "best": 0.9903}, "cifar10": {"mean": 0.7284, "best": 0.7634}}
PAPER_BUDGETS = (600, 1000)
INCIDENTAL = (
    "search.seed",
    "search.grammar",
    "search.evaluations",
    "search.hours",
    "search.parallel",
    "data.seed",
    "training.metric",
    "training.oversample",
    "training.flips",
    "training.fixed",
    "cluster.",
)


def summarise(record: Record) -> dict[str, Any]:
    search, candidates = record.experiment.search, record.candidates
    retrainings, earlier = current_retrainings(record), record.earlier_winner
    results = [trial.result for trial in (*candidates, *record.screenings, *retrainings) if trial.result]
    outcomes = Counter(c.result.outcome if c.result else PENDING for c in candidates)
    trained = [c for c in candidates if c.trained and c.result]
    contested = {
        (retraining.run, retraining.index)
        for retraining in retrainings
        if retraining.stage is Stage.SELECTION
    }
    failures = Counter(
        trial.result.reason
        for trial in (*trained, *retrainings)
        if trial.result and trial.result.outcome in (Outcome.FAILED, Outcome.DIVERGED)
    )
    return {
        "stage": record.stage,
        "subject": record.fingerprint if record.has_fitness_function else record.experiment.data.name,
        "evaluations": len(candidates) - outcomes[PENDING],
        "budget": None if record.timed else record.budget * search.runs,
        "cutoff": record.cutoff,
        "repeat": record.repeating_settings,
        "trainings": len(trained),
        "full_trainings": sum(c.share == 1 for c in trained),
        "reused": sum(c.original is not None and c.result is not None for c in candidates),
        "outcomes": dict(outcomes.most_common()),
        "seconds": record.seconds,
        "device_seconds": sum(result.seconds for result in results),
        "best": [_shown(c, record) for c in top_candidates(candidates, SHOWN)],
        "pareto": [_shown(c, record) for c in pareto_front(candidates, search.second_objective)]
        if search.second_objective
        else [],
        "finalists": _finalists([c for c in candidates if (c.run, c.index) in contested], record),
        "winner": row(record.winner) if record.winner else None,
        "test": _test(record.finals),
        "earlier_winner": earlier and {**row(earlier), "test": _test(record.earlier_finals)},
        "paper": PAPER[record.experiment.data.name] if _follows_the_paper(record) else None,
        "failures": dict(failures.most_common()),
        "platforms": dict(Counter(result.platform for result in results if result.platform)),
        "settings": record.experiment.settings(),
    }


def current_retrainings(record: Record) -> list[Retraining]:
    """Without those of an earlier end, which an extended search still holds."""
    reruns = [retraining for retraining in record.retrainings if retraining.stage is Stage.SELECTION]
    return [] if record.stage is Stage.SEARCH else reruns + record.finals


def _finalists(candidates: list[Candidate], record: Record) -> list[dict[str, Any]]:
    """Each at the length that suits it best, the best first."""
    rows: dict[int, dict[str, Any]] = {}
    ranked = top_candidates(candidates, len(candidates))
    for candidate, epochs, score, fitness in standings(ranked, record.retrainings, record.as_planned):
        means = {"rerun_epochs": epochs, "mean_score": score, "mean_fitness": fitness}
        rows.setdefault(id(candidate), {**_shown(candidate, record), **means})
    return list(rows.values())


def _shown(candidate: Candidate, record: Record) -> dict[str, Any]:
    """Its row, with an outline: its text or, of a long modern one, its layers' widths."""
    outline = candidate.network
    if not record.has_fitness_function and len(outline) > LONGEST_TEXT and has_modern_layers(outline):
        network = assemble([outline], record.image, len(record.class_names))
        weighted = (node for _, node in walk(network.nodes) if {"filters", "units"} & {*node.layer.values})
        widths = " ".join(str(node.output[-1]) for node in weighted)
        outline = f"depth {network.depth}, widths {widths}"
        outline += f", {network.layers[-1].text}" * bool(network.training)
    return {**row(candidate), "outline": outline}


def _test(retrainings: list[Retraining]) -> dict[str, Any] | None:
    finals = [retraining.result for retraining in retrainings if retraining.result]
    scores = [result.test for result in finals if result.test is not None]
    if not scores:
        return None
    accuracy, balanced = scores_of(finals)
    return {
        "accuracies": scores,
        "mean": accuracy.value,
        "images": accuracy.images,
        "interval": accuracy.interval,
        "deviation": stdev(scores) if len(scores) > 1 else None,
        "best": max(scores),
        "balanced": balanced and balanced.value,
        "balanced_interval": balanced and balanced.interval,
        "epochs": retrainings[0].epochs,
        "planned": len(retrainings),
        "weights": next((result.weights for result in finals if result.weights), None),
    }


def shown_scores(test: dict[str, Any]) -> tuple[Score, Score | None]:
    """The accuracy and the balanced accuracy in a summary's "test"."""
    balanced = (
        Score(test["balanced"], test["images"], test["balanced_interval"])
        if test["balanced_interval"]
        else None
    )
    return Score(test["mean"], test["images"], test["interval"]), balanced


def _follows_the_paper(record: Record) -> bool:
    name, settings = record.experiment.data.name, record.experiment.settings()
    if name not in PAPER or record.budget not in PAPER_BUDGETS or settings["training.metric"] == "balanced":
        return False
    preset = load_experiment(name)
    wanted = {**preset.settings(), "final.epochs": preset.final_epochs}
    settings["final.epochs"] = record.as_planned.final_epochs
    same = all(settings[key] == value for key, value in wanted.items() if not key.startswith(INCIDENTAL))
    return same and parse_grammar(record.grammar) == load_grammar("paper")
