"""The recipe key `changes`. This is the only file of the hook that alters how a script computes.

Each change does what one line of the user's code would, notes that line, and is read back.
"""

from __future__ import annotations

import inspect
import random
import weakref
from collections.abc import Iterator
from typing import Any, Callable

from .models import SLOT, Models
from .places import Place, users_place
from .tensors import first_input, modules_of
from .torch_facts import AMPERE, allows_tf32, compiled_graphs
from .wrapping import wrap

MADE = "made"
ALREADY = "already"
FUSABLE = ("Adam", "AdamW", "SGD")
NOT_SEEN = {"workers": "no DataLoader was seen", "fused_optimizer": "no optimiser was seen"}


class Changes:
    def __init__(self, torch: Any, models: Models, settings: dict[str, Any]) -> None:
        self.torch = torch
        self.models = models
        self.wanted: list[str] = settings["changes"]
        self.workers: int = settings["workers"]
        self.pins: bool = settings["has_gpu"]
        self._states: dict[str, str] = {}
        self._edits: dict[str, list[dict[str, Any]]] = {}
        self._read_backs: dict[str, Callable[[], Any]] = {}
        self._built_at: dict[int, Place | None] = {}
        self._changed: weakref.WeakSet[Any] = weakref.WeakSet()
        self._most_workers_seen = 0
        self._shapes: dict[int, set[Any]] = {}  # that each compiled model met in warm-up

    def install(self) -> None:
        torch = self.torch
        if "workers" in self.wanted:
            wrap(torch.utils.data.DataLoader, "__init__", self._add_workers)
            wrap(torch.utils.data.dataloader._BaseDataLoaderIter, "__init__", self._note_workers)
        if "fused_optimizer" in self.wanted:
            wrap(torch.optim.Optimizer, "__init__", self._fuse)
        if set(self.wanted) - set(NOT_SEEN):
            wrap(torch.nn.Module, "__init__", self._note_building)
            self.models.before_call = self._change_model

    def start_clock(self) -> None:
        """From now on a new shape runs eagerly. A long job compiles it once, and not each epoch."""
        if self._states.get("compile") == MADE and hasattr(self.torch.compiler, "set_stance"):
            self.torch.compiler.set_stance("eager_on_recompile")

    def report(self) -> dict[str, Any]:
        """Each change's state, which is `made`, `already` or why not; and the lines to write."""
        states = {}
        for name in self.wanted:
            states[name] = self._states.get(name) or NOT_SEEN.get(name, "no model was seen")
            if states[name] == MADE and not self._read_backs[name]():
                states[name] = "it did not take effect"
        edits = {name: self._edits[name] for name in states if states[name] == MADE}
        if all(len(shapes) == 1 for shapes in self._shapes.values()):
            # Static code was timed. After a short last batch, torch would use slower code for all.
            for edit in edits.get("compile", []):
                edit["code"] = edit["code"].replace(".compile()", ".compile(dynamic=False)")
        return {"states": states, "edits": edits}

    def _made(self, name: str, place: Place | None, code: str, check: Callable[[], Any]) -> None:
        self._states[name] = MADE
        self._read_backs[name] = check
        edit = {"file": place and place.file, "line": place and place.line, "code": code}
        edits = self._edits.setdefault(name, [])
        if edit not in edits:
            edits.append(edit)

    def _not_made(self, name: str, why: str) -> None:
        self._states.setdefault(name, why)

    def _add_workers(
        self, real: Callable[..., None], loader: Any, *words: Any, **keys: Any
    ) -> None:
        given = inspect.signature(real).bind(loader, *words, **keys).arguments
        del given["self"]
        dataset = given["dataset"]
        if given.get("num_workers", 0) >= self.workers:
            self._not_made("workers", ALREADY)
        elif self._is_a_stream(dataset):
            self._not_made("workers", "each worker could repeat the samples of its stream")
        else:
            new: dict[str, Any] = {"num_workers": self.workers}
            if not hasattr(dataset, "set_epoch"):  # workers that stay would not learn the epoch
                new["persistent_workers"] = True
            if self.pins:
                new["pin_memory"] = True
            given.update(new)
            code = ", ".join(f"{key}={value}" for key, value in new.items())
            place = users_place(loader)
            self._made("workers", place, code, lambda: self._most_workers_seen >= self.workers)
        real(loader, **given)

    def _is_a_stream(self, dataset: Any) -> bool:
        """Each worker gets a copy of the dataset, with its iterators and its random generators."""
        if isinstance(dataset, self.torch.utils.data.IterableDataset):
            return True
        for value in getattr(dataset, "__dict__", {}).values():
            is_random = type(value).__name__ in ("Generator", "RandomState")
            if is_random or isinstance(value, (Iterator, random.Random)):
                return True
        inner = [getattr(dataset, "dataset", None), *getattr(dataset, "datasets", ())]
        datasets = (each for each in inner if isinstance(each, self.torch.utils.data.Dataset))
        return any(map(self._is_a_stream, datasets))

    def _note_workers(self, real: Callable[..., None], iterator: Any, loader: Any) -> None:
        self._most_workers_seen = max(self._most_workers_seen, loader.num_workers)
        real(iterator, loader)

    def _fuse(self, real: Callable[..., None], optimizer: Any, params: Any, defaults: Any) -> None:
        name = "fused_optimizer"
        kinds = tuple(getattr(self.torch.optim, each) for each in FUSABLE)
        if defaults.get("fused"):
            self._not_made(name, ALREADY)
        elif type(optimizer) not in kinds or "fused" not in defaults:
            self._not_made(name, f"torch has no fused {type(optimizer).__name__}")
        else:
            code = "fused=True, foreach=None" if defaults["foreach"] else "fused=True"
            defaults = {**defaults, "fused": True, "foreach": None}
            optimizer._step_supports_amp_scaling = True  # as its constructor would set it
            place = users_place(optimizer)
            self._made(name, place, code, lambda: optimizer.param_groups[0].get("fused"))
        real(optimizer, params, defaults)

    def _note_building(
        self, real: Callable[..., None], module: Any, *words: Any, **keys: Any
    ) -> None:
        self._built_at[id(module)] = users_place(module)
        real(module, *words, **keys)

    def _change_model(self, model: Any) -> None:
        """Before the first call of each outermost model, when the script has set it up."""
        if model in self._changed:
            return
        self._changed.add(model)
        inner = getattr(model, "_orig_mod", model)  # torch.compile's and DDP's wrappers
        place = self._built_at.get(id(getattr(inner, "module", inner)))
        weight = max(model.parameters(), key=lambda each: each.numel())
        filters = [
            layer.weight for layer in modules_of(model) if isinstance(layer, self.torch.nn.Conv2d)
        ]
        variable = place.name_of(model) if place else "model"
        if "tf32" in self.wanted:
            self._allow_tf32(place, weight)
        if "cudnn_autotune" in self.wanted:
            self._autotune(place, filters)
        if "channels_last" in self.wanted:
            self._reorder(model, variable, place, filters)
        if "compile" in self.wanted:
            self._compile(model, variable, place)
        if "bf16" in self.wanted:
            self._autocast(model, weight)

    def _allow_tf32(self, place: Place | None, weight: Any) -> None:
        torch = self.torch
        if (
            not weight.is_cuda
            or torch.version.hip
            or torch.cuda.get_device_capability()[0] < AMPERE
        ):
            self._not_made("tf32", "this device has no TF32")
        elif allows_tf32(torch.backends.cuda.matmul):
            self._not_made("tf32", ALREADY)
        else:
            torch.set_float32_matmul_precision("high")
            code = 'torch.set_float32_matmul_precision("high")'
            self._made("tf32", place, code, lambda: allows_tf32(torch.backends.cuda.matmul))

    def _autotune(self, place: Place | None, filters: list[Any]) -> None:
        cudnn = self.torch.backends.cudnn
        if not (filters and filters[0].is_cuda):
            self._not_made("cudnn_autotune", "no convolution runs on a GPU")
        elif cudnn.benchmark:
            self._not_made("cudnn_autotune", ALREADY)
        else:
            cudnn.benchmark = True
            code = "torch.backends.cudnn.benchmark = True"
            self._made("cudnn_autotune", place, code, lambda: cudnn.benchmark)

    def _reorder(self, model: Any, variable: str, place: Place | None, filters: list[Any]) -> None:
        layout = self.torch.channels_last

        def is_reordered() -> bool:
            return all(each.is_contiguous(memory_format=layout) for each in filters)

        if not filters:
            self._not_made("channels_last", "the model has no convolution of images")
        elif is_reordered():
            self._not_made("channels_last", ALREADY)
        else:
            model.to(memory_format=layout)
            code = f"{variable}.to(memory_format=torch.channels_last)"
            self._made("channels_last", place, code, is_reordered)

    def _compile(self, model: Any, variable: str, place: Place | None) -> None:
        if self.models.has_compiled and self._states.get("compile") != MADE:
            self._not_made("compile", ALREADY)
        elif not hasattr(model, SLOT):
            self._not_made("compile", "it needs torch 2.1")
        else:
            model.compile()
            compiled = vars(model)[SLOT]

            def call(*words: Any, **keys: Any) -> Any:
                if self.models.is_searching and self.torch.is_grad_enabled():
                    tensor = first_input(self.torch, words, keys)
                    self._shapes.setdefault(id(model), set()).add(getattr(tensor, "shape", None))
                return compiled(*words, **keys)

            vars(model)[SLOT] = Unsaved(call)
            self._made("compile", place, f"{variable}.compile()", compiled_graphs)

    def _autocast(self, model: Any, weight: Any) -> None:
        """The outputs are widened again, as autocast would do for the loss."""
        torch = self.torch
        device = weight.device.type
        is_on = torch.is_autocast_cpu_enabled() if device == "cpu" else torch.is_autocast_enabled()
        if is_on or weight.dtype in (torch.bfloat16, torch.float16):
            self._not_made("bf16", ALREADY)
        elif weight.dtype != torch.float32 or not hasattr(model, SLOT):
            self._not_made("bf16", "it needs weights in fp32, and torch 2.1")
        else:
            real = vars(model).get(SLOT) or model._call_impl

            def widened(tensor: Any) -> Any:
                return tensor.float() if tensor.dtype == torch.bfloat16 else tensor

            def call(*words: Any, **keys: Any) -> Any:
                if not torch.is_grad_enabled():  # the line to write is in the training loop
                    return real(*words, **keys)
                with torch.autocast(device, torch.bfloat16):
                    output = real(*words, **keys)
                return torch.utils._pytree.tree_map_only(torch.Tensor, widened, output)

            slot = vars(model)[SLOT] = Unsaved(call)
            code = f'with torch.autocast("{device}", torch.bfloat16):'
            self._made("bf16", users_place(), code, lambda: slot.calls > 1)


class Unsaved:
    """A model's changed call. A copy of the model, or a saved one, has None in its place."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self.call = call
        self.calls = 0

    def __call__(self, /, *words: Any, **keys: Any) -> Any:
        self.calls += 1
        return self.call(*words, **keys)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()
