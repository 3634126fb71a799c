"""Empty the queues of a loader's workers before the clock starts.

They fill during the slow first steps, and batches that were made then are not the loader's pace.
So the loader orders nothing until it has given them all, and then starts afresh on a warm model.
"""

from __future__ import annotations

import weakref
from typing import Any, Callable

from .wrapping import wrap_method


class Queues:
    def __init__(self) -> None:
        self._used: weakref.WeakSet[Any] = weakref.WeakSet()  # the iterators of this step
        self._held: weakref.WeakSet[Any] = weakref.WeakSet()
        self._batches_left: dict[int, int] = {}  # to give, until each worker has made a new one
        self._class: Any = ()
        self._has_held = False
        self.is_settled = False

    def install(self, iterator_class: Any) -> None:
        if hasattr(iterator_class, "_try_put_index"):
            self._class = iterator_class
            wrap_method(iterator_class, "_try_put_index", self._order_unless_held)

    def begin_again(self) -> None:
        self._has_held = self.is_settled = False

    def end_step(self, steps_left: int) -> None:
        """Call it in warm-up. `steps_left` are those that the warm-up has in any case."""
        used = list(self._used)
        self._used.clear()
        needed = max((_depth(each) + each._num_workers for each in used), default=0)
        if not self._has_held and steps_left <= needed:
            self._has_held = True
            self._batches_left = {id(each): each._num_workers for each in used}
            self._held.update(used)
        elif self._has_held:  # another iterator has started afresh, and one that is unused is over
            still_used = set(map(id, used))
            self._batches_left = {k: v for k, v in self._batches_left.items() if k in still_used}
        self.is_settled = self._has_held and not any(self._batches_left.values())

    def before_delivery(self, iterator: Any) -> None:
        if not self.is_settled and isinstance(iterator, self._class):
            self._used.add(iterator)
            if iterator not in self._held and self._batches_left.get(id(iterator)):
                self._batches_left[id(iterator)] -= 1

    def _order_unless_held(self, real: Callable[[Any], None], iterator: Any) -> None:
        orders = 1
        if self._held and iterator in self._held:
            if iterator._task_info and all(iterator._workers_status):  # a stream's may have ended
                return
            self._held.discard(iterator)
            orders = _depth(iterator) - len(iterator._task_info)
        for _ in range(orders):
            if iterator._tasks_outstanding < _depth(iterator):
                real(iterator)


def _depth(iterator: Any) -> int:
    depth: int = iterator._prefetch_factor * iterator._num_workers
    return depth
