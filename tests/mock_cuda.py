"""A stand-in on the CPU for torch.cuda's streams, events, graphs and memory pools.

A capture records operations and Triton launches without their effects, and a replay runs them again on the
same tensors. What CUDA or torch forbids raises an error here too.
"""

import warnings
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import pytest
import torch
from torch.torch_version import TorchVersion
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only
from triton.runtime.interpreter import InterpretedFunction

from gecnn.training.device import open_device
from gecnn.training.slots import CudaSlot
from tests.conftest import GPU

READS_BACK = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
POLLS = 2  # queries that find an event unfinished


def forbid(condition, message):
    if condition:
        raise RuntimeError(f"CUDA error: {message}")


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def address(tensor):
    return tensor.untyped_storage().data_ptr()


@dataclass(eq=False)
class Pool:
    """As in the caching allocator, a segment serves only requests that are no larger, and is kept."""

    segments: list = field(default_factory=list)
    graphs: int = 0


class Stream:
    def __init__(self, cuda):
        self.cuda, self.cached = cuda, Pool()
        self.launched = self.finished = 0  # replays
        self.workspace = 0  # cuBLAS's, counted up when it is freed
        cuda.streams.append(self)

    def record_event(self):
        return Event(self)


class Event:
    def __init__(self, stream):
        self.stream, self.launched, self.polls = stream, stream.launched, 0

    def query(self):
        self.stream.cuda.require_no_capture()
        self.polls += 1
        if self.polls > POLLS:
            self.stream.finished = max(self.stream.finished, self.launched)
        return self.stream.finished >= self.launched


class Recorder(TorchDispatchMode):
    """Runs each operation, since Python needs its outputs, and undoes them all at the end."""

    def __init__(self, graph):
        super().__init__()
        self.graph, self.storages, self.generators, self.largest = graph, {}, {}, 0

    def remember(self, arguments):
        for tensor in tensors(arguments):
            if address(tensor) not in self.storages:
                self.storages[address(tensor)] = tensor.untyped_storage(), tensor.untyped_storage().clone()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options = options or {}
        forbid(READS_BACK & {*operation.tags}, "operation not permitted when stream is capturing")
        if generator := options.get("generator"):
            self.graph.require_registered(generator)
            self.generators.setdefault(generator._cdata, (generator, generator.get_state()))
        self.remember((arguments, options))
        output = operation(*arguments, **options)
        if not operation.is_view and torch.Tag.inplace_view not in operation.tags:
            self.largest = max([self.largest, *(tensor.nbytes for tensor in tensors(output))])
            fixed = tree_map_only(torch.Tensor, torch.Tensor.detach, (arguments, options, output))
            self.graph.operations.append(partial(self.repeat, operation, *fixed))
        return output

    @staticmethod
    def repeat(operation, arguments, options, output):
        for old, new in zip(tensors(output), tensors(operation(*arguments, **options)), strict=True):
            if address(old) != address(new):
                old.copy_(new)

    def undo(self):
        for storage, content in self.storages.values():
            storage.copy_(content)
        for generator, state in self.generators.values():
            generator.set_state(state)


class Graph:
    def __init__(self, cuda):
        self.cuda, self.operations, self.registered = cuda, [], set()
        self.captured, self.launched = False, 0

    def register_generator_state(self, generator):
        if torch.__version__ >= "2.14":
            warnings.warn("register_generator_state() is deprecated", FutureWarning, stacklevel=2)
        self.registered.add(generator._cdata)

    def require_registered(self, generator):
        unknown = torch.__version__ < "2.14" and generator._cdata not in self.registered
        forbid(unknown, "attempt to increase offset for a CUDA generator not in capture mode")

    def capture_begin(self, pool=None):
        self.cuda.require_no_capture()
        forbid(self.captured, "this graph already owns a capture")
        forbid(self.cuda.current is self.cuda.streams[0], "graphs must be captured on a non-default stream")
        forbid(pool and not pool.graphs, "the pool has died with its last graph")
        self.stream, self.memory = self.cuda.current, pool or Pool()
        self.memory.graphs += 1
        self.cuda.pools.add(self.memory)
        self.cuda.recorder = Recorder(self).__enter__()

    def capture_end(self):
        forbid(self.cuda.current is not self.stream, "a capture must end on the stream it began on")
        recorder = self.cuda.end_capture()
        recorder.undo()
        for pool in self.stream.cached, self.memory:  # the warmup has asked for the same
            self.cuda.allocate(pool, recorder.largest)
        self.captured, self.workspace = True, self.stream.workspace
        self.cuda.captures += 1

    def pool(self):
        forbid(not self.captured, "pool() without a preceding successful capture")
        return self.memory

    def replay(self):
        self.cuda.require_no_capture()
        forbid(not self.captured, "replay() without a preceding successful capture")
        forbid(self.cuda.current is not self.stream, "a replay races with the work on its slot's stream")
        forbid(self.workspace != self.stream.workspace, "illegal access to a freed cuBLAS workspace")
        self.stream.launched = self.launched = self.stream.launched + 1
        for operation in self.operations:
            operation()

    def reset(self):
        self.cuda.require_no_capture()
        if self.captured:
            forbid(self.launched > self.stream.finished, "a graph's memory is reused while it runs")
            self.memory.graphs -= 1
            self.stream.workspace += torch.__version__ >= "2.14"
        self.captured, self.operations = False, []


class MockCuda:
    def __init__(self):
        self.streams, self.pools, self.loaded = [], set(), set()
        self.current, self.recorder = Stream(self), None
        self.capacity, self.peak, self.captures, self.flushes, self.dead = 2**40, 0, 0, 0, False

    @contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = before

    def require_no_capture(self):
        forbid(self.dead, "an illegal memory access was encountered")
        forbid(self.recorder, "operation not permitted when stream is capturing")

    def end_capture(self):
        recorder, self.recorder = self.recorder, None
        if recorder:
            recorder.__exit__(None, None, None)
        return recorder

    def synchronize(self):
        self.require_no_capture()
        for stream in self.streams:
            stream.finished = stream.launched

    def allocate(self, pool, size):
        if size > max(pool.segments, default=0):
            if self.memory_reserved() + size > self.capacity:
                raise torch.OutOfMemoryError("CUDA out of memory")
            pool.segments.append(size)
            self.peak = max(self.peak, self.memory_reserved())

    def memory_reserved(self):
        return sum(sum(pool.segments) for pool in (*self.pools, *(stream.cached for stream in self.streams)))

    def mem_get_info(self):
        return self.capacity - self.memory_reserved(), self.capacity

    def memory_stats_as_nested_dict(self):
        return {"num_ooms": 0}

    def empty_cache(self):
        self.synchronize()
        self.flushes += 1
        self.pools = {pool for pool in self.pools if pool.graphs}
        for stream in self.streams:
            stream.cached = Pool()

    def launch(self, run, kernel, *arguments, **options):
        forbid(self.recorder and kernel not in self.loaded, "a kernel is loaded during a capture")
        self.loaded.add(kernel)
        with _disable_current_modes():
            if self.recorder:
                self.recorder.remember(arguments)
                fixed = tree_map_only(torch.Tensor, torch.Tensor.detach, arguments)
                self.recorder.graph.operations.append(partial(run, kernel, *fixed, **options))
            run(kernel, *arguments, **options)

    def read_back(self, copy, tensor):
        """`Tensor.cpu` waits for the current stream."""
        self.current.finished = self.current.launched
        return copy(tensor)

    def install(self, monkeypatch, kernels=False):
        """From now on a GPU's trainer, or its check, gets this device."""
        for name in "stream", "synchronize", "empty_cache", "memory_reserved", "mem_get_info":
            monkeypatch.setattr(torch.cuda, name, getattr(self, name))
        monkeypatch.setattr(torch.cuda, "memory_stats_as_nested_dict", self.memory_stats_as_nested_dict)
        monkeypatch.setattr(torch.cuda, "Stream", partial(Stream, self))
        monkeypatch.setattr(torch.cuda, "CUDAGraph", partial(Graph, self))
        monkeypatch.setattr(CudaSlot, "device", torch.device("cpu"))
        run, copy = InterpretedFunction.run, torch.Tensor.cpu
        monkeypatch.setattr(InterpretedFunction, "run", lambda *a, **k: self.launch(run, *a, **k))
        monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: self.read_back(copy, tensor))
        self.device = replace(
            open_device(False, plain=True), kernels=kernels, graphs=True, platform="Mock GPU"
        )
        for module in "trainer", "device_check":
            monkeypatch.setattr(f"gecnn.training.{module}.open_device", lambda *_: self.device)
        return self


@pytest.fixture
def cuda(monkeypatch, request):
    """Its parameter, if any, is the version of torch whose rules hold."""
    if GPU:
        pytest.skip("tests/test_gpu.py runs on the real device")
    monkeypatch.setattr(torch, "__version__", TorchVersion(getattr(request, "param", torch.__version__)))
    mock = MockCuda().install(monkeypatch)
    yield mock
    mock.end_capture()
