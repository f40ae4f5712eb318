"""Checks a device for `doctor`: a few steps of the path that a search would take, against the reference."""

import torch

from gecnn.experiment import Training
from gecnn.network.assembly import assemble
from gecnn.records import Outcome, Result
from gecnn.training.bench import choose_learner
from gecnn.training.device import open_device
from gecnn.training.job import Job, OneAtATime
from gecnn.training.learner import Course, Learner
from gecnn.training.modules import build, channels_first
from gecnn.training.slots import CudaSlot, Slot
from gecnn.training.statistics import Statistics
from gecnn.training.sweep import Split, Sweep

TEXT = "Conv2D 16 3x3 relu, MaxPooling2D 2x2 same, Conv2D 32 3x3 elu, AveragePooling2D 2x2 valid, Dense 10"
IMAGE, CLASSES, BATCH, STEPS = (21, 18, 3), 10, 32, 20
NETWORK = assemble([TEXT], IMAGE, CLASSES)
TOLERANCE = 0.1  # of the distance between the two models' logits, over the distance that training moved them


class Examiner(OneAtATime):
    def __init__(self, gpu: bool) -> None:
        super().__init__()
        self.gpu, self.device = gpu, open_device(gpu)

    def evaluate(self, job: Job) -> Result:
        slot = CudaSlot() if self.gpu else Slot()
        with slot.selected():
            error = disagreement(slot, choose_learner(NETWORK, "paper", self.device), self.device.precision)
        reason = f"{STEPS} steps end {error:.2%} from the reference, and {TOLERANCE:.0%} is allowed"
        return Result(
            Outcome.OK if error < TOLERANCE else Outcome.FAILED, reason=reason, platform=self.device.platform
        )


def disagreement(slot: Slot, kind: type[Learner], precision: torch.dtype) -> float:
    """How far a learner in the slot's loop ends from plain torch.nn and torch.optim on the same batches."""

    def seeded() -> torch.Generator:
        return torch.Generator(slot.device).manual_seed(0)

    labels = torch.arange(BATCH * STEPS, device=slot.device) % CLASSES
    noise = torch.randint(128, (len(labels), *IMAGE), generator=seeded(), device=slot.device)
    images = (noise + noise[labels]).byte()  # each class is a pattern under noise
    course = Course(Training(), Statistics(images), len(labels), BATCH, 1, precision)
    inputs, learner = channels_first(images / 255), kind(NETWORK, course, seeded())
    reference = build(NETWORK, seeded())
    before, optimiser = reference(inputs).detach(), torch.optim.Adam(reference.parameters(), 0.001, eps=1e-7)
    for some, their_labels in zip(inputs.split(BATCH), labels.split(BATCH), strict=True):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(reference(some), their_labels).backward()
        optimiser.step()
    start = {name: tensor.clone() for name, tensor in learner.state().items()}
    sweep = Sweep(slot, Split(images, labels), BATCH, learner.working.dtype, learner.step)
    learner.load(start)
    for part in range(len(sweep.parts)):
        sweep.run(part)
    after = reference(inputs).detach()
    return float((learner.logits(inputs.to(learner.working.dtype)) - after).norm() / (after - before).norm())
