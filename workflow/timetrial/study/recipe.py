"""A recipe as the user writes it. docs/recipes.md describes each key, and the rule behind it."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from timetrial.study.errors import InputError, suggest
from timetrial.study.fields import Number, Settings, as_list, one_of

BUILT_IN = ("stock", "tuned")
PLACES = ("device", "host", "disk")  # from the nearest to the furthest


class Recipe(Settings):
    """A key that is left out follows the rule of the base."""

    base: Annotated[str, one_of("base", *BUILT_IN)] = "tuned"
    precision: Annotated[str, one_of("precision", "fp32", "bf16", "fp16")] | None = None
    tf32: bool | None = None
    cudnn_autotune: bool | None = None
    channels_last: bool | None = None
    fused_optimizer: bool | None = None
    compile: bool | None = None
    static_shapes: bool | None = None
    lean_ddp: bool | None = None
    reduce_once: bool | None = None
    keep_memory: bool | None = None
    input: Annotated[str, one_of("input", "files", "decoded")] | None = None
    decoded_gb: Annotated[Number, Field(ge=0)] = 50
    data_in: Annotated[str, one_of("place", *PLACES)] | None = None
    overlap_copies: bool | None = None
    loader_workers: Annotated[int, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _only_decoded_data_is_placed(self) -> Self:
        if self.data_in and not self.wants_decoded:
            raise InputError("'data_in' is for decoded data. Add `input: decoded`, or remove it.")
        return self

    def chosen(self) -> dict[str, Any]:
        return {"base": self.base, **self.model_dump(mode="json", exclude_defaults=True)}

    @property
    def wants_decoded(self) -> bool:
        return self.input == "decoded" or (self.input is None and self.base == "tuned")


def built_in(name: str) -> Recipe:
    if name not in BUILT_IN:
        hint = suggest(name, BUILT_IN, "Use stock or tuned, or give it settings of its own.")
        raise InputError(f"unknown recipe '{name}'. {hint}")
    return Recipe(base=name)


def by_name(recipes: Any) -> dict[str, Any]:
    """From names, from names with settings, or from a list of both."""
    entries = as_list(recipes)
    named: dict[str, Any] = {}
    for entry in entries if isinstance(entries, list | tuple) else [entries]:
        for name, settings in (entry if isinstance(entry, dict) else {str(entry): None}).items():
            if named.get(name, settings) != settings:
                raise InputError(f"'{name}' appears twice. Remove or rename one.")
            named[name] = settings
    return {name: settings or built_in(name) for name, settings in named.items()}


def require_unchanged_built_in(name: str, recipe: Recipe) -> None:
    """Or `tuned` would mean one thing in one paper, and another in the next."""
    if name in BUILT_IN and recipe != built_in(name):
        raise InputError(
            f"a built-in recipe cannot be changed. Give yours another name, and `base: {name}`."
        )
