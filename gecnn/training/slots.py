"""Where one candidate at a time trains: the CPU, or one of a GPU's streams."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext

import torch

Work = Callable[[], None]

STEPS_PER_CALL = 8  # on a GPU


class Slot:
    """The CPU, on which work is done when the call returns."""

    device = torch.device("cpu")
    steps_per_call = 1
    scoring_batches = 1  # training batches that one validation batch holds

    def __init__(self) -> None:
        self.captures = True  # whether `compile` may make graphs; the results are the same without
        self.capture_guard: Callable[[], AbstractContextManager[object]] = nullcontext

    def selected(self) -> AbstractContextManager[object]:
        return nullcontext()

    def clear(self) -> None:
        """Forget the previous candidate."""

    def release(self) -> None:
        """Also give up the memory kept for the next one, so that `torch.cuda.empty_cache` can free it."""

    def compile(self, work: Work, warmup: Work, generator: torch.Generator | None) -> Work:
        """A faster way to repeat `work`. The warmup, which may be run, meets each of its shapes."""
        return work

    def wait(self, backlog: int = 0) -> Iterator[None]:
        """Yield until at most `backlog` calls are unfinished."""
        yield


class CudaSlot(Slot):
    """A stream and a memory pool for graphs, both reused by every candidate that passes through."""

    device = torch.device("cuda")
    steps_per_call = STEPS_PER_CALL
    scoring_batches = 4

    def __init__(self) -> None:
        super().__init__()
        self.stream = torch.cuda.Stream()
        self.graphs: list[torch.cuda.CUDAGraph] = []
        self.unfinished: deque[torch.cuda.Event] = deque()
        # A pool dies with its last graph, and then crashes the next capture. So this graph outlives the rest.
        self.pool_owner: torch.cuda.CUDAGraph | None = None

    def selected(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self.stream)

    def clear(self) -> None:
        # All at once and before the next warmup: torch 2.14 frees the stream's cuBLAS workspace with any.
        while self.graphs:
            self.graphs.pop().reset()

    def release(self) -> None:
        self.clear()
        if self.pool_owner:
            self.pool_owner.reset()
        self.pool_owner = None

    def compile(self, work: Work, warmup: Work, generator: torch.Generator | None) -> Work:
        if not self.captures:
            return work
        warmup()  # loads kernels and cuDNN plans, which a capture may not do
        with self.capture_guard():
            self.pool_owner = self.pool_owner or _capture(lambda: torch.zeros(1, device=self.device))
            self.graphs.append(_capture(work, self.pool_owner, generator))
        return self.graphs[-1].replay

    def wait(self, backlog: int = 0) -> Iterator[None]:
        self.unfinished.append(self.stream.record_event())
        yield
        while len(self.unfinished) > backlog:
            if self.unfinished[0].query():
                self.unfinished.popleft()
            else:
                yield


def _capture(
    work: Callable[[], object],
    pool_owner: torch.cuda.CUDAGraph | None = None,
    generator: torch.Generator | None = None,
) -> torch.cuda.CUDAGraph:
    """On the current stream. The process must end if this fails.

    A failed capture leaves torch 2.11's allocator and generators in their capturing state for good.
    """
    graph = torch.cuda.CUDAGraph()
    if generator and torch.__version__ < "2.14":  # later versions register a generator at its first draw
        graph.register_generator_state(generator)
    # Not torch.cuda.graph, which would wait for every other slot first.
    graph.capture_begin(pool_owner.pool() if pool_owner else None)
    work()
    graph.capture_end()
    return graph
