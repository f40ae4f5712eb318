"""One pass over a split, cut into calls that a CUDA graph can replay."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from gecnn.training.modules import channels_first
from gecnn.training.slots import Slot, Work


class Split(NamedTuple):
    images: Tensor  # uint8, NHWC, on the device
    labels: Tensor


class Sweep:
    """Hands `act` every image of a split once, in batches of which the last may be short."""

    def __init__(
        self,
        slot: Slot,
        split: Split,
        batch: int,
        dtype: torch.dtype,
        act: Callable[[Tensor, Tensor], None],
        generator: torch.Generator | None = None,
    ) -> None:
        span = batch * slot.steps_per_call
        self.order = torch.arange(len(split.labels), device=slot.device)
        self.parts = self.order.split(span)

        def compile(size: int) -> tuple[Tensor, Work]:
            picked = self.order[:size].clone()  # a graph always reads the same address

            def work(count: int = size) -> None:
                images = split.images.index_select(0, picked[:count]).to(dtype).div_(255)
                labels = split.labels.index_select(0, picked[:count])
                for some, their_labels in zip(images.split(batch), labels.split(batch), strict=True):
                    act(channels_first(some), their_labels)

            return picked, slot.compile(work, lambda: work(min(size, batch + size % batch)), generator)

        self.calls = {size: compile(size) for size in sorted({len(self.parts[0]), len(self.parts[-1])})[::-1]}

    def run(self, part: int) -> None:
        picked, work = self.calls[len(self.parts[part])]
        picked.copy_(self.parts[part])
        work()
