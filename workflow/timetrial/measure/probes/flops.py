"""Count the FLOPs of a model's convolutions and matrix products, with a multiply-add as two."""

import math
import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from timetrial.measure.distributed import with_divisors
from timetrial.tasks.base import Content, Task

# The edition of the way to count. Tables prefer the newest; records/older.py knows the others.
FLOP_RULES = 4
# Operators that may do far more arithmetic than they have inputs: these of torch's own, ...
HEAVY = re.compile(
    r"aten::(.*_)?(\w?\w?mm|addbmm|matmul|(tri)?linear|conv\w*|attention|rnn|lstm|gru|fft|linalg)(_|$)"
)
# ... and those of any other library, apart from these.
LIGHT = re.compile(
    r"aten::(upsample|_thnn_fused|linalg_(vector_norm|cross)|_?convert)"
    r"|(prims?|profiler|fsdp|_?c10d\w*)::|torchvision::\w*(nms|roi_)"
)
NEGLIGIBLE_SHARE = 0.001


class UncountedError(Exception):
    """Operators with real work have no formula. Their names are the arguments."""


@torch.no_grad()
def forward_flops(task: Task, model: nn.Module, content: Content) -> int:
    (content,) = with_divisors(task, model, [content])
    with _countable(model), Counter(is_backward=False) as counter:
        task.loss(model, content)
    return counter.total()


def backward_flops(
    task: Task, model: nn.Module, content: Content, autocast: torch.autocast
) -> int | None:
    """Count a real backward pass, since frozen weights make it cheaper. None if that fails."""
    (content,) = with_divisors(task, model, [content])
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    try:
        with _countable(model), autocast:
            loss = task.loss(model, content)
        with _countable(model), Counter(is_backward=True) as counter:
            torch.autograd.grad(loss, trained, allow_unused=True)  # `backward` would wake DDP
    except RuntimeError:  # unfused attention needs more memory than training did
        traceback.print_exc()
        return None
    return counter.total()


class Counter(FlopCounterMode):
    """torch's counter, which by itself counts an operator that it does not know as zero."""

    def __init__(self, is_backward: bool) -> None:
        formulas = {torch.ops.aten.convolution_backward: _convolution_backward}
        super().__init__(display=False, custom_mapping=formulas)
        self._is_backward = is_backward
        self._further_flops = 0
        self._unknown: dict[str, float] = {}  # each operator, with a guess at its most work

    def total(self) -> int:
        flops = self.get_total_flops() + self._further_flops
        if unknown := [n for n, work in self._unknown.items() if work > NEGLIGIBLE_SHARE * flops]:
            raise UncountedError(*sorted(unknown))
        return flops

    def _count_flops(self, operator: Any, out: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(operator, "_qualified_op_name", str(operator))
        is_known = operator in self.flop_registry or name in FORMULAS
        may_be_heavy = HEAVY.match(name) or not name.startswith("aten::")
        if not is_known and (not may_be_heavy or LIGHT.match(name)):
            return out
        if self._is_backward and _is_recomputing():
            return out
        if operator in self.flop_registry:
            return super()._count_flops(operator, out, args, kwargs)
        if name in FORMULAS:
            self._further_flops += FORMULAS[name](*args)
        else:
            numbers = sum(each.numel() for each in args if isinstance(each, Tensor))
            as_square_product = 2 * numbers**1.5
            self._unknown[name] = self._unknown.get(name, 0) + as_square_product
        return out


def _is_recomputing() -> bool:
    """Whether activation checkpointing is running a forward pass within the backward pass."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
    return torch.is_grad_enabled() or checkpoint.__file__ in files


@contextmanager
def _countable(model: nn.Module) -> Iterator[None]:
    """Run attention and recurrent layers as plain products, and nothing compiled."""
    with ExitStack() as stack:
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        if any(isinstance(layer, nn.RNNBase) for layer in model.modules()):
            for backend in (torch.backends.mkldnn, torch.backends.cudnn):
                stack.callback(setattr, backend, "enabled", backend.enabled)
                backend.enabled = False  # type: ignore[attr-defined]
        yield


def _convolution_backward(
    gradient: Sequence[int], image: Sequence[int], weight: Sequence[int], *rest: Any, **_: Any
) -> int:
    """One forward pass for each gradient that is wanted. torch's own formula ignores groups."""
    *_others, is_transposed, _padding, _groups, wanted = rest
    positions = math.prod((image if is_transposed else gradient)[2:])
    return 2 * image[0] * positions * math.prod(weight) * sum(wanted[:2])


def _grouped_product(left: Tensor, right: Tensor, *_: Any) -> int:
    """The experts of a mixture. Each row meets the weights of one expert."""
    if left.ndim == 3 and right.ndim == 2:  # the columns are grouped, and not the rows
        return 2 * left.shape[1] * right.numel()
    return 2 * left.numel() * right.shape[-1]


def _added_product(_: Tensor, left: Tensor, right: Tensor) -> int:
    return 2 * left.numel() * right.shape[-1]


FORMULAS: dict[str, Callable[..., int]] = {
    "aten::_grouped_mm": _grouped_product,
    "transformers::grouped_mm_fallback": _grouped_product,
    "transformers::grouped_mm_fallback_backward": lambda *args: 2 * _grouped_product(*args),
    "aten::mv": lambda *args: 2 * args[0].numel(),
    "aten::addmv": lambda *args: 2 * args[1].numel(),
    "aten::addmm_": _added_product,
    "aten::baddbmm_": _added_product,
    "aten::addbmm": _added_product,
}
