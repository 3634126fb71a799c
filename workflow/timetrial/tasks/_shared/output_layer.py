"""A language model's output layer, for the scored tokens alone, and its loss in chunks.

The logits of a whole batch are a step's largest tensor, and prompts and padding need none.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from timetrial.data.store.examples import IGNORED

FEWEST_ROWS = 1024  # in a chunk; each chunk reads all of the layer's weights


class LeanOutput(nn.Module):
    """A model that can spare its output layer the tokens that are not scored."""

    is_lean = False
    in_chunks = False

    def allows_lean_output(self) -> bool:
        return True


def use_lean_output(model: nn.Module, *, in_chunks: bool) -> None:
    """Call it under the recipe's autocast, since it may try the model."""
    if isinstance(model, LeanOutput):
        model.is_lean = model.allows_lean_output()
        model.in_chunks = in_chunks


@torch.no_grad()
def ends_in_a_plain_layer(model: Any) -> bool:
    """Whether a Hugging Face model's logits are its output layer's of its decoder's states.

    Some models scale the states before that layer, or cap the logits after it.
    """
    layer = model.get_output_embeddings()
    decoder = model.get_decoder()
    if type(layer) is not nn.Linear or decoder is model:
        return False
    seen: dict[str, Tensor] = {}
    was_training = model.training
    with (
        torch.compiler.set_stance("force_eager"),
        decoder.register_forward_hook(lambda _, __, out: seen.update(states=out[0])),
        layer.register_forward_hook(lambda _, given, out: seen.update(given=given[0], out=out)),
    ):
        tokens = torch.ones(1, 2, dtype=torch.long, device=model.device)
        logits = model.eval()(input_ids=tokens).logits
    model.train(was_training)
    if len(seen) < 3 or seen["given"].shape != seen["states"].shape:
        return False
    is_unchanged = logits is seen["out"] and not logits._version
    return is_unchanged and _viewed(seen["given"]) is _viewed(seen["states"])


def _viewed(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


@torch.compiler.disable
def summed_loss(
    layer: nn.Module, states: Tensor, truth: Tensor, scored: int | None, in_chunks: bool
) -> Tensor:
    """At most `scored` tokens have a truth. The host gives that, so the device need not be read."""
    states = states.flatten(0, 1)
    truth = truth.flatten()
    if scored is not None:
        places = (truth == IGNORED).byte().argsort(stable=True)[: max(1, scored)]
        states = states.index_select(0, places)
        truth = truth.index_select(0, places)
    rows = max(FEWEST_ROWS, states.shape[1])
    if not in_chunks or len(states) <= rows:
        return cross_entropy(layer(states), truth, reduction="sum")
    trained = [each for each in layer.parameters() if each.requires_grad]
    return _ChunkedLoss.apply(layer, truth, rows, states, *trained)


class _ChunkedLoss(torch.autograd.Function):
    """Each chunk's gradients are found at once, so that its logits need not be kept."""

    @staticmethod
    def forward(
        context: Any, layer: nn.Module, truth: Tensor, rows: int, states: Tensor, *trained: Tensor
    ) -> Tensor:
        total = states.new_zeros((), dtype=torch.float32)
        of_states = []
        of_weights = [torch.zeros_like(each) for each in trained]
        for some, their_truth in zip(states.split(rows), truth.split(rows), strict=True):
            with torch.enable_grad():
                chunk = some.detach().requires_grad_()
                loss = cross_entropy(layer(chunk), their_truth, reduction="sum")
            of_chunk, *gradients = torch.autograd.grad(loss, [chunk, *trained])
            total += loss
            of_states.append(of_chunk)
            for summed, gradient in zip(of_weights, gradients, strict=True):
                summed += gradient
        context.save_for_backward(torch.cat(of_states), *of_weights)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *(each * gradient for each in context.saved_tensors)
