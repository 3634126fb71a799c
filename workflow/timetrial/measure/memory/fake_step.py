"""Take one real training step on fake tensors, which have shapes and types but no values."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, cast
from unittest.mock import patch

import numpy as np
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from timetrial.data.store.examples import Examples, Selection
from timetrial.launch.config import RunConfig
from timetrial.measure.deferred import DeferredWeights
from timetrial.measure.device import Cpu
from timetrial.measure.input.order import Batch
from timetrial.measure.layers import use_fast_layers
from timetrial.measure.memory.ledger import Ledger
from timetrial.measure.recipes import DTYPES, Choices
from timetrial.measure.sharding import checkpoint_activations
from timetrial.measure.step import Trainer
from timetrial.measure.timing import PhaseTimer
from timetrial.measure.weights import cast_statistics, held_dtype, set_attention
from timetrial.measure.world import World
from timetrial.tasks._shared.output_layer import use_lean_output
from timetrial.tasks.base import Content, ExampleTask, as_tensors, load_task

# Of the operators that CUDA's autocast runs in fp32 (ATen/autocast_mode.h), those that models use.
IN_FP32_ON_A_GPU = (
    "__pow__ cumsum exp group_norm interpolate layer_norm log log_softmax logsumexp pow reciprocal "
    "rms_norm rsqrt softmax softplus sum"
)


def outline_of(config: RunConfig, *, has_values: bool = False) -> nn.Module:
    """The model, with large weights that have never been written, and so take no memory."""
    wanted = replace(config.model, weights=None)
    if wanted.auto:
        wanted = replace(wanted, auto=replace(wanted.auto, pretrained=False))
    mode = nullcontext() if has_values else DeferredWeights(has_values=False)
    with mode, torch.random.fork_rng(devices=[]):
        model = load_task(config.task).build(wanted).train()
    is_pretrained = config.model.auto and config.model.auto.pretrained
    if is_pretrained and (freeze := getattr(model, "freeze_as_pretrained", None)):
        freeze()
    return model


def fake_step(model: nn.Module, config: RunConfig, choices: Choices, is_gpu: bool) -> Ledger:
    """The step is that of one process on the CPU. The model is of no use afterwards."""
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    cast_statistics(model, choices)
    _make_fake(model, mode, choices)
    return _step(model, config, choices, is_gpu, lambda: _fake_batch(config, mode))


def real_step(config: RunConfig, choices: Choices, is_gpu: bool, samples: int) -> Ledger:
    """For a detector, whose shapes depend on its values: a step on that many blank images."""
    batch = partial(load_task(config.task).blank_batch, samples, config.model.shape, training=True)
    whole = replace(config.training, micro_batch=samples, batch_size=samples * config.ranks)
    with torch.random.fork_rng(devices=[]):
        model = outline_of(config, has_values=True)
        return _step(model, replace(config, training=whole), choices, is_gpu, batch)


def _step(
    model: nn.Module,
    config: RunConfig,
    choices: Choices,
    is_gpu: bool,
    batch: Callable[[], Content],
) -> Ledger:
    if choices.activation_checkpointing:
        checkpoint_activations(model)
    if choices.attention and config.model.auto:  # the fused ones all keep about as much
        set_attention(model, "eager" if choices.attention == "eager" else "sdpa")
    if choices.fast_layers:
        use_fast_layers(model, on_cpu=not is_gpu)
    in_chunks = choices.precision != "fp16"
    if choices.precision == "fp16":  # which has as many bytes, and reads no loss to scale it
        choices = replace(choices, precision="bf16")
    world = World(Cpu(torch.device("cpu")))
    if choices.fast_layers:
        with choices.autocast(world.device):
            use_lean_output(model, in_chunks=in_chunks)
    task = load_task(config.task)
    trainer = Trainer(task, model, config.training, choices, world, PhaseTimer(world.device))
    for group in trainer.optimizer.param_groups:
        group["foreach"] = (is_gpu and not choices.fused_optimizer) or None  # as torch would choose

    ledger = Ledger()
    ledger.mark([*model.parameters(), *model.buffers()], "weights")
    for weight in filter(lambda each: each.requires_grad, model.parameters()):
        weight.register_post_accumulate_grad_hook(lambda w: ledger.mark([w.grad], "gradients"))
    trainer.optimizer.register_step_pre_hook(lambda *_: setattr(ledger, "kind", "update"))
    # A second micro-batch meets the first one's gradients, and later ones add nothing new.
    training = config.training
    parts = min(2, training.batch_size // config.ranks // training.micro_batch)
    step = [Batch(batch(), [], 0) for _ in range(parts)]
    ledger.mark((tensor for each in step for tensor in each.tensors()), "activations")
    with ledger, _as_on_the_device(is_gpu):
        if choices.uses_fsdp:  # the update is then on shards
            trainer.backward(step)
        else:
            trainer.step(step, lr=0)
    for state in trainer.optimizer.state.values():
        ledger.mark(state.values(), "optimizer")
    return ledger


def _make_fake(model: nn.Module, mode: FakeTensorMode, choices: Choices) -> None:
    fakes = {}
    with mode:
        for weight in model.parameters():
            dtype = held_dtype(weight, choices)
            if choices.gather_dtype and weight.is_floating_point():
                dtype = DTYPES[choices.gather_dtype]
            dtype = torch.bfloat16 if dtype == torch.float16 else dtype
            fakes[weight] = nn.Parameter(
                torch.empty(weight.shape, dtype=dtype), weight.requires_grad
            )
    for layer in model.modules():
        for name, weight in list(layer.named_parameters(recurse=False, remove_duplicate=False)):
            setattr(layer, name, fakes[weight])


def _fake_batch(config: RunConfig, mode: FakeTensorMode) -> Content:
    """One micro-batch of the longest samples. Masks stay real, since models look at them."""
    task = load_task(config.task)
    samples = config.training.micro_batch
    if config.info.modality.has_pixels:
        one = task.blank_batch(1, config.model.shape, training=True)
        with mode:
            return {k: torch.empty(samples, *v.shape[1:], dtype=v.dtype) for k, v in one.items()}
    if config.is_padded and config.store:
        split = Examples(config.store, "train")
        longest = Selection(split, np.zeros(samples, int), np.arange(len(split)))
        return as_tensors(cast(ExampleTask, task).arrays(longest))
    return task.blank_batch(samples, config.model.shape, training=True)


@contextmanager
def _as_on_the_device(is_gpu: bool) -> Iterator[None]:
    """Replace the functions that keep other tensors on a GPU, or that need values."""
    attend = functional.scaled_dot_product_attention

    def without_dropout(
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0,
        *more: Any,
        **keys: Any,
    ) -> torch.Tensor:
        """On a CPU, only that has a kernel that does not keep the matrix of scores."""
        mask = None if attn_mask is None else attn_mask.detach()  # nor has one with gradients
        return attend(query, key, value, mask, 0.0, *more, **keys)

    def dropout(
        input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Any:
        return torch.native_dropout(input, p, True)[0] if training and p else input

    with ExitStack() as stack:
        if is_gpu:
            changes: dict[str, Any] = {
                "scaled_dot_product_attention": without_dropout,
                "dropout": dropout,
            }
            stack.enter_context(patch.multiple(functional, **changes))
            for owner, name in product([torch, torch.Tensor, functional], IN_FP32_ON_A_GPU.split()):
                if function := getattr(owner, name, None):
                    stack.enter_context(patch.object(owner, name, _in_fp32(function)))
        stack.enter_context(patch.object(torch, "ctc_loss", lambda scores, *_: scores.mean()))
        yield


def _in_fp32(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    def call(*args: Any, **kwargs: Any) -> torch.Tensor:
        if torch.is_autocast_enabled("cpu") and not kwargs.get("dtype"):
            args, kwargs = tree_map_only(torch.Tensor, _widened, (args, kwargs))
        return function(*args, **kwargs)

    return call


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor
