"""Varies a batch of standardised images on their device, with no value read back."""

import torch
from torch import Tensor

from gecnn.config.recipes import Augmentation
from gecnn.training.modules import channels_first, channels_last

SMALLEST_PATCH, LARGEST_PATCH = 8 / 32, 22 / 32  # of CutMix, as shares of a side


class Augmenter:
    def __init__(self, settings: Augmentation, images: int, generator: torch.Generator) -> None:
        self.settings, self.generator = settings, generator
        # Each image is mirrored in every other epoch, which beats a new draw each time (Jordan, 2024).
        self.mirrored_first = self._draw(images) < 0.5 if settings.flips else None

    def __call__(
        self, images: Tensor, targets: Tensor, indices: Tensor, epoch: Tensor, step: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`targets` has each class's share of each image."""
        images, settings = channels_last(images), self.settings
        if settings.symmetries:
            images = self._move(images, indices, epoch)
        if settings.jitter:
            images = self._recolour(images)
        if settings.cutout:
            images = images.masked_fill(self._boxes(images, len(images), settings.cutout), 0)
        if settings.cutmix:  # in every other step
            side = SMALLEST_PATCH + (LARGEST_PATCH - SMALLEST_PATCH) * self._draw(1)
            box = self._boxes(images, 1, side * (step % 2))
            images = torch.where(box, images.roll(1, 0), images)
            targets = targets.lerp(targets.roll(1, 0), box.float().mean())
        return channels_first(images), targets

    def _draw(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.generator.device)

    def _move(self, images: Tensor, indices: Tensor, epoch: Tensor) -> Tensor:
        """Shifts, with the edge reflected, mirrors and turns."""
        count, height, width, channels = images.shape
        rows, columns = self._shifted(count, height), self._shifted(count, width)
        if self.mirrored_first is not None:
            mirrored = self.mirrored_first.index_select(0, indices) ^ (epoch % 2 == 1)
            columns = torch.where(mirrored[:, None], width - 1 - columns, columns)
        if self.settings.vertical_flips:
            rows = torch.where(self._draw(count, 1) < 0.5, height - 1 - rows, rows)
        pixels = rows[:, :, None] * width + columns[:, None, :]
        if self.settings.turns:
            pixels = torch.where(self._draw(count, 1, 1) < 0.5, pixels.flip(1, 2), pixels)
            if height == width:  # a quarter turn would change any other shape
                pixels = torch.where(self._draw(count, 1, 1) < 0.5, pixels.rot90(1, (1, 2)), pixels)
        pixels = pixels.reshape(count, -1, 1).expand(-1, -1, channels)
        return images.reshape(count, -1, channels).gather(1, pixels).view(images.shape)

    def _shifted(self, count: int, side: int) -> Tensor:
        reach, device = min(round(self.settings.shifts * side), side - 1), self.generator.device
        offsets = torch.randint(-reach, reach + 1, (count, 1), generator=self.generator, device=device)
        return side - 1 - (side - 1 - (torch.arange(side, device=device) + offsets).abs()).abs()

    def _recolour(self, images: Tensor) -> Tensor:
        saturation, contrast, brightness = (
            2 * self._draw(3, len(images), 1, 1, 1) - 1
        ) * self.settings.jitter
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
