"""A recipe as the user writes it. measure/recipes.py applies its rules."""

import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from timetrial.common.compile_modes import WITH_OWN_GRAPHS
from timetrial.common.errors import InputError, require_choice, suggest
from timetrial.common.secrets import is_secret, public_variables
from timetrial.study.fields import Number, Settings, as_list, one_of

BUILT_IN = ("stock", "tuned")
CHANGES = (
    "workers",
    "bf16",
    "tf32",
    "cudnn_autotune",
    "channels_last",
    "fused_optimizer",
    "compile",
)
YES_OR_NO = ("true", "false", "yes", "no", "on", "off")
OWN_PYTHON = "own"  # in fingerprints and records, in place of the path

ATTENTIONS = ("eager", "sdpa", "flex_attention", "flash_attention_2", "flash_attention_3")

CompileMode = Literal["reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]


class Recipe(Settings):
    """A key that is left out follows the rule of the base."""

    base: Annotated[str, one_of("base", *BUILT_IN)] = "tuned"
    """The built-in recipe whose rules decide the keys that are left out."""
    precision: Annotated[str, one_of("precision", "fp32", "bf16", "fp16")] | None = None
    """fp32, or autocast to bf16 or fp16."""
    weights_dtype: Annotated[str, one_of("type", "fp32", "bf16")] | None = None
    """The type of all weights, and so of their gradients and the optimiser's state."""
    attention: Annotated[str, one_of("attention", *ATTENTIONS)] | None = None
    """How a Hugging Face model computes attention, under transformers' name for it."""
    tf32: bool | None = None
    """Whether fp32 products may use TF32."""
    cudnn_autotune: bool | None = None
    """Whether cuDNN times its algorithms during warm-up."""
    channels_last: bool | None = None
    """Whether images and weights have their channels last in memory."""
    fused_optimizer: bool | None = None
    """Whether the optimiser updates all weights in one kernel."""
    compile: bool | CompileMode | None = None
    """Whether to use torch.compile, or one of its modes."""
    cuda_graph: bool | None = None
    """Whether the whole step is replayed as one CUDA graph."""
    static_shapes: bool | None = None
    """Whether detectors and compiled graphs may assume one image size."""
    fast_layers: bool | None = None
    """Whether some slow layers are computed in a faster way, with the same values."""
    lean_ddp: bool | None = None
    """Whether DDP skips copying gradients and sending BatchNorm's statistics."""
    reduce_once: bool | None = None
    """With micro-batches, whether to all-reduce only once a step."""
    shard: bool | None = None
    """Whether several processes divide the weights, gradients and optimiser state (FSDP2)."""
    offload: bool | Literal["one-process"] | None = None
    """Whether the weights, gradients and optimiser state stay in host memory (FSDP2)."""
    activation_checkpointing: bool | None = None
    """Whether each block's activations are computed again in the backward pass, to save memory."""
    keep_memory: bool | None = None
    """Whether glibc keeps freed memory for the next step."""
    input: Annotated[str, one_of("input", "files", "decoded")] | None = None
    """Decode image files in each step, or read pixels that were decoded ahead."""
    decoded_gb: Annotated[Number, Field(ge=0)] = 50
    """The most gigabytes of decoded pixels. A larger dataset stays in files."""
    data_in: Annotated[str, one_of("place", "device", "host", "disk")] | None = None
    """Where decoded pixels are kept."""
    overlap_copies: bool | None = None
    """Whether the next batch is copied to the GPU while this one trains."""
    loader_workers: Annotated[int, Field(ge=0)] | None = None
    """Processes that decode image files."""
    changes: list[str] = []
    """For a command: what timetrial changes in its training, with no edit of its files."""
    python: Annotated[str, Field(min_length=1)] | None = None
    """Another Python interpreter, or its environment's folder. It brings its own libraries."""
    env: dict[str, str] = {}
    """Environment variables for the run."""

    @field_validator("compile", mode="before")
    @classmethod
    def _known_mode(cls, mode: Any) -> Any:
        if not isinstance(mode, str) or mode.lower() in YES_OR_NO:
            return mode
        require_choice(mode, ["default", *get_args(CompileMode)], "mode")
        return True if mode == "default" else mode

    @field_validator("changes", mode="before")
    @classmethod
    def _known_changes(cls, changes: Any) -> Any:
        """In a fixed order, so that the order typed makes no other fingerprint."""
        typed = as_list(changes or [])
        if not isinstance(typed, list | tuple):
            raise InputError(f"write a list of some of {', '.join(CHANGES)}.")
        named = {require_choice(str(name), CHANGES, "change") for name in typed}
        return [name for name in CHANGES if name in named]

    @field_validator("env")
    @classmethod
    def _names_of_variables(cls, env: dict[str, str]) -> dict[str, str]:
        for name, value in env.items():
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.A) or name.startswith("TIMETRIAL_"):
                raise InputError(f"'{name}' cannot be set. Write `NAME: value` for each variable.")
            if "\0" in value:
                raise InputError(f"{name} holds a null character. Remove it.")
        if not re.fullmatch(r"[1-9]\d*", env.get("OMP_NUM_THREADS", "1")):
            raise InputError("OMP_NUM_THREADS must be a whole number of at least 1.")
        return env

    @model_validator(mode="after")
    def _only_decoded_data_is_placed(self) -> Self:
        if self.data_in and not self.wants_decoded:
            raise InputError("'data_in' is for decoded data. Add `input: decoded`, or remove it.")
        return self

    @model_validator(mode="after")
    def _types_fit_together(self) -> Self:
        if self.weights_dtype == "bf16" and self.precision not in (None, "bf16"):
            raise InputError("bf16 weights compute in bf16. Remove 'precision'.")
        if self.offload and self.precision == "fp16":
            raise InputError("fp16's loss scaling does not work with 'offload'. Use bf16.")
        if self.offload is True and self.shard is False:
            raise InputError("with several processes, 'offload' always shards. Remove 'shard'.")
        return self

    @model_validator(mode="after")
    def _a_graph_can_hold_the_step(self) -> Self:
        clashes = {
            "fused_optimizer": self.fused_optimizer is False,
            "precision": self.precision == "fp16",
            "compile": self.compile in WITH_OWN_GRAPHS,
            "shard": self.shard,
            "offload": self.offload,
        }
        if self.cuda_graph and (key := next(filter(clashes.get, clashes), None)):
            value = str(getattr(self, key)).lower()
            raise InputError(f"'cuda_graph' does not work with `{key}: {value}`. Remove one.")
        return self

    def offloads(self, ranks: int) -> bool:
        return ranks == 1 if self.offload == "one-process" else bool(self.offload)

    def chosen(self) -> dict[str, Any]:
        """The base and the keys that the user set, less the interpreter's path and any secret."""
        keys = {"base": self.base, **self.model_dump(mode="json", exclude_defaults=True)}
        env = {n: value for n, value in keys.pop("env", {}).items() if n not in self.secrets}
        if self.python:
            keys["python"] = OWN_PYTHON
        if env:
            keys["env"] = env
        return keys

    def recorded(self) -> dict[str, Any]:
        """Every key, as a record holds it."""
        python = OWN_PYTHON if self.python else None
        return self.model_dump(mode="json") | {"python": python, "env": public_variables(self.env)}

    @property
    def secrets(self) -> list[str]:
        """The names of the variables that are neither stored nor in the fingerprint."""
        return [name for name, value in self.env.items() if is_secret(name, value)]

    @property
    def loop_keys(self) -> list[str]:
        """The keys that are set and that only timetrial's own training loop follows."""
        return list(
            self.model_dump(exclude={"base", "python", "env", "changes"}, exclude_defaults=True)
        )

    @property
    def threads(self) -> int | None:
        return int(self.env.get("OMP_NUM_THREADS", 0)) or None

    @property
    def wants_decoded(self) -> bool:
        return self.input == "decoded" or (self.input is None and self.base == "tuned")


def built_in(name: str) -> Recipe:
    if name not in BUILT_IN:
        hint = suggest(name, BUILT_IN, "Use stock or tuned, or give it settings of its own.")
        raise InputError(f"unknown recipe '{name}'. {hint}")
    return Recipe(base=name)


def by_name(recipes: Any) -> dict[str, Any]:
    """Turn `recipes` into a dict. It may be names, names with settings, or a list of both."""
    entries = as_list(recipes)
    if not isinstance(entries, list | tuple):
        entries = [entries]
    named: dict[str, Any] = {}
    for entry in entries:
        some = entry if isinstance(entry, dict) else {str(entry): None}
        for name, settings in some.items():
            if named.get(name, settings) != settings:
                raise InputError(f"'{name}' appears twice. Remove or rename one.")
            named[name] = settings
    return {name: settings or built_in(name) for name, settings in named.items()}


def require_unchanged_built_in(name: str, recipe: Recipe) -> None:
    """Refuse changes to a built-in recipe, so that its name means the same in every study."""
    if name in BUILT_IN and recipe != built_in(name):
        raise InputError(
            f"a built-in recipe cannot be changed. Give yours another name, and `base: {name}`."
        )
