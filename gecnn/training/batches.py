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


class Batch(NamedTuple):
    images: Tensor  # NCHW over channels-last memory, from 0 to 1
    labels: Tensor
    indices: Tensor  # in their split


class BatchRunner:
    """Hands `act` the images that `order` names, in batches of which the last may be short."""

    def __init__(
        self,
        slot: Slot,
        split: Split,
        batch: int,
        dtype: torch.dtype,
        act: Callable[[Batch], None],
        generator: torch.Generator | None = None,
        length: int | None = None,
    ) -> None:
        span = batch * slot.steps_per_call
        self.order = torch.arange(length or len(split.labels), device=slot.device)
        self.parts = self.order.split(span)

        def compile(size: int) -> tuple[Tensor, Work]:
            picked = self.order[:size].clone()  # a graph always reads the same address

            def work(count: int = size) -> None:
                indices = picked[:count]
                images = channels_first(split.images.index_select(0, indices).to(dtype).div_(255))
                columns = images, split.labels.index_select(0, indices), indices
                for some in zip(*(column.split(batch) for column in columns), strict=True):
                    act(Batch(*some))

            return picked, slot.compile(work, lambda: work(min(size, batch + size % batch)), generator)

        self.calls = {size: compile(size) for size in sorted({len(self.parts[0]), len(self.parts[-1])})[::-1]}

    def run(self, part: int) -> None:
        picked, work = self.calls[len(self.parts[part])]
        picked.copy_(self.parts[part])
        work()
