"""What only a real GPU can show. `make gpu-check` runs these."""

import json

import pytest
import torch

from gecnn.records import Outcome
from gecnn.training.device import open_device
from gecnn.training.device_check import check_device
from gecnn.training.fallback import Fallbacks
from gecnn.training.slots import CudaSlot, Slot
from gecnn.training.trainer import Trainer
from tests.support import gecnn, history
from tests.trainers import (
    DROPOUT,
    EVERYTHING,
    FULL,
    MODERN,
    RESIZED,
    VARIED,
    changed,
    in_pieces,
    make_setup,
    new_job,
    reproducible_part,
    results,
)

pytestmark = pytest.mark.gpu
both_paths = pytest.mark.parametrize("plain", [False, True], ids=["kernels", "float32"])
ODD = [
    DROPOUT,
    "Conv2D 48 3x3 elu, Conv2D 384 1x3 relu, AveragePooling2D 4x4 same, Dropout 0.2, Dense 4",
    "Conv2D 5 5x5 selu, MaxPooling2D 2x2 valid, MaxPooling2D 2x2 same, Dense 37, Dense 4",
    "Dropout 0.1, Conv2D 16 3x3 relu, Dense 4",
    "Dense 4",
]
JOBS = [new_job(key, ODD[key % 5], key, 6, test=True, keep_weights=True) for key in range(10)]


@pytest.mark.parametrize("recipe", ["paper", "modern"])
def test_the_device_keeps_its_kernels_and_graphs(recipe):
    device = open_device(gpu=True)
    assert check_device(device, recipe, Fallbacks()) == (device, [])


@both_paths
def test_results_depend_neither_on_slots_nor_on_order(tmp_path, plain):
    together = results(Trainer(make_setup(tmp_path), True, plain), *JOBS)
    alone = results(Trainer(make_setup(tmp_path, slots=1), True, plain), *JOBS[::-1])[::-1]
    assert list(map(reproducible_part, together)) == list(map(reproducible_part, alone))
    assert len({result.weights for result in together}) == len(JOBS)
    assert sum(result.test for result in together) / len(JOBS) > 0.45  # chance is 0.25


@both_paths
def test_a_graph_does_what_its_steps_do(tmp_path, plain, monkeypatch):
    replayed = results(Trainer(make_setup(tmp_path), True, plain), *JOBS[:5])
    monkeypatch.setattr(CudaSlot, "compile", Slot.compile)
    assert list(
        map(reproducible_part, results(Trainer(make_setup(tmp_path), True, plain), *JOBS[:5]))
    ) == list(map(reproducible_part, replayed))


@both_paths
def test_a_training_in_pieces_ends_with_the_same_weights(tmp_path, plain):
    setup = make_setup(tmp_path, slots=1)
    result, pieces = in_pieces(setup, JOBS[0], True, plain, turns=4)
    assert pieces > 5
    assert reproducible_part(result) == reproducible_part(results(Trainer(setup, True, plain), JOBS[0])[0])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {**MODERN, "augmentation": FULL},
        *({**MODERN, **VARIED, "network": RESIZED, "optimiser": name} for name in ("adamw", "sgd")),
    ],
)
def test_modern_layers_depend_neither_on_slots_nor_on_graphs_nor_on_pieces(tmp_path, settings, monkeypatch):
    jobs = [changed(job, **{"network": EVERYTHING, **settings}) for job in JOBS[:4]]
    together = list(map(reproducible_part, results(Trainer(make_setup(tmp_path), True), *jobs)))
    alone = make_setup(tmp_path, slots=1)
    assert reproducible_part(in_pieces(alone, jobs[0], True, turns=4)[0]) == together[0]
    monkeypatch.setattr(CudaSlot, "compile", Slot.compile)
    assert list(map(reproducible_part, results(Trainer(alone, True), *jobs))) == together
    assert {outcome for outcome, *_ in together} == {Outcome.OK}


def test_a_nan_loss_is_noticed(tmp_path):
    (result,) = results(Trainer(make_setup(tmp_path), True), changed(JOBS[1], learning_rate=1e30))
    assert (result.outcome, result.fitness) == (Outcome.DIVERGED, None)


def test_memory_levels_off(tmp_path):
    trainer, held = Trainer(make_setup(tmp_path), True), []
    for _ in range(3):
        results(trainer, *(changed(JOBS[key % 5], key=key, epochs=1) for key in range(60)))
        held.append(torch.cuda.memory_allocated())
    assert held[2] < held[1] + 2**22


def test_releasing_the_pools_frees_their_memory_and_changes_no_result(tmp_path):
    trainer = Trainer(make_setup(tmp_path), True)
    kept = results(trainer, *JOBS)
    torch.cuda.empty_cache()
    held, trainer.budget = torch.cuda.memory_reserved(), 0
    assert list(map(reproducible_part, results(trainer, *JOBS))) == list(map(reproducible_part, kept))
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < held


def test_a_network_too_large_for_the_gpu_fails_and_spares_its_neighbours(tmp_path):
    small = "Conv2D 16 3 relu Dense 10 | Conv2D 32 3 elu Dense 10 | Conv2D 8 5 relu Dropout 0.5 Dense 10"
    found = {}
    for name, rules in (
        ("mixed", f"{small} | Conv2D 999999 1 relu AveragePooling2D 28 Dense 10"),
        ("small", small),
    ):
        (folder := tmp_path / name).mkdir()
        (folder / "g.bnf").write_text(f"<net> ::= {rules}")
        options = "--grammar g.bnf --retrain 0 --set final.finalists=1 --set search.max_flops=1e12"
        gecnn(
            "evolve",
            *options.split(),
            "--set=search.max_parameters=1e9",
            "--set=training.batch_size=256",
            cwd=folder,
        )
        found[name] = {row["network"]: (row["fitness"], row["reason"][:13]) for row in history(folder)}
    assert [value for key, value in found["mixed"].items() if "999999" in key] == [(None, "out of memory")]
    assert found["small"].items() < found["mixed"].items()
    assert json.loads(gecnn("status", "--json", cwd=tmp_path / "mixed").stdout)["outcomes"]["failed"] == 1
