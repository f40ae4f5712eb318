"""Varies a batch of standardised images on their device, with no value read back."""

import torch
from torch import Tensor

from gecnn.training.modules import channels_first, channels_last

# Each level adds to the one before. Lengths are shares of an image's side.
LEVELS = OFF, SHIFTS, CUTOUT, FULL = "off", "shifts", "cutout", "full"
SHIFT = {OFF: 0, SHIFTS: 2 / 32, CUTOUT: 4 / 32, FULL: 4 / 32}
HOLE, SMALLEST_PATCH, LARGEST_PATCH = 12 / 32, 8 / 32, 22 / 32
JITTER = 0.2


class Augmenter:
    def __init__(self, level: str, flips: bool, images: int, generator: torch.Generator) -> None:
        self.level, self.generator = level, generator
        # Each image is mirrored in every other epoch, which beats a new draw each time (Jordan, 2024).
        self.mirrored_first = self._draw(images) < 0.5 if flips else None

    def __call__(
        self, images: Tensor, targets: Tensor, indices: Tensor, epoch: Tensor, step: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`targets` has each class's share of each image."""
        images = channels_last(images)
        if self.level != OFF or self.mirrored_first is not None:
            images = self._move(images, indices, epoch)
        if self.level == FULL:
            images = self._recolour(images)
        if self.level in (CUTOUT, FULL):
            images = images.masked_fill(self._boxes(images, len(images), HOLE), 0)
        if self.level == FULL:  # CutMix, in every other step
            side = SMALLEST_PATCH + (LARGEST_PATCH - SMALLEST_PATCH) * self._draw(1)
            box = self._boxes(images, 1, side * (step % 2))
            images = torch.where(box, images.roll(1, 0), images)
            targets = targets.lerp(targets.roll(1, 0), box.float().mean())
        return channels_first(images), targets

    def _draw(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.generator.device)

    def _move(self, images: Tensor, indices: Tensor, epoch: Tensor) -> Tensor:
        """Shifts, with the edge reflected, and mirrors."""
        count, height, width, channels = images.shape
        rows, columns = self._shifted(count, height), self._shifted(count, width)
        if self.mirrored_first is not None:
            mirrored = self.mirrored_first.index_select(0, indices) ^ (epoch % 2 == 1)
            columns = torch.where(mirrored[:, None], width - 1 - columns, columns)
        pixels = (rows[:, :, None] * width + columns[:, None, :]).view(count, -1, 1)
        return (
            images.reshape(count, -1, channels).gather(1, pixels.expand(-1, -1, channels)).view(images.shape)
        )

    def _shifted(self, count: int, side: int) -> Tensor:
        reach, device = round(SHIFT[self.level] * side), self.generator.device
        offsets = torch.randint(-reach, reach + 1, (count, 1), generator=self.generator, device=device)
        return side - 1 - (side - 1 - (torch.arange(side, device=device) + offsets).abs()).abs()

    def _recolour(self, images: Tensor) -> Tensor:
        saturation, contrast, brightness = (2 * self._draw(3, len(images), 1, 1, 1) - 1) * JITTER
        grey = images.mean(3, keepdim=True)
        return torch.lerp(grey, images, 1 + 2 * saturation).mul_(1 + contrast).add_(2 * brightness)

    def _boxes(self, images: Tensor, count: int, share: float | Tensor) -> Tensor:
        """Masks, each of a box that lies wholly inside the image."""
        spans = []
        for side in images.shape[1:3]:
            length = (share * side + 0.5) // 1
            cells = (
                torch.arange(side, device=images.device)
                - (self._draw(count, 1) * (side - length + 1)).floor()
            )
            spans.append((cells >= 0) & (cells < length))
        return spans[0][:, :, None, None] & spans[1][:, None, :, None]
