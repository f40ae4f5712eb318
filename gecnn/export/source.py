"""Writes a network's plan as the source of model.py."""

import inspect
from collections.abc import Iterator, Sequence

from gecnn.data.preprocessing import TAIL_SLOPE, Scaling
from gecnn.export.manifest import MANIFEST, WEIGHTS
from gecnn.network.assembly import Network
from gecnn.network.layers import shape_text
from gecnn.training import custom_modules
from gecnn.training.builders import ModuleSpec, plan

INDENT, WIDTH = "    ", 100
# A user's text goes in only through repr, and never into a comment or a docstring.
TEMPLATE = '''"""An image classifier found by gecnn, with {parameters:,} parameters.

    model = load()
    logits = model(images)  # float32 of (batch, {channels}, {height}, {width}): the pixels divided by 255
    label = CLASSES[logits[0].argmax()]

{manifest} says how an image file becomes such pixels.
The model needs only torch, and `load` also safetensors.
"""

from pathlib import Path

import torch
from torch import Tensor, nn

CLASSES = [
{classes}
]


{helpers}


class Model(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(
{layers}
        )


def load(path: str | Path = Path(__file__).with_name("{weights}")) -> Model:
    """The trained model, ready to predict."""
    from safetensors.torch import load_file

    model = Model().to(memory_format=torch.channels_last)
    model.load_state_dict(load_file(path))
    return model.eval()
'''
SCALE = '''

def scale(values: Tensor) -> Tensor:
    """The model's input, for raw values of (batch, channels, height, width) in the training data's units."""
    low, high = (
        torch.tensor(each, dtype=torch.float64, device=values.device)[:, None, None]
        for each in ({low}, {high})
    )
    shares = (values.double() - low) / (high - low)
    excess = shares - shares.clamp(0, 1)  # outliers are compressed
    return (shares - excess + excess.sign() * excess.abs().log1p() / {slope}).clamp(-1, 2).float()
'''


def model_source(
    network: Network, standardised: bool, classes: Sequence[str], scaling: Scaling | None = None
) -> str:
    """`scaling` is that of data which does not have 8 bits."""
    whole, (height, width, channels) = plan(network, standardised), network.input
    shapes, layers = (network.input,) * standardised + network.shapes, []
    for each, before, shape in zip(whole.arguments, (None, *shapes), shapes, strict=False):
        layers += _lines(each, 3 * INDENT)
        layers[-1] += f"  # {shape_text(shape)}" if shape != before else ""
    helpers = dict.fromkeys(each.module for each in _inside(whole) if _is_ours(each))
    scale = SCALE.format(low=list(scaling.low), high=list(scaling.high), slope=TAIL_SLOPE) if scaling else ""
    source = TEMPLATE.format(
        parameters=network.parameters,
        channels=channels,
        height=height,
        width=width,
        manifest=MANIFEST,
        weights=WEIGHTS,
        classes="\n".join(f"{INDENT}{name!a}," for name in classes),
        helpers="\n\n\n".join(inspect.getsource(module).strip() for module in helpers),
        layers="\n".join(layers),
    )
    return source + scale


def _is_ours(plan: ModuleSpec) -> bool:
    return plan.module.__module__ == custom_modules.__name__


def _inside(plan: ModuleSpec) -> Iterator[ModuleSpec]:
    yield plan
    for argument in plan.arguments:
        if isinstance(argument, ModuleSpec):
            yield from _inside(argument)


def _name(plan: ModuleSpec) -> str:
    return plan.module.__name__ if _is_ours(plan) else f"nn.{plan.module.__name__}"


def _call(plan: ModuleSpec) -> str:
    words = [_call(each) if isinstance(each, ModuleSpec) else repr(each) for each in plan.arguments]
    return f"{_name(plan)}({', '.join(words + [f'{key}={value!r}' for key, value in plan.options.items()])})"


def _lines(plan: ModuleSpec, indent: str) -> list[str]:
    line = f"{indent}{_call(plan)},"
    if len(line) <= WIDTH or not (plan.arguments and isinstance(plan.arguments[0], ModuleSpec)):
        return [line]
    inner = (line for each in plan.arguments for line in _lines(each, indent + INDENT))
    return [f"{indent}{_name(plan)}(", *inner, f"{indent}),"]
