"""A CPU that captures and replays like a CUDA graph: the same operators, on the same tensors.

A replay runs no Python of the model's, and keeps every Python number of the capture.
"""

import weakref
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from timetrial.measure.device import Cpu

READS = (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default)


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []
        self.overwritten = []

    def __torch_dispatch__(self, function, types, words=(), keys=None):
        if function in READS:
            raise RuntimeError("operation not permitted when stream is capturing")
        for argument, value in zip(function._schema.arguments, words, strict=False):
            is_written = argument.alias_info and argument.alias_info.is_write
            if is_written or argument.name.startswith("running_"):
                self.overwritten += [
                    (each, each.clone()) for each in tree_leaves(value) if torch.is_tensor(each)
                ]
        result = function(*words, **keys or {})
        if function.namespace != "profiler":
            self.calls.append((function, words, keys or {}, result))
        return result

    @torch.no_grad()
    def undo(self):
        """A real capture computes nothing."""
        for tensor, before in reversed(self.overwritten):
            tensor.data.copy_(before)

    @torch.no_grad()
    def replay(self):
        for function, words, keys, result in self.calls:
            new = function(*words, **keys)
            for old, value in zip(tree_leaves(result), tree_leaves(new), strict=True):
                if torch.is_tensor(old) and old.data_ptr() != value.data_ptr():
                    old.copy_(value)


class GraphingCpu(Cpu):
    has_graphs = True

    def new_graph_event(self):
        event = super().new_graph_event()
        self.events.append(weakref.ref(event))
        return event

    @contextmanager
    def capturing(self):
        def capture(work):
            events = self.events = []
            with Recording() as recording:
                result = work()
            recording.undo()

            def replay():
                assert all(event() for event in events), "CUDA would record a destroyed event"
                recording.replay()

            return replay, result

        yield capture
