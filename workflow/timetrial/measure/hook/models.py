"""Note what reaches the script's models, and whether a backward pass follows.

During warm-up, `Module.__call__` is replaced, to find the outermost modules that the script calls.
Each of those gets a `Watcher`. After warm-up only the watchers remain, so layers cost nothing.
"""

from __future__ import annotations

import os
import sys
import weakref
from contextlib import suppress
from functools import partial, wraps
from types import FunctionType
from typing import Any, Callable

from .backward import Backward
from .events import CALL, CALL_WITHOUT_GRADIENTS, Events
from .tensors import first_input, modules_of, time_first_layer, two_sizes, why_batch_first
from .wrapping import wrap

SLOT = "_compiled_call_impl"  # since torch 2.1, a module's `__call__` calls this if it is set
COMPARED_INPUTS = 16
DATA_PARALLEL = ("DistributedDataParallel", "FullyShardedDataParallel", "FSDP", "DeepSpeedEngine")


class Models:
    def __init__(self, torch: Any, events: Events) -> None:
        self.torch = torch
        self.events = events
        self.backward = Backward(torch, events)
        self.axes: dict[int, tuple[int, str]] = {}  # of each model's batch, and how sure that is
        self.first_sums: list[float] = []  # of inputs, to compare the ranks' batches
        self.is_data_parallel = False
        self.may_read_inputs = True  # not while a CUDA graph is captured
        self.is_inside = False  # a model's call, or a compiled function
        self.is_searching = False
        self.has_compiled = False
        self.before_call: Callable[[Any], None] | None = None  # of an outermost model, in warm-up
        self.is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", _never)
        self._real_call = torch.nn.Module.__call__

    def install(self) -> None:
        self.backward.install()
        wrap(self.torch, "compile", self._compile)
        os.register_at_fork(after_in_child=partial(self.search, False))  # a loader's workers

    def search(self, is_on: bool) -> None:
        if is_on != self.is_searching:
            self.is_searching = is_on
            self._replace_call(is_on and not self.is_inside)

    def _replace_call(self, is_on: bool) -> None:
        def call(module: Any, /, *words: Any, **keys: Any) -> Any:
            if self.is_compiling():  # something has kept a reference to this function
                return self._real_call(module, *words, **keys)
            return self._find(module, words, keys)

        self.torch.nn.Module.__call__ = call if is_on else self._real_call

    def _unreplaced(self, function: Callable[..., Any], words: Any, keys: Any) -> Any:
        """Call with torch's own `__call__`. Dynamo would trace ours, and compile again later."""
        if self.torch.nn.Module.__call__ is self._real_call:
            return function(*words, **keys)
        self._replace_call(False)
        try:
            return function(*words, **keys)
        finally:
            self._replace_call(self.is_searching)

    def _find(self, module: Any, words: Any, keys: Any) -> Any:
        if next(self.torch.nn.Module.parameters(module), None) is None:  # a loss, or a transform
            return self._real_call(module, *words, **keys)
        if self.before_call and self.torch.is_grad_enabled():
            self._unreplaced(self.before_call, [module], {})
        is_new = not isinstance(vars(module).get(SLOT), Watcher)
        if is_new and self.torch.is_grad_enabled() and self.fresh_input(words, keys) is not None:
            vars(module)[SLOT] = Watcher(self, module)
            names = [type(each).__name__ for each in modules_of(module)]
            if any(name.startswith(DATA_PARALLEL) for name in names):
                self.is_data_parallel = True
        return self._unreplaced(self._real_call, (module, *words), keys)

    def fresh_input(self, words: Any, keys: Any) -> Any:
        """None for what another model has computed, and for a checkpoint's recomputation."""
        tensor = first_input(self.torch, words, keys)
        if tensor is None or tensor.grad_fn is not None or self.backward.current_pass() >= 0:
            return None
        return tensor

    def _compile(self, real: Callable[..., Any], /, *words: Any, **keys: Any) -> Any:
        """Keep Dynamo from tracing the hook, so that the script compiles as it would alone."""
        compiled = self._unreplaced(real, words, keys)
        self.has_compiled = True
        if isinstance(compiled, self.torch.nn.Module):
            for module in modules_of(compiled):
                watcher = vars(module).get(SLOT)
                if isinstance(watcher, Watcher):
                    vars(module)[SLOT] = watcher.compiled_call
        if not (isinstance(compiled, FunctionType) and words):
            return compiled

        def call(*words: Any, **keys: Any) -> Any:
            if self.is_inside:
                return compiled(*words, **keys)
            self.is_inside = True
            try:
                return self._unreplaced(compiled, words, keys)
            finally:
                self.is_inside = False

        if skip_code := getattr(sys.modules.get("torch._dynamo.eval_frame"), "skip_code", None):
            skip_code(call.__code__)
        return wraps(compiled)(call)

    def examine(self, watcher: Watcher, run: Callable[[], Any], tensor: Any, words: Any) -> Any:
        """Make a call, with the looks at it that would cost too much in a timed step."""
        if self.is_searching:
            self._note_sum(tensor)
        return run() if id(watcher) in self.axes else self._find_axis(watcher, run, tensor, words)

    def _find_axis(self, watcher: Watcher, run: Callable[[], Any], tensor: Any, words: Any) -> Any:
        """Make a model's first call, and see which size of its input a time-first layer keeps."""
        model = watcher.module()
        layer = time_first_layer(model)
        if layer is None:
            self.axes[id(watcher)] = 0, why_batch_first(model, tensor, words)
        elif layer is model:
            self.axes[id(watcher)] = 1, "known"
        else:
            self.axes[id(watcher)] = 0, "unknown"
        if layer is None or layer is model or self.has_compiled:
            return run()
        sizes = two_sizes(tensor, words)

        def note_axis(_: Any, inputs: Any) -> None:
            if inputs and getattr(inputs[0], "ndim", 0) == 3:
                batch = inputs[0].shape[1]
                if sizes.count(batch) == 1:
                    self.axes[id(watcher)] = sizes.index(batch), "known"

        with layer.register_forward_pre_hook(note_axis):
            return run()

    def _note_sum(self, tensor: Any) -> None:
        """This waits for the device, so it is done only in warm-up, and only among ranks."""
        distributed = self.torch.distributed
        has_group = distributed.is_available() and distributed.is_initialized()
        has_ranks = has_group or "WORLD_SIZE" in os.environ
        is_plain = type(tensor) is self.torch.Tensor and not (tensor.is_nested or tensor.is_meta)
        is_data = is_plain and not (tensor.requires_grad or tensor.is_complex())
        is_wanted = self.may_read_inputs and len(self.first_sums) < COMPARED_INPUTS
        if has_ranks and is_data and is_wanted:
            with suppress(RuntimeError):  # under vmap, a tensor has no value
                self.first_sums.append(tensor.sum(dtype=self.torch.float32).item())


def _never() -> bool:
    return False


class Watcher:
    """Stands between one module's `__call__` and its work."""

    def __init__(self, models: Models, module: Any) -> None:
        self.models = models
        self.module = weakref.ref(module)  # so that a deleted model is freed at once
        self.compiled_call = vars(module).get(SLOT)  # from `module.compile()`
        self.last_input: Callable[[], Any] = lambda: None

    def __call__(self, /, *words: Any, **keys: Any) -> Any:
        models = self.models
        module: Any = self.module()
        real = self.compiled_call or module._call_impl
        if models.is_inside or models.is_compiling():
            return real(*words, **keys)
        models.is_inside = True
        try:
            if not models.torch.is_grad_enabled():
                models.events.add([CALL_WITHOUT_GRADIENTS, id(self), 0, 0, 0, 0])
                return real(*words, **keys)
            tensor = models.fresh_input(words, keys)
            rows, columns = (None, None) if tensor is None else two_sizes(tensor, words)
            if type(rows) is not int or type(columns) is not int:  # a tracer's sizes are symbols
                return real(*words, **keys)
            models.backward.before_call()
            is_repeated = self.last_input() is tensor
            if not is_repeated:
                self.last_input = weakref.ref(tensor)
            place = models.events.add([CALL, id(self), rows, columns, 0, is_repeated])
            if models.is_searching or id(self) not in models.axes:
                output = models.examine(self, partial(real, *words, **keys), tensor, words)
            else:
                output = real(*words, **keys)
            if place is not None:
                models.backward.after_call(place, output)
            return output
        finally:
            models.is_inside = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the module, or a saved one, has None in place of its watcher."""
        return type(None), ()
