"""Compares each Triton kernel, forward and backward, with plain PyTorch in float64 on the CPU.

Each tile size is a program of its own, which a compiler or a GPU may get wrong alone, so all are tried.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, product

import torch
from torch import Tensor, nn
from torch.nn import functional

from gecnn.network.assembly import assemble
from gecnn.training.builders import ACTIVATIONS, make, plans
from gecnn.training.comparison import Comparison
from gecnn.training.device import Device
from gecnn.training.fused import ALIGNED, POOLS
from gecnn.training.kernels.activations import ALL_CODES, CODES
from gecnn.training.kernels.adam import adam_step
from gecnn.training.kernels.dropout import dropout
from gecnn.training.kernels.loss import loss_gradient
from gecnn.training.kernels.normalisation import normalise
from gecnn.training.kernels.patches import patch_convolution
from gecnn.training.kernels.stem import apply_stem
from gecnn.training.kernels.sums import column_sums
from gecnn.training.kernels.tail import Tail, apply_tail
from gecnn.training.modules import channels_first, channels_last
from gecnn.training.paper import BETAS, EPSILON

TOLERANCE = 0.02  # of a tensor's largest error, over its largest value; bfloat16 rounds by up to 0.004
WIDTHS = 16, 32, 128  # one for each tile size; the last takes two tiles
STEM_WIDTHS = 16, 32, 64, 128
WINDOW = 5, 3  # of the first convolution

Pairs = Iterator[tuple[Tensor, Tensor]]  # a kernel's result, and the reference's


class Inputs:
    """Multiples of 1/16, which bfloat16 holds exactly. So both sides find the same maxima and signs."""

    def __init__(self, device: Device, seed: int) -> None:
        self.device, self.generator = device, torch.Generator().manual_seed(seed)

    def draw(self, *shape: int) -> Tensor:
        return torch.randint(-32, 33, shape, generator=self.generator).double() / 16

    def placed(self, tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        copy = tensor.detach().to(self.device.place, dtype or self.device.precision)
        return copy.requires_grad_(tensor.requires_grad)

    def both(self, *shape: int, dtype: torch.dtype | None = None) -> tuple[Tensor, Tensor]:
        """The same leaf for the kernel and for the reference."""
        plain = self.draw(*shape).requires_grad_()
        return self.placed(plain, dtype), plain

    def differentiated(self, ours: Tensor, plain: Tensor, *leaves: Sequence[Tensor]) -> Pairs:
        """Two outputs, and their gradients for each pair of leaves."""
        gradient, (our_leaves, plain_leaves) = self.draw(*plain.shape), zip(*leaves, strict=True)
        yield ours, plain
        yield from zip(
            torch.autograd.grad(ours, our_leaves, self.placed(gradient)),
            torch.autograd.grad(plain, plain_leaves, gradient),
            strict=True,
        )


def plain_tail(input: Tensor, tail: Tail) -> Tensor:
    """The plain model's activation and pooling, over NHWC."""
    output: Tensor = make(ACTIVATIONS[tail.activation])(channels_first(input))
    for kind in (kind for kind, pool in POOLS.items() if pool == tail.pool):
        network = assemble([f"{kind} {tail.window} {tail.padding} Dense 1"], tuple(input.shape[1:]), 1)
        output = make(plans(network.nodes)[0])(output)
    return channels_last(output)


def _first_convolution(inputs: Inputs, filters: int) -> tuple[Tensor, tuple[Tensor, Tensor], Tensor]:
    """The images, the padded rows of filters, and the reference's output."""
    images, length = inputs.draw(2, 13, 11, 3) / 8, WINDOW[0] * WINDOW[1] * 3
    rows = functional.pad(inputs.draw(filters, length), (0, -length % ALIGNED)).requires_grad_()
    weight = channels_first(rows[:, :length].view(filters, *WINDOW, 3))
    output = channels_last(functional.conv2d(channels_first(images), weight))
    return inputs.placed(images), (inputs.placed(rows), rows), output


def _stem(inputs: Inputs) -> Pairs:
    for filters, activation, padding in zip(STEM_WIDTHS, CODES, cycle(("same", "valid")), strict=False):
        images, rows, convolved = _first_convolution(inputs, filters)
        bias, tail = inputs.both(filters), Tail(activation, POOLS["MaxPooling2D"], (2, 2), padding)
        ours = apply_stem(images, rows[0], bias[0], WINDOW, tail)
        yield from inputs.differentiated(ours, plain_tail(convolved + bias[1], tail), rows, bias)


def _patches(inputs: Inputs) -> Pairs:
    images, rows, convolved = _first_convolution(inputs, 32)
    yield from inputs.differentiated(patch_convolution(images, rows[0], WINDOW), convolved, rows)


def _tail(inputs: Inputs) -> Pairs:
    shapes = product(WIDTHS, (None, *POOLS))
    for (channels, kind), activation, padding in zip(shapes, cycle(CODES), cycle(("same", "valid"))):
        input, bias = inputs.both(2, 7, 5, channels), inputs.both(channels)
        tail = Tail(activation, POOLS[kind], (3, 2), padding) if kind else Tail(activation)
        ours = apply_tail(input[0], bias[0], tail)
        yield from inputs.differentiated(ours, plain_tail(input[1] + bias[1], tail), input, bias)


def _dropout(inputs: Inputs) -> Pairs:
    input, key, rate = inputs.both(3, 80, 128), torch.tensor(2**61, device=inputs.device.place), 0.25
    ours, later = (dropout(input[0], rate, key, key.new_tensor(step, dtype=torch.int32)) for step in (1, 2))
    kept, kept_later, possible = ours.cpu() != 0, later.cpu() != 0, input[1] != 0
    yield ours, input[1] * kept / (1 - rate)
    (gradient,) = torch.autograd.grad(ours, input[0], torch.ones_like(ours))
    yield gradient.cpu() * possible, kept / (1 - rate)
    yield kept[possible].double().mean(), torch.tensor(1 - rate)
    yield kept_later[kept].double().mean(), torch.tensor(1 - rate)


def _loss(inputs: Inputs) -> Pairs:
    logits, labels = inputs.both(37, ALIGNED), torch.randint(10, (37,), generator=inputs.generator)
    (plain,) = torch.autograd.grad(functional.cross_entropy(logits[1][:, :10], labels), logits[1])
    yield loss_gradient(logits[0].detach(), labels.to(inputs.device.place), 10), plain


def _adam(inputs: Inputs) -> Pairs:
    plain = torch.zeros(1040, dtype=torch.float64)
    working, master, first, second = (inputs.placed(plain, dtype) for dtype in (None, *[torch.float32] * 3))
    moments = torch.zeros_like(plain), torch.zeros_like(plain)
    for step in 1, 2, 3:
        gradient, steps = inputs.draw(len(plain)), master.new_tensor(step, dtype=torch.int32)
        adam_step(master, working, inputs.placed(gradient), (first, second), steps, 0.01, BETAS, EPSILON)
        moments[0].lerp_(gradient, 1 - BETAS[0])
        moments[1].lerp_(gradient.square(), 1 - BETAS[1])
        mean, square = (moment / (1 - beta**step) for moment, beta in zip(moments, BETAS, strict=True))
        plain -= 0.01 * mean / (square.sqrt() + EPSILON)
    yield from zip((master, working, first, second), (plain, plain, *moments), strict=True)


def _sums(inputs: Inputs) -> Pairs:
    matrix = inputs.draw(300, 48)
    for source, target in product((inputs.device.precision, torch.float32), repeat=2):
        yield column_sums(inputs.placed(matrix, source), target), matrix.sum(0)


def _normalisation(inputs: Inputs) -> Pairs:
    for activation, channels in zip(ALL_CODES, cycle(WIDTHS)):
        input, ours = inputs.both(2, 7, 5, channels), nn.BatchNorm2d(channels, device=inputs.device.place)
        plain = nn.BatchNorm2d(channels, dtype=torch.float64)
        for name in "weight", "bias":
            for norm, values in zip((ours, plain), inputs.both(channels, dtype=torch.float32), strict=True):
                setattr(norm, name, nn.Parameter(values.detach()))
        yield from inputs.differentiated(
            normalise(input[0] + 1, ours, activation),
            plain_tail(channels_last(plain(channels_first(input[1] + 1))), Tail(activation)),
            *(input, (ours.weight, plain.weight), (ours.bias, plain.bias)),
        )
        yield from zip(list(ours.buffers())[:2], list(plain.buffers())[:2], strict=True)


CASES: dict[str, Callable[[Inputs], Pairs]] = {
    "sums": _sums,
    "normalisation": _normalisation,
    "tail": _tail,
    "stem": _stem,
    "patches": _patches,
    "dropout": _dropout,
    "loss": _loss,
    "adam": _adam,
}
# The paper's recipe also trains networks with normalisations.
USED = {"paper": tuple(CASES), "modern": ("sums", "normalisation")}


def compare_kernel(name: str, device: Device, seed: int = 0) -> Comparison:
    errors = [
        (ours.detach().cpu().double() - plain.detach()).abs().max() / plain.detach().abs().max()
        for ours, plain in CASES[name](Inputs(device, seed))
    ]
    return Comparison(f"the {name} kernel", float(torch.stack(errors).max()), TOLERANCE)
