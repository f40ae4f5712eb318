"""Lets a trainer process do without a feature in which an earlier one on its device crashed.

After a CUDA fault or a failed capture, a process cannot be trusted to go on. So it names the feature that it
is about to try, and its supervisor passes that name to the next process if this one crashes.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from gecnn.cluster.messages import Attempt

KERNELS, GRAPHS = "Triton kernels", "CUDA graphs"
NO_MEMORY = ("out of memory", "allocate memory", "bad_alloc", "ALLOC_FAILED")  # each library has its words


def graph_of(network: str) -> str:
    """The feature that is one network's graph."""
    return f"a CUDA graph for {network}"


@dataclass(frozen=True)
class Fallbacks:
    crashed: Mapping[str, str] = field(default_factory=dict)  # the reason, by feature
    send: Callable[[Attempt], None] = lambda attempt: None

    @contextmanager
    def attempt(self, feature: str) -> Iterator[None]:
        """An exception leaves the attempt open, and so counts as its crash."""
        self.send(Attempt(feature))
        yield
        self.send(Attempt(None))


def is_out_of_memory(error: Exception) -> bool:
    """Which says nothing against a feature, since another program may hold the memory."""
    return "MemoryError" in type(error).__name__ or any(words in str(error) for words in NO_MEMORY)


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
