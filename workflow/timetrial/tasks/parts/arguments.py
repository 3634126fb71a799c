"""A check on `model_args`, for the libraries that would ignore a mistyped one."""

from collections.abc import Collection, Iterable

from timetrial.study.errors import about, require_choice


def require_known(arguments: Iterable[str], known: Collection[str]) -> None:
    with about("model_args: "):
        for name in arguments:
            require_choice(name, known, "key")
