"""File locks, which the kernel releases even when their holder is killed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from timetrial.common.messages import say


@contextmanager
def exclusively(path: Path, before_waiting: Callable[[], None] = lambda: None) -> Iterator[bool]:
    """Wait for the lock and hold it. Yields False, after a warning, if locks do not work there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()  # a full or read-only disk is an error, and not a lack of locks
    lock = FileLock(path, poll_interval=0.25, fallback_to_soft=False)
    with ExitStack() as stack:
        try:
            try:
                stack.enter_context(lock.acquire(blocking=False))
            except Timeout:
                before_waiting()
                stack.enter_context(lock.acquire())
        except OSError as error:  # some cluster file systems have no locks
            say(f"Warning: {path} cannot be locked ({error.strerror}). Start no second command.")
        yield lock.is_locked
