"""Chooses the finalists, and from their reruns the winner and the length of its final training."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from gecnn.config.experiment import Experiment
from gecnn.records import Candidate, Result, Retraining, Stage

START = "start"  # the operator of a candidate from search.start
CLEAR_GAIN = 0.03  # the share of its error that a longer training must remove, for a still longer one to pay
OUTLOOK = 0.5  # the share of that gain which is expected again from the final training
SIZE_FACTOR = 3  # between the FLOPs of one class of networks and the next
IN_SEARCH = -1  # stands for a rerun's number


class Standing(NamedTuple):
    """A finalist's means at one length."""

    candidate: Candidate
    epochs: float
    score: float
    fitness: float


def top_candidates(candidates: Iterable[Candidate], count: int) -> list[Candidate]:
    """The best finished networks on validation. One that several runs met stands once, at its best."""

    def rank_key(candidate: Candidate) -> tuple[object, ...]:
        return candidate.rank_key, -candidate.run

    best: dict[str, Candidate] = {}
    for candidate in candidates:
        if candidate.can_win:
            best[candidate.network] = max(best.get(candidate.network, candidate), candidate, key=rank_key)
    return heapq.nlargest(count, best.values(), key=rank_key)


def size_class(candidate: Candidate) -> int:
    return int(math.log(max(candidate.flops, 1), SIZE_FACTOR))


def contenders(candidates: Sequence[Candidate], count: int) -> list[Candidate]:
    """All that can still become finalists, whatever further results come."""
    groups: dict[tuple[bool, int], list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        groups[candidate.operators == START, size_class(candidate)].append(candidate)
    return [candidate for group in groups.values() for candidate in top_candidates(group, count)]


def choose_finalists(candidates: Sequence[Candidate], count: int, varied: bool) -> list[Candidate]:
    """The best. Short trainings favour small networks and their lucky offspring, so `varied` ones also
    include the best start, and the best of each larger size.
    """
    ranked = top_candidates(candidates, len(candidates))
    if not (varied and ranked and count > 2):
        return ranked[:count]
    larger = [ranked[0]]
    for candidate in ranked:
        if size_class(candidate) > size_class(larger[-1]):
            larger.append(candidate)
    starts = top_candidates((c for c in candidates if c.operators == START), 1)
    chosen: dict[str, Candidate] = {}
    for candidate in ranked[0], *starts, *reversed(larger), *ranked:
        chosen.setdefault(candidate.network, candidate)
    return list(chosen.values())[:count]


def plan_reruns(finalists: Sequence[Candidate], lengths: Sequence[float], reruns: float) -> list[Retraining]:
    """Round by round. A part of a round is for the first finalists."""
    turns = round(reruns * len(finalists)) if len(finalists) > 1 else 0
    return [
        Retraining(
            run=c.run, index=c.index, stage=Stage.SELECTION, repeat=turn // len(finalists), epochs=epochs
        )
        for turn in range(turns)
        for c in [finalists[turn % len(finalists)]]
        for epochs in lengths
    ]


def standings(
    finalists: Sequence[Candidate], retrainings: Iterable[Retraining], experiment: Experiment
) -> list[Standing]:
    """The best first. Once there are reruns, a finalist without any has no standing."""
    places, full = {(c.run, c.index): place for place, c in enumerate(finalists)}, experiment.training.epochs
    results: dict[tuple[int, float], dict[int, Result]] = defaultdict(dict)  # by place and length, and rerun
    for each in retrainings:
        if each.stage is Stage.SELECTION and each.result and (each.run, each.index) in places:
            results[places[each.run, each.index], each.epochs][each.repeat] = each.result
    # The search's result is the luckiest of many. It counts only where every finalist has the same advantage.
    if not results or (experiment.rerun_epochs == (full,) and not experiment.final.folds):
        for place in {place for place, _ in results} or range(len(finalists)):
            if result := finalists[place].result:
                results[place, full][IN_SEARCH] = result
    keys = sorted(results)
    scores, fitness = (
        _means([{n: measure(r) for n, r in results[key].items()} for key in keys], experiment.final.folds)
        for measure in (_score, _fitness)
    )
    rows = [Standing(finalists[p], e, s, f) for (p, e), s, f in zip(keys, scores, fitness, strict=True)]
    return sorted(rows, key=lambda row: -row.score - OUTLOOK * _gain(row, rows))


def _gain(row: Standing, rows: Sequence[Standing]) -> float:
    """What a finalist's longest reruns add to its shorter ones, if that is clear. Otherwise 0."""
    *shorter, longest = (other for other in rows if other.candidate is row.candidate)
    if not shorter or row is not longest:
        return 0
    before = max(other.score for other in shorter)
    return row.score - before if 1 - row.score < (1 - CLEAR_GAIN) * (1 - before) else 0


def _score(result: Result) -> float:
    return result.rank_key[1]


def _fitness(result: Result) -> float:
    return result.fitness or 0.0


def _means(rows: Sequence[dict[int, float]], folds: bool) -> list[float]:
    """Folds differ in difficulty, so one that only some rows have is shifted to those rows' usual level."""
    shared = set.intersection(*(set(row) for row in rows)) if folds and rows else set()
    shifts: dict[int, list[float]] = defaultdict(list)
    for row in rows if shared else ():
        usual = fmean(row[number] for number in sorted(shared))
        for number in row.keys() - shared:
            shifts[number].append(usual - row[number])
    return [fmean(v + fmean(shifts.get(n, [0])) for n, v in sorted(row.items())) for row in rows]


def best_length(rows: Sequence[Standing], experiment: Experiment) -> float | None:
    """For the winner's final training. None if it is given, or if nothing speaks against a long one."""
    own = sorted((row for row in rows if row.candidate is rows[0].candidate), key=lambda row: row.epochs)
    if experiment.final.epochs or len(own) < 2:
        return None
    return None if _gain(rows[0], own) else rows[0].epochs
