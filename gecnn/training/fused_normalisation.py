"""Gives a plain model's batch normalisations, with their activations, to the Triton kernel."""

from torch import Tensor, nn

from gecnn.training.builders import ACTIVATIONS, make
from gecnn.training.kernels.activations import ALL_CODES
from gecnn.training.kernels.normalisation import normalise
from gecnn.training.modules import Normalisation, channels_first, channels_last

NAMES = {ACTIVATIONS[name].module: name for name in ALL_CODES}


class ActivatedNormalisation(Normalisation):
    def __init__(self, plain: Normalisation, activation: str) -> None:
        super().__init__(plain.num_features, device=plain.weight.device)
        self.activation, self.activate = activation, make(ACTIVATIONS[activation])

    def forward(self, input: Tensor) -> Tensor:
        if self.learns_from(input):
            return channels_first(normalise(channels_last(input), self, self.activation))
        output: Tensor = self.activate(super().forward(input))
        return output


def fuse_normalisations(model: nn.Module) -> None:
    """In a new model. The weights keep their names."""
    for chain in [module for module in model.modules() if isinstance(module, nn.Sequential)]:
        for place, (module, following) in enumerate(zip(list(chain), [*chain, None][1:], strict=True)):
            if isinstance(module, Normalisation):
                activation = NAMES.get(type(following)) if following else None
                chain[place] = ActivatedNormalisation(module, activation or "linear")
                if activation:
                    chain[place + 1] = nn.Identity()
