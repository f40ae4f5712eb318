"""The training loop, written as a generator so that one thread can keep many slots busy."""

import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from gecnn import storage
from gecnn.experiment import Training
from gecnn.network.assembly import Network
from gecnn.records import Outcome, Result
from gecnn.training.job import Finished, Job, Passed, Report, derive_seed
from gecnn.training.learner import Learner
from gecnn.training.slots import Slot
from gecnn.training.sweep import Split, Sweep

BACKLOG = 3  # calls queued ahead of a stream: enough to bridge the host's work for other slots
REPORT_SECONDS = 1.0


@dataclass(frozen=True)
class Bench:
    """What all of a trainer's trainings share."""

    settings: Training
    train: Split
    validation: Split
    test: Split
    learner: type[Learner]
    folder: Path
    platform: str


class Loop:
    """One job's training. Whenever `run` has yielded, `save` can store it.

    Every draw is seeded by the job's seed and the place in the training, so the state has no generator.
    """

    def __init__(self, job: Job, network: Network, bench: Bench, slot: Slot) -> None:
        self.job, self.bench, self.slot = job, bench, slot
        slot.clear()
        self.generator = torch.Generator(slot.device).manual_seed(job.seed)
        self.learner = bench.learner(network, bench.settings.learning_rate, self.generator)
        self.correct = torch.zeros((), dtype=torch.long, device=slot.device)
        self.curve: list[float] = []
        self.part = 0  # calls made in this epoch
        self.calls = 0  # calls known to have finished, or to be within the backlog
        self.seconds, self.started = 0.0, time.time()

    def run(self) -> Iterator[Report | None]:
        """Yields None whenever other slots should get their turn."""
        learner, job = self.learner, self.job
        start = self._stored_state() or {name: tensor.clone() for name, tensor in learner.state().items()}
        draws = None if self.learner.fused else self.generator
        batch, dtype = self.bench.settings.batch_size, learner.working.dtype
        training = Sweep(self.slot, self.bench.train, batch, dtype, learner.step, draws)
        learner.load(start)  # undoes the rehearsals
        del start
        yield None
        validation = self._scoring(self.bench.validation)
        bars, reported = dict(job.bars), time.monotonic()
        while len(self.curve) < job.epochs:
            yield from self._train_epoch(training)
            finite = learner.master.isfinite().all()  # a NaN loss leaves NaN weights for good
            self.curve.append((yield from self._score(validation)))
            epoch, self.part = len(self.curve), 0
            if not finite:
                yield self._finish(Outcome.DIVERGED, f"the loss became NaN in epoch {epoch}")
                return
            if max(self.curve) < bars.get(epoch, 0):
                yield self._finish(Outcome.STOPPED, f"below {bars[epoch]:.4f} after epoch {epoch}")
                return
            if epoch in bars or (epoch < job.epochs and time.monotonic() - reported > REPORT_SECONDS):
                reported = time.monotonic()
                yield Passed(job.key, epoch)
        test = (yield from self._score(self._scoring(self.bench.test))) if job.test else None
        yield self._finish(Outcome.OK, test=test)

    def _train_epoch(self, sweep: Sweep) -> Iterator[None]:
        epoch = len(self.curve)
        self.generator.manual_seed(derive_seed(self.job.seed, epoch))
        sweep.order.copy_(torch.randperm(len(sweep.order), generator=self.generator, device=self.slot.device))
        while self.part < len(sweep.parts):
            self.generator.manual_seed(derive_seed(self.job.seed, epoch, self.part))
            sweep.run(self.part)
            self.part += 1
            yield from self.slot.settle(BACKLOG)
            self.calls += 1

    def _scoring(self, split: Split) -> Sweep:
        learner, correct = self.learner, self.correct

        def count(images: Tensor, labels: Tensor) -> None:
            correct.add_((learner.logits(images).argmax(1) == labels).sum())

        batch = self.bench.settings.batch_size * self.slot.scoring_batches
        return Sweep(self.slot, split, batch, learner.working.dtype, count)

    def _score(self, sweep: Sweep) -> Generator[None, None, float]:
        self.correct.zero_()
        for part in range(len(sweep.parts)):
            sweep.run(part)
            yield from self.slot.settle(BACKLOG if part + 1 < len(sweep.parts) else 0)
            self.calls += 1
        return int(self.correct) / len(sweep.order)

    def _finish(self, outcome: Outcome, reason: str = "", test: float | None = None) -> Finished:
        weights = ""
        if self.job.keep_weights and outcome is Outcome.OK:
            weights = storage.store(
                self.bench.folder, "weights", safetensors.torch.save(self.learner.weights())
            )
        fitness = None if outcome is Outcome.DIVERGED else self.curve[-1]
        timing = self.seconds, self.started, time.time()
        result = Result(
            outcome, fitness, tuple(self.curve), reason, test, weights, *timing, "", self.bench.platform
        )
        return Finished(self.job.key, result)

    def save(self) -> str:
        """Store the state, and give its file's name."""
        state = {name: tensor.cpu() for name, tensor in self.learner.state().items()}
        state["curve"] = torch.tensor(self.curve, dtype=torch.float64)
        state["place"] = torch.tensor([self.part, self.seconds, self.started], dtype=torch.float64)
        state["layout"] = self._layout()
        return storage.store(self.bench.folder, "state", safetensors.torch.save(state))

    def _stored_state(self) -> dict[str, Tensor] | None:
        """Take up the job's saved state, if that is whole and from this kind of device."""
        if not self.job.state or (content := storage.fetch(self.bench.folder, self.job.state)) is None:
            return None
        state = safetensors.torch.load(content)
        if not state["layout"].equal(self._layout()):
            return None
        self.curve = state["curve"].tolist()
        part, self.seconds, self.started = state["place"].tolist()
        self.part = int(part)
        return state

    def _layout(self) -> Tensor:
        return torch.tensor([self.learner.fused, self.slot.steps_per_call, len(self.learner.master)])
