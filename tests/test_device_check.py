"""The check of a device: no false alarm in bfloat16, and the right fallback for each kind of fault."""

import sys
from dataclasses import replace

import pytest
import torch

from gecnn.cluster.messages import Attempt, Finished, Notice
from gecnn.records import Outcome
from gecnn.training import kernel_check, training_check
from gecnn.training.device import open_device
from gecnn.training.device_check import DeviceCheck, check_device
from gecnn.training.fallback import GRAPHS, KERNELS, Fallbacks
from gecnn.training.fused_learner import FusedLearner
from gecnn.training.kernel_check import CASES, compare_kernel
from gecnn.training.kernels import adam, dropout, loss, normalisation, patches, stem, sums, tail
from gecnn.training.muon import Muon
from gecnn.training.optimisers import MuonWithSgd
from gecnn.training.paper import PaperLearner
from gecnn.training.trainer import Trainer
from gecnn.training.training_check import compare_graphs, compare_learner
from tests import interpreter, mock_cuda
from tests.trainers import (
    DROPOUT,
    make_setup,
    new_job,
    patterns,
    reproducible_part,
    results,
)

cuda, bfloat16_device = mock_cuda.cuda, interpreter.bfloat16_device  # fixtures
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter computes masked lanes too
both_recipes = pytest.mark.parametrize("recipe", ["paper", "modern"])


def passed(comparisons):
    return all(comparison.passed for comparison in comparisons)


def spoil(monkeypatch, kernel, output, when=lambda arguments: True, factor=1.1):
    """Make the kernel's launches scale what they write to one argument."""
    run = kernel.run

    def spoiled(*values, **options):
        run(*values, **options)
        if when(arguments := dict(zip(kernel.arg_names, values, strict=False))):
            arguments[output].data.mul_(factor)

    monkeypatch.setattr(kernel, "run", spoiled)


@pytest.mark.parametrize("name", CASES)
def test_each_kernel_matches_torch_in_bfloat16_well_within_the_tolerance(name, bfloat16_device):
    comparison = compare_kernel(name, bfloat16_device)
    assert comparison.error < comparison.tolerance / 2


@pytest.mark.parametrize(
    ("name", "kernel", "output", "when"),
    [
        ("sums", sums.sums_kernel, "sums", lambda a: True),
        ("patches", patches.patches_kernel, "patches", lambda a: True),
        ("loss", loss.loss_kernel, "gradients", lambda a: True),
        ("adam", adam.adam_kernel, "working", lambda a: True),
        ("dropout", dropout.dropout_kernel, "outputs", lambda a: True),
        ("stem", stem.stem_kernel, "biases", lambda a: a["BACKWARD"] and a["LANES"] == 128),
        ("tail", tail.backward_kernel, "onward", lambda a: a["POOL"] == 2 and a["LANES"] == 32),
        ("normalisation", normalisation.normalisation_kernel, "variances", lambda a: a["LANES"] == 64),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_kernel_that_is_a_tenth_off_fails(name, kernel, output, when, bfloat16_device, monkeypatch):
    spoil(monkeypatch, kernel, output, when)
    assert not compare_kernel(name, bfloat16_device).passed


def test_a_nan_and_a_mask_that_never_changes_fail(bfloat16_device, monkeypatch):
    spoil(monkeypatch, sums.sums_kernel, "sums", lambda a: a["sums"].dtype is torch.float32, float("nan"))
    monkeypatch.setattr(kernel_check, "dropout", lambda *a: dropout.dropout(*a[:3], 0 * a[3]))
    assert not any(compare_kernel(name, bfloat16_device).passed for name in ("sums", "dropout"))


@both_recipes
@pytest.mark.parametrize("seed", range(3))
def test_plain_bfloat16_trains_well_within_the_tolerance(recipe, seed):
    device = replace(open_device(False), precision=torch.bfloat16)
    assert all(found.error < found.tolerance / 3 for found in compare_learner(device, recipe, seed))


def test_the_loop_trains_as_torch_optim_does():
    assert compare_learner(open_device(False, plain=True), "paper")[0].error < 1e-3


@pytest.mark.parametrize(
    ("recipe", "owner", "method", "faulty"),
    [
        ("paper", PaperLearner, "_update", lambda update: lambda *a: (update(*a), update(*a))),
        ("modern", MuonWithSgd, "step", lambda update: lambda *_: None),
        ("modern", Muon, "step", lambda step: lambda self, w, g, *rest: step(self, w, -g, *rest)),
    ],
)
def test_a_learner_with_wrong_steps_fails(recipe, owner, method, faulty, monkeypatch):
    monkeypatch.setattr(owner, method, faulty(getattr(owner, method)))
    assert not passed(compare_learner(open_device(False, plain=True), recipe))


@pytest.fixture
def with_kernels(cuda, bfloat16_device, monkeypatch):
    """The interpreter is slow, so trainings are short, and only the first kernel is compared alone."""
    monkeypatch.setattr(training_check, "STEPS", 2)
    monkeypatch.setattr(training_check, "BATCH", 4)
    monkeypatch.setattr(training_check, "MISTAKES", 1)
    monkeypatch.setattr(kernel_check, "USED", dict.fromkeys(kernel_check.USED, ("sums",)))
    cuda.device = replace(cuda.device, kernels=True, precision=torch.bfloat16)
    return cuda.device


@both_recipes
def test_a_sound_gpu_keeps_its_kernels_and_graphs(recipe, with_kernels):
    attempts = []
    assert check_device(with_kernels, recipe, Fallbacks(send=attempts.append)) == (with_kernels, [])
    assert attempts == [Attempt(feature) for feature in (KERNELS, None, GRAPHS, None)]


def wrong_sums(monkeypatch):
    spoil(monkeypatch, sums.sums_kernel, "sums")


def no_compiler(monkeypatch):
    def build(*_, **__):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(sums.sums_kernel, "run", build)


def no_triton(monkeypatch):
    monkeypatch.setitem(sys.modules, kernel_check.__name__, None)


def lame_learner(monkeypatch):
    monkeypatch.setattr(FusedLearner, "_update", lambda *_: None)


def wrong_normalisation(monkeypatch):
    spoil(monkeypatch, normalisation.normalisation_kernel, "results", lambda a: not a["SUMS"], 1.5)


@pytest.mark.parametrize(
    ("recipe", "sabotage", "reason"),
    [
        ("modern", wrong_sums, "the sums kernel is 10."),
        ("modern", no_compiler, "RuntimeError: Failed to find C compiler."),
        ("paper", no_triton, "ModuleNotFoundError"),
        ("paper", lame_learner, "a short training is"),
        ("modern", wrong_normalisation, "a short training is"),
    ],
)
def test_faulty_kernels_are_left_out_and_fail_doctor(recipe, sabotage, reason, with_kernels, monkeypatch):
    sabotage(monkeypatch)
    device, [notice] = check_device(with_kernels, recipe, Fallbacks())
    assert device == replace(with_kernels, kernels=False, platform="Mock GPU, without Triton kernels")
    assert notice.text.startswith("training without Triton kernels") and reason in notice.text
    verdict = DeviceCheck(True).evaluate(new_job(0, "", 0, 1, recipe=recipe))
    assert verdict.outcome is Outcome.FAILED and reason in verdict.reason


def test_a_dead_context_ends_the_process_and_the_next_one_goes_without(cuda, with_kernels, monkeypatch):
    no_compiler(monkeypatch)
    attempts, cuda.dead = [], True
    with pytest.raises(RuntimeError, match="illegal memory access"):
        check_device(with_kernels, "paper", Fallbacks(send=attempts.append))
    assert attempts == [Attempt(KERNELS)]
    device, notices = check_device(
        with_kernels, "paper", Fallbacks(dict.fromkeys((KERNELS, GRAPHS), "crashed"))
    )
    assert (device.kernels, device.graphs, len(notices)) == (False, False, 2)
    assert device.platform == "Mock GPU, without Triton kernels, without CUDA graphs"


def test_a_lack_of_memory_is_not_held_against_the_kernels(with_kernels, monkeypatch):
    monkeypatch.setattr(sums.sums_kernel, "run", lambda *_, **__: torch.empty(2**50))
    with pytest.raises(RuntimeError, match="allocate memory"):
        check_device(with_kernels, "paper", Fallbacks())


def same_draws(graph):
    graph.operations.insert(0, lambda: [generator.manual_seed(0) for generator in graph.generators])


def lost_operations(graph):
    del graph.operations[len(graph.operations) * 7 // 8 :]


def spoil_graphs(monkeypatch, fault):
    end = mock_cuda.Graph.capture_end

    def capture_end(graph):
        graph.generators = [generator for generator, _ in graph.cuda.recorder.generators.values()]
        end(graph)
        if graph.generators:
            fault(graph)

    monkeypatch.setattr(mock_cuda.Graph, "capture_end", capture_end)


@both_recipes
@pytest.mark.parametrize("fault", [same_draws, lost_operations])
def test_a_graph_that_differs_from_its_steps_fails(recipe, fault, cuda, monkeypatch):
    spoil_graphs(monkeypatch, fault)
    assert not passed(compare_graphs(cuda.device, recipe))


def test_a_trainer_with_faulty_graphs_says_so_once_and_gives_the_same_weights(cuda, tmp_path, monkeypatch):
    setup = make_setup(tmp_path, splits=[patterns(count, count) for count in (75, 20, 8)])
    job = new_job(0, DROPOUT, 1, 2, keep_weights=True)
    with monkeypatch.context() as unchecked:
        unchecked.setattr("gecnn.training.trainer.check_device", lambda device, *_: (device, []))
        (expected,) = results(Trainer(setup, True), job)
    spoil_graphs(monkeypatch, same_draws)
    trainer, reports = Trainer(setup, True), []
    trainer.submit(job)
    while trainer.busy:
        reports += trainer.advance()
    [notice], [done] = ([each for each in reports if isinstance(each, kind)] for kind in (Notice, Finished))
    assert notice.text.startswith("training without CUDA graphs, which is slower: a training in graphs is")
    assert done.result.platform == "Mock GPU, without CUDA graphs"
    assert reproducible_part(done.result) == reproducible_part(expected)
    assert DeviceCheck(True).evaluate(new_job(0, "", 0, 1)).outcome is Outcome.FAILED
