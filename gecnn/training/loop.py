"""The training loop, written as a generator so that one thread can keep many slots busy."""

import math
import time
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from gecnn import storage
from gecnn.cluster.messages import Finished, Job, Passed, Report
from gecnn.config.recipes import RECIPES
from gecnn.network.assembly import Network
from gecnn.records import Outcome, Result
from gecnn.seeds import derive_seed
from gecnn.training.batches import Batch, BatchRunner
from gecnn.training.device import Device
from gecnn.training.device_data import DeviceData
from gecnn.training.learner import TrainContext, choose_learner, cpu_copy
from gecnn.training.metrics import accuracy, brier_error, fit_temperature
from gecnn.training.modules import channels_first, restore
from gecnn.training.pacing import Pacer
from gecnn.training.sampling import Oversample, Shuffle
from gecnn.training.slots import Slot

BACKLOG = 3  # calls queued ahead of a stream: enough to bridge the host's work for other slots
REPORT_SECONDS = 1.0


class Loop:
    """One job's training. Whenever `run` has yielded, `save` can store it.

    Every draw is seeded by the job's seed and the place in the training, so the state has no generator.
    """

    def __init__(
        self, job: Job, network: Network, data: DeviceData, device: Device, slot: Slot, folder: Path
    ) -> None:
        self.job, self.config, self.data, self.device, self.slot, self.folder = (
            job,
            job.config,
            data,
            device,
            slot,
            folder,
        )
        slot.clear()
        self.generator = torch.Generator(slot.device).manual_seed(job.seed)
        self.split, self.held_out = data.splits(job.config)
        self.context = TrainContext(
            job.config, data.statistics, len(self.split.labels), device.precision, device.kernels
        )
        self.learner = choose_learner(network, job.config.recipe, device.kernels)(
            network, self.context, self.generator
        )
        self.sampler = (Oversample if job.config.oversample else Shuffle)(self.split.labels)
        self.logits = torch.zeros(len(self.held_out.labels), self.learner.classes, device=slot.device)
        self.curve: list[float] = []  # NaN for an epoch without validation
        self.temperature, self.score = 0.0, math.nan  # until the last epoch
        steps_per_epoch = math.ceil(self.learner.images_per_epoch / self.context.batch)
        whole, rest = divmod(self.context.steps(steps_per_epoch), steps_per_epoch)
        calls = [math.ceil(steps / slot.steps_per_call) for steps in (steps_per_epoch, rest)]
        self.calls_per_epoch, self.epochs = calls[0], whole + bool(rest)
        self.pacer = Pacer(whole * calls[0] + calls[1], job.config.skipped, job.seconds)
        self.part = 0  # calls made in this epoch
        self.calls = 0  # calls known to have finished, or to be within the backlog
        self.seconds, self.started = 0.0, time.time()

    def run(self) -> Iterator[Report | None]:
        """Yields None whenever other slots should get their turn."""
        learner, job = self.learner, self.job
        start = self._stored_state() or {name: tensor.clone() for name, tensor in learner.state().items()}
        draws = None if self.learner.fused else self.generator
        batch, dtype = self.context.batch, learner.working.dtype
        training = BatchRunner(
            self.slot, self.split, batch, dtype, learner.step, draws, learner.images_per_epoch
        )
        learner.load(start)  # undoes the warmups
        del start
        yield None
        validation = None if self.config.with_validation else self._scoring()
        thresholds, reported = dict(job.thresholds), time.monotonic()
        while len(self.curve) < self.epochs:
            yield from self._train_epoch(training)
            finite = learner.master.isfinite().all()  # a NaN loss leaves NaN weights for good
            self.curve.append((yield from self._validate(validation)))
            epoch, self.part = len(self.curve), 0
            if not finite:
                yield Finished(
                    job.key, self._result(Outcome.DIVERGED, f"the loss became NaN in epoch {epoch}")
                )
                return
            if validation and epoch == self.epochs:
                self._calibrate()
            if max(self.curve) < thresholds.get(epoch, 0):
                yield Finished(
                    job.key,
                    self._result(Outcome.STOPPED, f"below {thresholds[epoch]:.4f} after epoch {epoch}"),
                )
                return
            if epoch in thresholds or (epoch < self.epochs and time.monotonic() - reported > REPORT_SECONDS):
                reported = time.monotonic()
                yield Passed(job.key, epoch)
        result = self._result(Outcome.OK)
        yield Finished(
            job.key, (yield from self._test_and_save(result)) if job.test or job.keep_weights else result
        )

    def _train_epoch(self, runner: BatchRunner) -> Iterator[None]:
        epoch = len(self.curve)
        self.generator.manual_seed(derive_seed(self.job.seed, epoch))
        runner.order.copy_(self.sampler.order(self.generator)[: len(runner.order)])
        first = epoch * self.calls_per_epoch
        while self.part < min(self.calls_per_epoch, self.pacer.calls - first):
            if self.pacer.skips(first + self.part):
                self.learner.skip(math.ceil(len(runner.parts[self.part]) / self.context.batch))
                self.part += 1
                continue
            self.generator.manual_seed(derive_seed(self.job.seed, epoch, self.part))
            runner.run(self.part)
            self.part += 1
            yield from self.slot.wait(BACKLOG)
            self.calls += 1

    def _scoring(self) -> BatchRunner:
        learner, logits = self.learner, self.logits

        def keep(batch: Batch) -> None:
            logits.index_copy_(0, batch.indices, learner.logits(batch.images).float())

        batch = self.context.batch * (self.slot.scoring_batches if learner.larger_validation_batches else 1)
        return BatchRunner(self.slot, self.held_out, batch, learner.working.dtype, keep)

    def _validate(self, runner: BatchRunner | None) -> Generator[None, None, float]:
        if not runner:
            yield from self.slot.wait()
            return math.nan
        for part in range(len(runner.parts)):
            runner.run(part)
            yield from self.slot.wait(BACKLOG if part + 1 < len(runner.parts) else 0)
            self.calls += 1
        balanced = self.config.metric == "balanced"
        return accuracy(self.logits.argmax(1).cpu(), self.held_out.labels.cpu(), balanced)

    def _calibrate(self) -> None:
        config, logits, labels = self.config, self.logits.cpu(), self.held_out.labels.cpu()
        self.temperature = fit_temperature(logits, labels)
        if config.smooth_score:
            error = brier_error(logits / self.temperature, labels, config.metric == "balanced")
            self.score = 1 - config.discount * error
        elif config.discount != 1:
            self.score = 1 - config.discount * (1 - self.curve[-1])

    def _test_and_save(self, result: Result) -> Generator[None, None, Result]:
        """Keep the weights, and test them in the plain float32 model, which is the one that users export."""
        weights, test = self.learner.weights(), self.data.test
        if self.job.test:
            model, guesses = (
                restore(
                    self.learner.network, weights, RECIPES[self.config.recipe].standardises, self.slot.device
                ),
                [],
            )
            for images in test.images.split(self.context.batch):
                with torch.no_grad():
                    guesses.append(model(channels_first(images / 255)).argmax(1))
                yield from self.slot.wait()
                self.calls += 1
            cells = Counter(zip(test.labels.tolist(), torch.cat(guesses).tolist(), strict=True))
            correct = sum(count for (truth, guess), count in cells.items() if truth == guess)
            confusion = tuple(sorted((*cell, count) for cell, count in cells.items()))
            result = replace(result, test=correct / len(test.labels), confusion=confusion)
        if self.job.keep_weights:
            name = storage.store(self.folder, "weights", safetensors.torch.save(weights))
            result = replace(result, weights=name)
        return replace(result, seconds=self.seconds, ended=time.time())

    def _result(self, outcome: Outcome, reason: str = "") -> Result:
        curve = () if self.config.with_validation else tuple(self.curve)
        fitness = curve[-1] if curve and outcome is not Outcome.DIVERGED else None
        return Result(
            outcome,
            fitness,
            curve,
            reason,
            platform=self.device.platform,
            temperature=self.temperature or None,
            score=None if math.isnan(self.score) else self.score,
            skipped=tuple(sorted(self.pacer.skipped)),
            seconds=self.seconds,
            started=self.started,
            ended=time.time(),
        )

    def save(self) -> str:
        """Store the state, and give its file's name."""
        state = {name: cpu_copy(tensor) for name, tensor in self.learner.state().items()}
        state["curve"] = torch.tensor(self.curve, dtype=torch.float64)
        state["place"] = torch.tensor([self.part, self.seconds, self.started], dtype=torch.float64)
        state["temperature"] = torch.tensor(self.temperature, dtype=torch.float64)
        state["score"] = torch.tensor(self.score, dtype=torch.float64)
        state["skipped"] = torch.tensor(sorted(self.pacer.skipped), dtype=torch.int64)
        state["layout"] = self._layout()
        return storage.store(self.folder, "state", safetensors.torch.save(state))

    def _stored_state(self) -> dict[str, Tensor] | None:
        """Take up the job's saved state, if that is whole and from this kind of device."""
        if not self.job.state or (content := storage.fetch(self.folder, self.job.state)) is None:
            return None
        state = safetensors.torch.load(content)
        if not state["layout"].equal(self._layout()):
            return None
        self.curve = state["curve"].tolist()
        part, self.seconds, self.started = state["place"].tolist()
        self.part, self.temperature = int(part), float(state.get("temperature", 0))
        self.score = float(state.get("score", math.nan))
        self.pacer.skipped.update(state["skipped"].tolist() if "skipped" in state else ())
        return state

    def _layout(self) -> Tensor:
        return torch.tensor([self.learner.fused, self.slot.steps_per_call, len(self.learner.master)])
