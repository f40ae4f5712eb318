"""The usual PyTorch loop: with a DataLoader, with the data on the device, and compiled."""

from collections.abc import Callable, Iterable, Iterator
from time import perf_counter

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.speed.case import Case, Timing, time_samples
from gecnn.network.assembly import Network
from gecnn.training.builders import make, plan
from gecnn.training.custom_modules import Whitening
from gecnn.training.modules import channels_first

Batches = Callable[[], Iterable[tuple[Tensor, Tensor]]]


def _place(case: Case) -> str:
    return "cuda" if case.gpu else "cpu"


def _model(network: Network, case: Case) -> nn.Module:
    model = make(plan(network, False))
    for module in model.modules():
        if isinstance(module, Whitening):
            module.filters.normal_()  # zeros would leave the rest of the network nothing to compute with
    return model.to(_place(case))


def _epochs(
    case: Case, loss: Callable[[Tensor, Tensor], Tensor], optimiser: torch.optim.Optimizer, batches: Batches
) -> Iterator[float]:
    for _ in range(case.sample_epochs):
        for images, labels in batches():
            optimiser.zero_grad()
            loss(images, labels).backward()
            optimiser.step()
        if case.gpu:
            torch.cuda.synchronize()
        yield perf_counter()


def loader(case: Case) -> Timing:
    images, labels = map(torch.from_numpy, case.data(case.sample_steps))
    # This process was spawned, so its workers would be too, and each would import torch on the clock.
    workers = {"num_workers": 4, "persistent_workers": True, "multiprocessing_context": "fork"}
    batches = DataLoader(
        TensorDataset(channels_first(images).clone(memory_format=torch.contiguous_format) / 255, labels),
        case.batch,
        shuffle=True,
        pin_memory=case.gpu,
        **workers if case.gpu else {},
    )
    next(iter(batches))  # one loader serves a whole search, so its start is not counted

    def train(network: Network) -> Iterator[float]:
        model = _model(network, case)

        def loss(*batch: Tensor) -> Tensor:
            images, labels = (column.to(_place(case), non_blocking=True) for column in batch)
            return functional.cross_entropy(model(images), labels)

        return _epochs(case, loss, torch.optim.Adam(model.parameters()), lambda: batches)

    return time_samples(case, train)


def resident(case: Case, compiling: bool = False) -> Timing:
    place = _place(case)
    images, labels = (torch.from_numpy(column).to(place) for column in case.data(case.sample_steps))
    images = images.to(torch.bfloat16 if case.half else torch.float32).div_(255)

    def batches() -> Iterator[tuple[Tensor, Tensor]]:
        for picked in torch.randperm(len(labels), device=place).split(case.batch):
            yield images.index_select(0, picked), labels[picked]

    def train(network: Network) -> Iterator[float]:
        model = _model(network, case).to(memory_format=torch.channels_last)

        def loss(images: Tensor, labels: Tensor) -> Tensor:
            with torch.autocast(place, torch.bfloat16, enabled=case.half):
                return functional.cross_entropy(model(channels_first(images)), labels)

        if compiling:
            torch.compiler.reset()  # or it would soon reach its limit of recompilations, and stop compiling
            loss = torch.compile(loss, fullgraph=True, mode="reduce-overhead" if case.gpu else None)
        return _epochs(case, loss, torch.optim.Adam(model.parameters(), fused=True), batches)

    return time_samples(case, train)


def compiled(case: Case) -> Timing:
    return resident(case, compiling=True)
