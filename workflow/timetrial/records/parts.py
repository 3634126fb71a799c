"""The parts of a record, as plain dataclasses, so that the timed process needs no pydantic."""

from dataclasses import dataclass, field
from typing import Any, Literal

Status = Literal["ok", "oom", "diverged"]
# Why a command's count of samples may be wrong. analysis/counts.py puts each into words.
Uncertainty = Literal["sources", "no model", "views", "axis", "several models", "ranks", "stated"]
# Why the weight of an epoch's end may be wrong. analysis/coverage.py puts each into words.
EpochUncertainty = Literal[
    "long end", "unseen end", "several loaders", "short validation", "uneven ends"
]
# What kept a command from the user's files: an overlay, a ban outside a mirror, or nothing.
Writes = Literal["redirected", "restricted", "real"]


@dataclass
class Clocks:
    """Seconds. None for a clock that the run did not finish."""

    startup: float | None = None
    warmup: float | None = None
    train: float | None = None
    train_by_events: float | None = None
    evaluation: float | None = None
    checkpoint: float | None = None
    total: float | None = None


@dataclass
class Losses:
    """Means over the global batch. None where the loss was not finite."""

    first: list[float | None] = field(default_factory=list)
    last: float | None = None
    curve_steps: list[int] = field(default_factory=list)
    curve_seconds: list[float] = field(default_factory=list)
    curve_losses: list[float | None] = field(default_factory=list)


@dataclass
class Quality:
    metric: str
    scores: dict[str, float | None] = field(default_factory=dict)
    samples: int | None = None
    error: str | None = None

    @property
    def value(self) -> float | None:
        return self.scores.get(self.metric)


@dataclass
class Amount:
    """What the trained samples held, where they differ in length."""

    unit: Literal["tokens", "audio_seconds"]
    real: float
    padded: float  # the real amount and the padding together


@dataclass
class Evaluation:
    """One evaluation on the way to a quality target."""

    step: int
    samples: int
    seconds: float  # of training and evaluation, this one included
    quality: float | None


@dataclass
class Usage:
    peak_host_bytes: int | None = None  # of the largest process
    peak_device_bytes: int | None = None  # of the fullest GPU
    joules: float | None = None
    energy_scope: str | None = None
    cpu_share_of_others: float | None = None  # including the stolen share
    cpu_share_stolen: float | None = None  # by the host of a virtual machine
    suspended_seconds: float | None = None
    throttled_seconds: float | None = None  # of training, by the cgroup's CPU quota
    busy_by_kernels: float | None = None  # a step's kernels after the clock, over a timed step
    busy_by_nvml: float | None = None  # the driver's reading during training


@dataclass
class Probes:
    """Taken outside the clocks. Rates are for all ranks together."""

    untrained_output: list[float] | None = None
    forward_flops_per_sample: float | None = None
    backward_flops_per_sample: float | None = None
    compute_samples_per_second: float | None = None
    input_samples_per_second: float | None = None
    matmul_flops_per_second: float | None = None
    host_to_device_bytes_per_second: float | None = None  # for each GPU, all copying at once
    flop_rules: int | None = None  # the edition of the way to count them; None for the first
    uncounted_operators: list[str] | None = None  # they have no formula, so there are no FLOPs
    predicted_device_bytes: int | None = None  # as `timetrial fit` gives them
    predicted_host_bytes: int | None = None  # of one process
    largest_batch: int | None = None
    largest_batch_is_a_floor: bool | None = None  # something other than memory ended the search


@dataclass
class SplitCounts:
    samples: int
    objects: int | None = None
    skipped: int = 0


@dataclass
class DatasetFacts:
    layout: str
    annotation: str
    classes: int
    splits: dict[str, SplitCounts]
    notes: list[str] = field(default_factory=list)


@dataclass
class Hardware:
    cpu: str
    cores: int
    arch: str
    memory_bytes: int
    system: str
    instruction_set: str | None = None  # the one in effect, which a variable may have lowered
    native_bf16: bool | None = None  # False if bf16 would be emulated
    gpus: list[str] = field(default_factory=list)
    gpu_memory_bytes: int | None = None
    gpu_driver: str | None = None
    gpu_busy: bool | None = None
    page_bytes: int | None = None
    lock_failed: bool | None = None  # so another study may have been timed at the same moment


@dataclass
class Hashes:
    data: str
    code: str
    order: str | None = None
    weights: str | None = None


@dataclass
class Epoch:
    """An epoch of the user's own command."""

    steps: int
    batches: int | None = None  # of its DataLoader
    end_seconds: float | None = None  # validation, saving and all else between two; None if unseen
    is_thinned: bool = False  # the timed steps were spread over all of it
    uncertainty: EpochUncertainty | None = None


@dataclass
class Edit:
    """How the user can make a change in their own code."""

    file: str | None  # from the command's folder; None if only a library's code is involved
    line: int | None
    code: str


@dataclass
class Script:
    """What was seen of the user's own command."""

    timed_by: Literal["optimizer", "progress", "whole"]
    was_stopped: bool = False  # by us, after its timed steps
    why_whole: str | None = None  # why no step was timed, and what to add
    samples_from: Literal["samples_per_step", "loader", "model", "steps"] | None = None
    loader_batch: int | None = None  # what DataLoaders gave all processes in a usual step
    pauses: int | None = None  # their seconds are in `phases`
    counting: int | None = None  # the edition of the way to count; None for the first
    model_batch: int | None = None  # what the models were trained on in such a step
    views: int | None = None  # how often each sample reached the model in one step
    updates_per_batch: int | None = None
    distinct_batches: int | None = None  # among the processes, in one step
    has_group: bool | None = None  # whether several processes formed a process group
    skipped_steps: int | None = None  # not timed: a learning-rate finder's, or another phase's
    uncertainty: Uncertainty | None = None
    other_batch: int | None = None  # the global batch that may be the right one
    sequence_length: int | None = None  # if every timed input held tokens, and equally many
    writes: Writes | None = None  # None before version 0.2, when they were real
    discarded: list[str] | None = None  # the first few files and folders that it wrote
    kept: list[str] | None = None  # those that were kept for the later runs
    epoch: Epoch | None = None  # if its length is known
    round_steps: int | None = None  # if whole rounds were timed
    slowest_warmup: float | None = None  # the extra seconds of the slowest step before the clock
    why_not_thinned: str | None = None  # how it failed when it was
    callers: dict[str, dict[str, float]] | None = None  # of `input` and `pauses`, with their shares
    edits: dict[str, list[Edit]] | None = None  # for each change that was made


@dataclass
class Operator:
    """A part of a profiled step."""

    name: str  # in brackets for time that no operator takes
    kind: str
    seconds: float
    modules: dict[str, float] = field(default_factory=dict)  # the few that have most of them


@dataclass
class Profile:
    """The mean step of a trace. Kernels may overlap, so its parts may add up to more."""

    steps: int = 0
    seconds: float | None = None
    operators: list[Operator] = field(default_factory=list)
    marked_by: str | None = None  # what shows the steps: `profiler`, `optimizer` or `nothing`
    device_busy: float | None = None  # as a share of the step
    device_seconds: float | None = None  # of all kernels and copies
    device_span: float | None = None  # from the first of the steps' own kernels to the last
    why_none: str | None = None


@dataclass
class GitState:
    """The commit of a command's folder."""

    commit: str
    is_dirty: bool  # tracked files differed from it
    # A hash of each source of compiled code that differs from the work tree's, and was not built.
    unbuilt: dict[str, str] | None = None


@dataclass
class Effective:
    """The settings that were really in effect. None where one does not apply or was not reached."""

    device: str | None = None
    processes: int | None = None
    threads: int | None = None
    global_batch: int | None = None
    micro_batch: int | None = None
    image_size: tuple[int, ...] | None = None
    sequence_length: int | None = None
    steps: int | None = None  # of the whole schedule, even if this run took only the first ones
    seed: int | None = None
    warmup_steps: int | None = None
    input: str | None = None
    decoded_size: tuple[int, ...] | None = None
    precision: str | None = None
    cudnn_autotune: bool | None = None
    channels_last: bool | None = None
    fused_optimizer: bool | None = None
    compile: bool | None = None
    compile_mode: str | None = None
    compile_failed: bool | None = None  # so `tuned` trained without it
    compile_cache: Literal["cold", "warm"] | None = None  # whether an earlier repeat had filled it
    compile_blocks: bool | None = None  # each repeated block was compiled, and not the whole
    cuda_graph: bool | None = None
    why_no_graph: str | None = None  # although the recipe asked for one
    few_lengths: bool | None = None  # batches of text were padded to a few lengths
    changes: dict[str, str] | None = None  # to a command: `made`, `already`, or why not
    static_shapes: bool | None = None
    lean_ddp: bool | None = None
    reduce_once: bool | None = None
    rules: int | None = None  # the edition of timetrial's rules; older.py says when it is None
    timing: int | None = None  # the edition of the way to time it; older.py says when it is None
    fast_layers: bool | None = None  # these four are None unless they were on
    shard: bool | None = None
    activation_checkpointing: bool | None = None
    offload: bool | None = None
    weights_dtype: str | None = None  # of the trained weights; these five are None unless chosen
    frozen_dtype: str | None = None
    gather_dtype: str | None = None  # in which FSDP2 gathers the weights
    attention: str | None = None
    cudnn_attention: bool | None = None
    keep_memory: bool | None = None
    overlap_copies: bool | None = None
    loader_workers: int | None = None
    tf32_matmul: bool | None = None
    tf32_cudnn: bool | None = None
    tf32_overrides: dict[str, str | None] | None = None
    parameters: int | None = None
    trainable_parameters: int | None = None  # if some are frozen
    model_revision: str | None = None  # the commit of a Hugging Face repository
    family: str | None = None
    compiled_on_the_clock: int | None = None  # graphs that were compiled during training
    data_in: str | None = None
    pinned: bool | None = None

    def as_stored(self) -> dict[str, Any]:
        """Format 1 leaves out what is None, except for `decoded_size`."""
        return {k: v for k, v in vars(self).items() if v is not None or k == "decoded_size"}


@dataclass
class Measurement:
    """The fields of a record that the timed process finds. The launcher adds the others."""

    hardware: Hardware
    quality: Quality
    status: Status = "oom"  # until it finishes; no other unfinished run sends a result
    samples: int | None = None
    amount: Amount | None = None
    resumes: int = 0
    checkpoints: int = 0
    order_hash: str | None = None
    reached: bool | None = None
    clocks: Clocks = field(default_factory=Clocks)
    effective: Effective = field(default_factory=Effective)
    overridden: dict[str, list[str]] = field(default_factory=dict)
    libraries: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    imports: dict[str, str] = field(default_factory=dict)
    losses: Losses = field(default_factory=Losses)
    phases: list[dict[str, float]] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    probes: Probes = field(default_factory=Probes)
    evaluations: list[Evaluation] = field(default_factory=list)
    script: Script | None = None
    git: GitState | None = None

    @property
    def is_finished(self) -> bool:
        return self.status in ("ok", "diverged")
