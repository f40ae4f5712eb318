"""A model with its optimiser: one step of the paper's recipe, and predictions."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gecnn.network.assembly import Network
from gecnn.training.elu import replace_elus
from gecnn.training.modules import build, channels_first, channels_last

BETAS, EPSILON = (0.9, 0.999), 1e-7


class Learner:
    """Plain torch in float32. All parameters are views of one flat buffer, so Adam is one operation.

    No method but `weights` reads a value back from the device, so a CUDA graph can capture them.
    """

    fused = False

    def __init__(self, network: Network, learning_rate: float, generator: torch.Generator) -> None:
        self.learning_rate, self.classes = learning_rate, network.shapes[-1][0]
        model = build(network, generator)
        self.shapes = {name: channels_last(tensor).shape for name, tensor in model.named_parameters()}
        self.model, self.steps = self._adapt(network, model, generator)
        self.parameters = list(self.model.parameters())
        self.master = _flatten([parameter.detach() for parameter in self.parameters])
        self.moments = torch.zeros_like(self.master), torch.zeros_like(self.master)
        self._compute_with(self.master)

    def _adapt(
        self, network: Network, model: nn.Sequential, generator: torch.Generator
    ) -> tuple[nn.Sequential, Tensor]:
        if generator.device.type == "cpu":
            replace_elus(model)
        return model, torch.zeros((), device=generator.device)

    def _compute_with(self, flat: Tensor) -> None:
        self.working = flat
        for parameter, view in zip(self.parameters, self._split(flat), strict=True):
            parameter.data = channels_first(view)

    def _split(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([parameter.numel() for parameter in self.parameters])
        return [part.view(channels_last(p).shape) for part, p in zip(parts, self.parameters, strict=True)]

    def step(self, images: Tensor, labels: Tensor) -> None:
        gradient = _flatten(self._gradients(self.model.train()(images), labels))
        self.steps += 1
        self._update(gradient)

    def _gradients(self, logits: Tensor, labels: Tensor) -> list[Tensor]:
        return list(torch.autograd.grad(functional.cross_entropy(logits, labels), self.parameters))

    def _update(self, gradient: Tensor) -> None:
        # What torch.optim.Adam(fused=True) calls, without the second that importing its compiler takes.
        torch._fused_adam_(
            [self.master],
            [gradient],
            [self.moments[0]],
            [self.moments[1]],
            [],
            [self.steps],
            lr=self.learning_rate,
            beta1=BETAS[0],
            beta2=BETAS[1],
            weight_decay=0.0,
            eps=EPSILON,
            amsgrad=False,
            maximize=False,
        )

    @torch.no_grad()
    def logits(self, images: Tensor) -> Tensor:
        output: Tensor = self.model.eval()(images)
        return output[:, : self.classes]

    def state(self) -> dict[str, Tensor]:
        """The very tensors that a step changes."""
        return {
            "master": self.master,
            "first": self.moments[0],
            "second": self.moments[1],
            "steps": self.steps,
        }

    def load(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
        self.working.copy_(self.master)

    def weights(self) -> dict[str, Tensor]:
        """The state_dict of the plain model that `build` makes."""
        weights = {}
        for (name, shape), stored in zip(self.shapes.items(), self._split(self.master.cpu()), strict=True):
            unpadded = stored.reshape(len(stored), -1)[: shape[0], : shape[1:].numel()]
            weights[name] = channels_first(unpadded.reshape(shape)).clone(
                memory_format=torch.contiguous_format
            )
        return weights


def _flatten(tensors: list[Tensor]) -> Tensor:
    return torch.cat([channels_last(tensor).flatten() for tensor in tensors])
