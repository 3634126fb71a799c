"""Build a model without holding its weights, and make each of them later, one at a time.

On the meta device, initialisation would draw no random numbers, so a sharded model would get other
weights than a plain one. Here it draws them all, and notes how to draw them again. Until then a
large tensor is only address space that has never been written, which costs no memory.
"""

import mmap
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
SMALLEST = 2**14  # numbers in a deferred tensor
EMPTY = (aten.empty, aten.empty_like, aten.empty_strided)
OVERWRITING = (aten.normal_, aten.uniform_, aten.zero_, aten.fill_, aten.copy_)


@dataclass
class Write:
    """One call that has changed a tensor in place."""

    operator: Any
    view: Tensor  # on the meta device: the part of the storage that was written, and its type
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    random_state: Tensor | None = None

    def repeat_on(self, storage: torch.UntypedStorage) -> None:
        with torch.random.fork_rng(devices=[]):
            if self.random_state is not None:
                torch.set_rng_state(self.random_state)
            self.operator(_like(self.view, storage), *self.args, **self.kwargs)


class DeferredWeights(TorchDispatchMode):
    """Within it, whatever reads a deferred tensor gets a passing copy with the right values."""

    def __init__(self, *, has_values: bool = True) -> None:
        super().__init__()
        self._has_values = has_values  # or only the shapes are wanted
        self._writes = WeakKeyDictionary[torch.UntypedStorage, list[Write]]()
        self._shared = mmap.mmap(-1, 1)
        os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # its threads would be outside this mode

    def value(self, tensor: Tensor) -> Tensor:
        """The tensor with its values, in new memory if it is deferred."""
        writes = self._writes_to(tensor)
        if writes is None:
            return tensor
        storage = torch.UntypedStorage(tensor.untyped_storage().nbytes())
        for write in writes:
            write.repeat_on(storage)
        return _like(tensor, storage)

    def fill_all_but(self, weights: Iterable[Tensor]) -> None:
        """Give every other tensor its values in place, since nothing else will ask for them."""
        kept = {weight.untyped_storage() for weight in weights}
        for storage in set(self._writes) - kept:
            self._fill(storage)

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if operator.overloadpacket in EMPTY:
            return self._deferred(self._empty(operator, args, kwargs))
        if operator.is_view:
            return operator(*args, **kwargs)
        if operator is aten._to_copy.default and _is_mapped_from_a_file(args[0]):
            result = self._deferred(torch.empty_like(args[0], dtype=kwargs.get("dtype")))
            return self._write(aten.copy_.default, result, (args[0],), {})
        if not operator._schema.is_mutable:
            args, kwargs = tree_map_only(Tensor, self.value, (args, kwargs))
            return operator(*args, **kwargs)
        tensors = list(filter(torch.is_tensor, tree_leaves((args, kwargs))))
        if len(tensors) == 1 and args and args[0] is tensors[0] and not kwargs.get("generator"):
            return self._write(operator, args[0], args[1:], kwargs)
        for tensor in tensors:
            if self._writes_to(tensor) is not None:
                self._fill(tensor.untyped_storage())
        return operator(*args, **kwargs)

    def _empty(self, operator: Any, args: Any, kwargs: Any) -> Tensor:
        """Without values, all large tensors share one address space, which `ulimit -v` limits."""
        like = args[0].device if torch.is_tensor(args[0]) else "cpu"
        if not self._has_values and torch.device(kwargs.get("device") or like).type == "cpu":
            shape = operator(*args, **kwargs | {"device": "meta"})
            if shape.is_floating_point() and shape.numel() >= SMALLEST:
                nbytes = shape.untyped_storage().nbytes()
                if len(self._shared) < nbytes:
                    self._shared = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
                space = torch.frombuffer(self._shared, dtype=torch.uint8, count=nbytes)
                return _like(shape, space.untyped_storage())
        return operator(*args, **kwargs)

    def _deferred(self, tensor: Tensor) -> Tensor:
        if tensor.is_cpu and tensor.is_floating_point() and tensor.numel() >= SMALLEST:
            self._writes[tensor.untyped_storage()] = []
        return tensor

    def _writes_to(self, tensor: Tensor) -> list[Write] | None:
        return (
            self._writes.get(tensor.untyped_storage()) if tensor.layout == torch.strided else None
        )

    def _write(self, operator: Any, tensor: Tensor, args: Any, kwargs: Any) -> Tensor:
        writes = self._writes_to(tensor)
        if writes is None or torch.Tag.inplace_view in operator.tags:
            return operator(tensor, *args, **kwargs)
        nbytes = tensor.untyped_storage().nbytes()
        if not self._has_values:
            writes[:] = [Write(aten.zero_.default, _whole(nbytes), (), {})]
            return tensor
        view = _like(tensor, torch.UntypedStorage(nbytes, device="meta"))
        write = Write(operator, view, args, kwargs)
        if torch.Tag.nondeterministic_seeded in operator.tags:
            write.random_state = torch.get_rng_state()
            operator(_like(tensor, torch.UntypedStorage(nbytes)), *args, **kwargs)
        if operator.overloadpacket in OVERWRITING and tensor.nbytes == nbytes:
            writes.clear()
        writes.append(write)
        return tensor

    def _fill(self, storage: torch.UntypedStorage) -> None:
        for write in self._writes.pop(storage):
            write.repeat_on(storage)


def _like(tensor: Tensor, storage: torch.UntypedStorage) -> Tensor:
    """The same view of another storage."""
    empty = torch.empty(0, dtype=tensor.dtype, device=storage.device)
    return empty.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _whole(nbytes: int) -> Tensor:
    return torch.empty(nbytes, dtype=torch.uint8, device="meta")


def _is_mapped_from_a_file(tensor: Tensor) -> bool:
    """As pretrained weights are, until they are converted to another type."""
    return tensor.is_cpu and not tensor.untyped_storage().resizable()
