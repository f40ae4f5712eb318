"""The speed benchmark, as far as it needs no Keras."""

import importlib
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from benchmarks.speed import gecnn_trainer, torch_peers
from benchmarks.speed.case import Timing, scale
from benchmarks.speed.contenders import GECNN, PEERS, Contender, run
from benchmarks.speed.families import SHAPES, Size, draw, make_case, subset
from benchmarks.speed.table import table
from gecnn.training.batches import BatchRunner

SMALL = Size(networks=2, compiled=1, images=640, max_flops=4e7, sample_epochs=2, sample_steps=2)


def small_case(family):
    case = make_case(family, SHAPES["mnist"], replace(SMALL, networks=1), 0, gpu=False, half=False)
    return replace(case, batch=4, epochs=3, steps=5)


def test_a_sample_is_scaled_and_its_first_epochs_excess_counts_once():
    case = replace(small_case("shallow"), epochs=50, steps=40, sample_steps=4)
    assert scale(case, [100, 112, 113, 116]) == Timing(total=1010, steady=1000, scaled=True)
    assert scale(case, [0, 1, 3]).total == 1000


def test_families_keep_their_depths_and_limit_and_follow_the_seed():
    shallow, deep = (draw(family, SHAPES["cifar"], SMALL, 0) for family in ("shallow", "deep"))
    assert max(network.depth for network in shallow) <= 5 < 8 <= min(network.depth for network in deep)
    assert len(shallow) == len(deep) == 2
    assert all(network.flops <= 4e7 for network in shallow + deep)
    assert draw("deep", SHAPES["cifar"], SMALL, 0) == deep != draw("deep", SHAPES["cifar"], SMALL, 1)


@pytest.mark.parametrize("family", ["shallow", "modern"])
def test_gecnn_and_its_peers_take_the_same_batches(family, monkeypatch):
    case, batches, loss = small_case(family), [], torch.nn.functional.cross_entropy

    def counted(logits, *arguments, **options):
        batches.append(len(logits))
        return loss(logits, *arguments, **options)

    monkeypatch.setattr(torch.nn.functional, "cross_entropy", counted)
    for measure in gecnn_trainer.sampled, torch_peers.loader, torch_peers.resident:
        batches.clear()
        assert measure(case).scaled
        assert batches == [4] * 2 * 2


def test_a_whole_training_takes_every_step_and_no_validation(monkeypatch):
    sizes, run_part = [], BatchRunner.run

    def counted(runner, part):
        sizes.append(len(runner.parts[part]))
        run_part(runner, part)

    monkeypatch.setattr(BatchRunner, "run", counted)
    assert not gecnn_trainer.whole(small_case("shallow")).scaled
    assert sum(sizes) == 3 * 5 * 4


def test_the_ratio_is_to_the_fastest_peer_with_its_compiling_and_without():
    case, peers = small_case("shallow"), [PEERS[name] for name in ("loader", "resident", "scan")]
    figures = Timing(2, 1, False), Timing(20, 20, True), Timing(9, 8, True), Timing(12, 5, True)
    timings = {who: {case: timing} for who, timing in zip([GECNN, *peers], figures, strict=True)}
    row = table([case], peers, timings).splitlines()[-1]
    assert row.endswith("| 15 x 4 | 2.00 | ~20.0 | ~9.00 | ~12.0 (5.00) | 10.00 | 4.50 (2.50) |")
    timings[PEERS["scan"]][case] = None
    assert table([case], peers, timings).endswith("| failed | 10.00 | unknown |")


def test_a_contender_that_fails_does_not_end_the_run(capsys):
    case = small_case("shallow")
    assert run(Contender("absent", "case:absent"), [case]) == {case: None}
    assert "AttributeError" in capsys.readouterr().err


def test_a_subset_is_of_the_rows_own_networks():
    case = make_case("probes", SHAPES["cifar"], SMALL, 0, gpu=False, half=False)
    few = subset(case, 3, 0).networks
    assert len(case.networks) == 16
    assert len({network.text for network in few} & {network.text for network in case.networks}) == 3


def test_every_benchmark_that_needs_no_peer_still_imports():
    names = {path.stem for path in (Path(__file__).parents[1] / "benchmarks").glob("*.py")}
    assert all(importlib.import_module(f"benchmarks.{name}").__doc__ for name in names)
