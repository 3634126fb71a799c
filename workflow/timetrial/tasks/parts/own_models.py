"""A model from the user's own file. docs/models.md gives the contract for each task."""

import sys
from collections.abc import Callable, Mapping
from inspect import signature
from types import ModuleType
from typing import Any

import torch
from torch import nn

from timetrial.study.errors import InputError, suggest
from timetrial.study.own_files import ModelFile
from timetrial.study.workload import Workload
from timetrial.tasks.parts.shape import Shape
from timetrial.tasks.parts.weights import read_weights

MODULE = "timetrial_own_model"


class OwnModel(nn.Module):
    def __init__(self, workload: Workload, shape: Shape) -> None:
        super().__init__()
        self.classes = shape.classes
        self.model, self.own_loss = _built(workload, shape)
        if shape.weights:
            _load(
                self.model, read_weights(shape.weights), shape.classes, workload.task == "detection"
            )

    def logits(self, inputs: torch.Tensor, **sides: int) -> torch.Tensor:
        """Checked in every pass: with too many classes, a loss would take them without a word."""
        output = self.model(inputs)
        if isinstance(output, Mapping):  # as torchvision's and transformers' models answer
            output = output.get("out", output.get("logits", output))
        if not torch.is_tensor(output) or tuple(output.shape) != tuple(sides.values()):
            given = tuple(output.shape) if torch.is_tensor(output) else f"a {type(output).__name__}"
            raise InputError(
                f"model: for an input of shape {tuple(inputs.shape)} it returns {given}, and this "
                f"task needs ({', '.join(sides)}), here {tuple(sides.values())}. Change its last "
                "layer; the function's first argument is the number of classes."
            )
        return output


def own_loss(model: nn.Module) -> Callable[..., torch.Tensor] | None:
    inner = getattr(model, "module", model)  # under DDP
    return inner.own_loss if isinstance(inner, OwnModel) else None


def builder_in(file: ModelFile) -> Callable[..., Any]:
    module = sys.modules[MODULE] = ModuleType(MODULE)
    module.__file__ = str(file.path)
    if (folder := str(file.path.absolute().parent)) not in sys.path:
        sys.path.append(folder)  # for the files beside it
    exec(compile(file.text, file.path, "exec"), vars(module))
    if not callable(function := getattr(module, file.function, None)):
        defined = [
            name
            for name, value in vars(module).items()
            if getattr(value, "__module__", "") == MODULE
        ]
        hint = suggest(file.function, defined, None if defined else "Define it.")
        raise InputError(f"model: {file.path.name} has no function '{file.function}'. {hint}")
    return function


def _built(workload: Workload, shape: Shape) -> tuple[nn.Module, Any]:
    assert workload.model_file
    function, name = builder_in(workload.model_file), workload.model_file.function
    arguments: dict[str, Any] = dict(workload.model_args)
    size: dict[str, Any] = {"image_size": shape.size}
    if workload.reads_text:
        arguments.pop("vocab_size", None)  # that is for the tokenizer
        size = {"sequence_length": workload.sequence_length}
    arguments |= {key: size[key] for key in size if key in signature(function).parameters}
    try:
        signature(function).bind(shape.classes, **arguments)
    except TypeError as error:
        raise InputError(
            f"model: '{name}' cannot take the number of classes and 'model_args' ({error}). "
            f"Write `def {name}(classes, ...)`."
        ) from None
    built = function(shape.classes, **arguments)
    model, loss = built if isinstance(built, tuple) and len(built) == 2 else (built, None)
    if not isinstance(model, nn.Module) or not (loss is None or callable(loss)):
        raise InputError(
            f"model: '{name}' returns a {type(built).__name__}. Return a torch.nn.Module, or that "
            "and a loss function."
        )
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError(f"model: '{name}' returns a model with nothing to train. Unfreeze a part.")
    if loss and any(each.requires_grad for each in getattr(loss, "parameters", list)()):
        raise InputError("model: its loss has parameters to train. Move them into the model.")
    return model, loss


def _load(
    model: nn.Module, weights: Mapping[str, torch.Tensor], classes: int, several: bool
) -> None:
    """Only a head for another number of classes may be left as it was built."""
    fitting = model.state_dict()
    for name, ours in fitting.items():
        if name in weights and weights[name].shape == ours.shape:
            fitting[name] = weights[name]
        elif name in weights and _is_head(ours, weights[name], classes, several):
            continue
        elif not name.endswith("num_batches_tracked"):
            raise InputError(
                f"weights: they have no '{name}' of shape {tuple(ours.shape)}, so they are for "
                "another model. To load only a part, do it in your function."
            )
    model.load_state_dict(fitting)


def _is_head(ours: torch.Tensor, theirs: torch.Tensor, classes: int, several: bool) -> bool:
    """A detector's has several rows for each class."""
    if not ours.ndim or ours.shape[1:] != theirs.shape[1:]:
        return False
    return len(ours) % classes == 0 if several else len(ours) == classes
