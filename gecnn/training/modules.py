"""A network as plain torch.nn: the reference, and the form of its weights."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from gecnn.network.assembly import Network
from gecnn.training.builders import make, plan


def channels_last(tensor: Tensor) -> Tensor:
    """A view of images or filters with the channels as the last axis, as they lie in memory."""
    return tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor


def channels_first(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 3, 1, 2) if tensor.ndim == 4 else tensor


class Dropout(nn.Module):
    """Draws from its own candidate's generator, where nn.Dropout would share one with all others."""

    LEVELS = 2**16

    def __init__(self, rate: float, generator: torch.Generator) -> None:
        super().__init__()
        self.dropped, self.generator = min(round(rate * self.LEVELS), self.LEVELS - 1), generator

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return input
        # Four values from each draw, since on a CPU drawing takes longer than the rest of the layer.
        draws = input.new_empty(-(-input.numel() // 4), dtype=torch.int64)
        levels = draws.random_(-(2**63), None, generator=self.generator).view(torch.int16)[: input.numel()]
        kept = torch.empty_like(channels_last(input), memory_format=torch.contiguous_format)
        torch.ge(levels.view(kept.shape), self.dropped - self.LEVELS // 2, out=kept)
        return input * channels_first(kept.mul_(self.LEVELS / (self.LEVELS - self.dropped)))


class Normalisation(nn.BatchNorm2d):
    """For images and for flat values. A lone value, which has no variance, gets the running statistics."""

    def learns_from(self, input: Tensor) -> bool:
        return self.training and input.numel() > self.num_features

    def forward(self, input: Tensor) -> Tensor:
        # Copies, since cuDNN crashes on a view of a flat buffer that is not aligned (torch's issue 195186).
        own = self.running_mean, self.running_var, self.weight.clone(), self.bias.clone()
        return nn.functional.batch_norm(input, *own, self.learns_from(input), self.momentum or 0, self.eps)


def substitute(model: nn.Module, replacement: Callable[[nn.Module], nn.Module | None]) -> None:
    for name, module in list(model.named_modules()):
        if (other := replacement(module)) is not None:
            model.set_submodule(name, other)


def build(network: Network, generator: torch.Generator, standardised: bool = False) -> nn.Sequential:
    """The network on the generator's device, with Glorot's first weights. Its input is NCHW, from 0 to 1."""

    def for_training(module: nn.Module) -> nn.Module | None:
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            return Normalisation(module.num_features)
        return Dropout(module.p, generator) if isinstance(module, nn.Dropout) else None

    with torch.device(generator.device):
        substitute(model := make(plan(network, standardised)), for_training)
    assert isinstance(model, nn.Sequential)
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.xavier_uniform_(module.weight, generator=generator)
            if module.bias is not None:
                nn.init.zeros_(module.bias)
    return model


def restore(
    network: Network, weights: Mapping[str, Tensor], standardised: bool, device: torch.device
) -> nn.Module:
    """A trained network, ready to predict."""
    with torch.device(device):
        model = make(plan(network, standardised))
    model.load_state_dict(weights)
    return model.eval()
