"""Where one candidate at a time trains: the CPU, or one of a GPU's streams."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext

import torch

Work = Callable[[], None]


class Slot:
    """The CPU, on which work is done when the call returns."""

    device = torch.device("cpu")
    steps_per_call = 1
    scoring_batches = 1  # training batches that one validation batch holds

    def selected(self) -> AbstractContextManager[object]:
        return nullcontext()

    def clear(self) -> None:
        """Forget the previous candidate."""

    def compile(self, work: Work, rehearsal: Work, generator: torch.Generator | None) -> Work:
        """A faster way to repeat `work`. The rehearsal, which may be run, meets each of its shapes."""
        return work

    def settle(self, backlog: int = 0) -> Iterator[None]:
        """Yield until at most `backlog` calls are unfinished."""
        yield


class CudaSlot(Slot):
    """A stream and a memory pool for graphs, both reused by every candidate that passes through."""

    device = torch.device("cuda")
    steps_per_call = 8
    scoring_batches = 4

    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()
        self.graphs: list[torch.cuda.CUDAGraph] = []
        self.unfinished: deque[torch.cuda.Event] = deque()
        # A pool dies with its last graph, and then crashes the next capture.
        self.keeper = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.keeper, stream=self.stream):
            torch.zeros(1, device=self.device)

    def selected(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self.stream)

    def clear(self) -> None:
        # All at once and before the next rehearsal: torch 2.14 frees the stream's cuBLAS workspace with any.
        while self.graphs:
            self.graphs.pop().reset()

    def compile(self, work: Work, rehearsal: Work, generator: torch.Generator | None) -> Work:
        rehearsal()  # loads kernels and cuDNN plans, which a capture may not do
        graph = torch.cuda.CUDAGraph()
        if generator:
            graph.register_generator_state(generator)
        # Not torch.cuda.graph, which would wait for every other slot first.
        graph.capture_begin(self.keeper.pool())
        work()
        graph.capture_end()
        self.graphs.append(graph)
        return graph.replay

    def settle(self, backlog: int = 0) -> Iterator[None]:
        self.unfinished.append(self.stream.record_event())
        yield
        while len(self.unfinished) > backlog:
            if self.unfinished[0].query():
                self.unfinished.popleft()
            else:
                yield
