"""A GPU's slots and trainer, against the stand-in for torch.cuda."""

from dataclasses import replace

import pytest
import torch

from gecnn.cluster.messages import Attempt, Finished, Notice
from gecnn.config.recipes import Augmentation
from gecnn.network.assembly import assemble
from gecnn.records import Outcome
from gecnn.training.fallback import Fallbacks, graph_of
from gecnn.training.paper import PaperLearner
from gecnn.training.slots import CudaSlot
from gecnn.training.trainer import Trainer
from tests import mock_cuda
from tests.trainers import (
    DROPOUT,
    FULL,
    MODERN,
    changed,
    in_pieces,
    make_setup,
    new_job,
    patterns,
    reproducible_part,
    results,
)

cuda = mock_cuda.cuda  # fixture
pytestmark = pytest.mark.filterwarnings("error::FutureWarning")
both_versions = pytest.mark.parametrize("cuda", ["2.11.0+cu128", "2.14.1"], indirect=True)
AUGMENTED = {**MODERN, "augmentation": FULL}
JOBS = [new_job(key, DROPOUT, key, 2, test=True, keep_weights=True, batch_size=8) for key in range(3)]


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    """tests/test_device_check.py has the check."""
    monkeypatch.setattr("gecnn.training.trainer.check_device", lambda device, *_: (device, []))


def small_setup(folder):
    return make_setup(folder, [patterns(count, count) for count in (75, 20, 8)], slots=2)


def test_a_capture_has_no_effect_and_a_replay_repeats_it_without_python(cuda):
    slot, total, amounts = CudaSlot(), torch.zeros(()), [1, 10]
    with slot.selected():
        replay = slot.compile(lambda: total.add_(amounts.pop()), lambda: None, None)
        assert total == 0
        replay(), replay()
    assert total == 20


@both_versions
@pytest.mark.parametrize("settings", [{}, AUGMENTED], ids=["paper", "modern"])
def test_graphs_in_reused_slots_give_the_results_of_eager_steps(cuda, tmp_path, settings):
    setup, jobs = small_setup(tmp_path), [changed(job, **settings) for job in JOBS]
    replayed, captures = results(Trainer(setup, True), *jobs), cuda.captures
    cuda.device = replace(cuda.device, graphs=False)
    assert list(map(reproducible_part, results(Trainer(setup, True), *jobs))) == list(
        map(reproducible_part, replayed)
    )
    assert len({result.weights for result in replayed}) == len(JOBS)
    assert cuda.captures == captures > 3 * len(JOBS)


def test_a_training_in_pieces_ends_with_the_same_weights(cuda, tmp_path):
    setup = small_setup(tmp_path)
    result, pieces = in_pieces(setup, JOBS[0], True, turns=2)
    assert pieces and reproducible_part(result) == reproducible_part(
        results(Trainer(setup, True), JOBS[0])[0]
    )


def test_a_network_that_cannot_be_captured_trains_alike_in_the_next_process(cuda, tmp_path, monkeypatch):
    setup, attempts, step = small_setup(tmp_path), [], PaperLearner.step
    expected = reproducible_part(results(Trainer(setup, True), JOBS[0])[0])
    monkeypatch.setattr(PaperLearner, "step", lambda self, batch: (step(self, batch), self.steps.item()))
    with pytest.raises(RuntimeError, match="stream is capturing"):
        results(Trainer(setup, True, fallbacks=Fallbacks(send=attempts.append)), JOBS[0])
    cuda.end_capture()  # as the process's end does
    graph = graph_of(assemble([DROPOUT], (13, 10, 3), 4).text)
    assert attempts[-1] == Attempt(graph)
    trainer, reports = Trainer(setup, True, fallbacks=Fallbacks({graph: "crashed: so"})), []
    trainer.submit(JOBS[0])
    while trainer.busy:
        reports += trainer.advance()
    assert [reproducible_part(report.result) for report in reports if isinstance(report, Finished)] == [
        expected
    ]
    assert [report.text for report in reports if isinstance(report, Notice)] == [
        f"training without {graph}, which is slower: its capture crashed: so"
    ]
    monkeypatch.setattr(PaperLearner, "step", step)
    captures = cuda.captures
    results(trainer, changed(JOBS[0], network="Dense 4"))
    assert cuda.captures > captures


def widening(widths, epochs=1, **config):
    text, config = (
        "Conv2D {} 1 relu, GlobalAveragePooling2D, Dense 4",
        config or {**AUGMENTED, "augmentation": Augmentation(flips=True), "batch_size": 16},
    )
    return [new_job(width, text.format(width), 0, epochs, keep_weights=True, **config) for width in widths]


def memory_setup(folder):
    return make_setup(folder, [patterns(16, 0)] * 3, slots=3)


@both_versions
def test_pools_that_would_outgrow_the_card_are_released_and_change_no_result(cuda, tmp_path):
    setup, jobs = memory_setup(tmp_path), widening(range(40, 64, 2))
    roomy = results(Trainer(setup, True), *jobs)
    assert cuda.flushes == 1  # at the start: a card with room never waits for memory to be freed
    cuda.pools.clear()  # as the process's end does
    cuda.capacity = cuda.peak // 2
    assert list(map(reproducible_part, results(Trainer(setup, True), *jobs))) == list(
        map(reproducible_part, roomy)
    )
    assert {result.outcome for result in roomy} == {Outcome.OK}


def most_at_once(trainer, jobs):
    most = 0
    for job in jobs:
        trainer.submit(job)
    while trainer.busy:
        trainer.advance()
        most = max(most, len(trainer.active))
    return most


def test_trainings_that_fit_together_run_together(cuda, tmp_path):
    assert most_at_once(Trainer(memory_setup(tmp_path), True), widening([4, 5, 6], epochs=6)) == 3


def test_a_job_waits_for_the_memory_that_a_busy_slot_has_inherited(cuda, tmp_path):
    cuda.capacity = 8 * 2**20
    trainer = Trainer(memory_setup(tmp_path), True)
    results(trainer, *widening([190]))
    assert most_at_once(trainer, widening([4], epochs=6) + widening([191])) == 1
    assert cuda.flushes <= 3  # and not in every turn of its wait


def test_a_job_leaves_room_for_a_validation_graph_that_is_yet_to_be_captured(cuda, tmp_path):
    cuda.capacity = 27 * 2**20  # enough for a second job beside the first one's training graph alone
    setup = make_setup(tmp_path, [patterns(32, 0)] * 3)
    assert most_at_once(Trainer(setup, True), widening([200, 201], epochs=2, batch_size=8)) == 1
