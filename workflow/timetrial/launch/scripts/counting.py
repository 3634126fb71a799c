"""Count one process's samples from two sources: its loaders, and what reaches its models.

The model shows how much is trained on in each step. The loaders show what one sample is, since
a model may take several views of each, or have time on its first axis.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from statistics import mode, multimode
from typing import Literal

from timetrial.launch.scripts.events import Axis, Step
from timetrial.records.parts import Uncertainty

REGULAR_SHARE = 0.4  # of the steps; a loader that serves fewer is set aside if another serves more
AGREEING_SHARE = 0.5  # of the steps; the others may have short batches, or fetch ahead
TOTALS_TOLERANCE = 0.1


@dataclass
class Count:
    samples: list[int]  # in each step, with the warm-up
    source: Literal["loader", "model"]
    loader_batch: int | None = None  # these two are of a usual step
    model_batch: int | None = None
    views: int = 1  # of each sample, in one step
    updates_per_batch: int = 1
    uncertainty: Uncertainty | None = None
    other_batch: int | None = None  # the count that may be the right one


@dataclass
class Inputs:
    """The size of one axis of what a model was trained on, or of what all models were."""

    model: int | None
    axis: int
    sizes: list[int] = field(default_factory=list)  # in each step


def count_samples(steps: Sequence[Step], axes: Mapping[int, Axis], warmup: int) -> Count | None:
    """None if neither source shows the samples. `axes` has each model's batch axis."""
    loaders = training_loaders(steps)
    delivered = [sum(b.size for b in step.batches if b.dataset in loaders) for step in steps]
    inputs = [each for each in _inputs(steps, axes) if all(each.sizes[warmup:])]
    if not inputs:
        return _by_loaders_alone(steps, loaders, warmup)
    compared = _while_all_deliver(steps, loaders)
    if not any(delivered[step] for step in compared):
        return _by_model_alone(steps, inputs, axes, warmup)

    loader_batch = usual([delivered[step] for step in compared])
    agreements = []
    for each in inputs:
        if views := _views(each.sizes, delivered, compared):
            agreements.append((each, views))
    if _has_ready_made_batches(steps, loaders, inputs[0], agreements):
        return Count(inputs[0].sizes, "model", loader_batch, usual(inputs[0].sizes[warmup:]))
    if not agreements:
        return _disagreement(steps, loaders, inputs[0], loader_batch, warmup)

    def misfit(agreement: tuple[Inputs, int]) -> tuple[int, int]:
        """A short batch shows which axis is the batch's. Without one, fewer views are likelier."""
        each, views = agreement
        pairs = zip(each.sizes, delivered, strict=True)
        return sum(size != views * batch for size, batch in pairs if batch), views

    chosen, views = min(agreements, key=misfit)
    best_batch = usual(chosen.sizes) // views
    likeliest, its_views = next(pair for pair in agreements if pair[0].model == chosen.model)
    axes_disagree = usual(likeliest.sizes) // its_views != best_batch
    if axes_disagree:
        chosen = likeliest
        views = its_views
    samples = _without_views(steps, loaders, chosen, views, compared)
    count = Count(samples, "loader", loader_batch, usual(chosen.sizes[warmup:]), views)
    fresh = sum(batch.size for step in compared for batch in steps[step].batches)
    count.updates_per_batch = max(1, round(sum(samples[step] for step in compared) / fresh))
    if axes_disagree:
        count.uncertainty = "axis"
        count.other_batch = best_batch
    return count


def _has_ready_made_batches(
    steps: Sequence[Step], loaders: set[int], inputs: Inputs, agreements: list[tuple[Inputs, int]]
) -> bool:
    """Whether the loaders give one item at a time, of which a model takes many rows at once."""
    items = usual([b.size for step in steps for b in step.batches if b.dataset in loaders])
    calls = (call for step in steps for call in step.calls if inputs.model in (call.model, None))
    rows = usual([call.sizes[inputs.axis] for call in calls])
    return items == 1 and rows > 1 and all(views > 1 for _, views in agreements)


def _without_views(
    steps: Sequence[Step], loaders: set[int], inputs: Inputs, views: int, compared: range
) -> list[int]:
    """The samples in each step. Some may take more views than usual, as for a lazy penalty."""
    samples = [round(size / views) for size in inputs.sizes]
    if not all(any(b.dataset in loaders for b in steps[step].batches) for step in compared):
        return samples
    in_turn = _delivered_in_turn(steps, loaders)
    calls = [sum(inputs.model in (call.model, None) for call in step.calls) for step in steps]
    usual_calls = mode(calls)
    deliver_to_the_end = compared.stop == len(steps) - 1
    to_correct = range(len(steps)) if deliver_to_the_end else compared
    for step in to_correct:
        has_more_views = calls[step] > usual_calls and samples[step] > in_turn[step]
        if in_turn[step] and (has_more_views or inputs.sizes[step] % views):
            samples[step] = in_turn[step]
    return samples


def usual(values: Sequence[int]) -> int:
    """The most common value above 0; the largest, among equally common ones."""
    return max(multimode(filter(None, values)), default=0)


def training_loaders(steps: Sequence[Step]) -> set[int]:
    """The datasets that serve step after step; or, if there are none, all that may train."""
    regular = set()
    for dataset, numbers in _steps_served(steps).items():
        span = max(numbers) - min(numbers) + 1
        if len(numbers) > 1 and len(numbers) >= REGULAR_SHARE * span:
            regular.add(dataset)
    if regular:
        return regular
    batches = [batch for step in steps for batch in step.batches]
    return {batch.dataset for batch in batches if not batch.is_evaluated}


def _steps_served(steps: Sequence[Step]) -> dict[int, set[int]]:
    """For each dataset, the numbers of the steps that took a batch of it."""
    served = defaultdict(set)
    for number, step in enumerate(steps):
        for batch in step.batches:
            served[batch.dataset].add(number)
    return served


def _inputs(steps: Sequence[Step], axes: Mapping[int, Axis]) -> Iterator[Inputs]:
    """The ways to count at the models, the likeliest first."""
    models = list(dict.fromkeys(call.model for step in steps for call in step.calls))

    def sizes(among: Sequence[int], axis: int) -> list[int]:
        return [sum(c.sizes[axis] for c in step.calls if c.model in among) for step in steps]

    for model in models:
        axis = axes[model].number
        yield Inputs(model, axis, sizes([model], axis))
    if len(models) > 1:  # each may have a loader of its own
        yield Inputs(None, 0, sizes(models, 0))
    for model in models:
        if axes[model].basis != "known":
            yield Inputs(model, 1, sizes([model], 1))


def _while_all_deliver(steps: Sequence[Step], loaders: set[int]) -> range:
    """The steps in which the sources can be compared. Later ones may be served from a cache.

    The first step is left out, since loaders may fill a queue in it. So is a loader's last.
    """
    served = [numbers for dataset, numbers in _steps_served(steps).items() if dataset in loaders]
    first = min((number for numbers in served for number in numbers if number > 0), default=0)
    return range(first, min(map(max, served), default=0))


def _views(sizes: Sequence[int], delivered: Sequence[int], compared: range) -> int | None:
    """How many rows of a model's input stand for one sample, or None if the sources disagree."""
    ratios = Counter(Fraction(sizes[step], delivered[step]) for step in compared if delivered[step])
    ratio, steps = ratios.most_common(1)[0]
    if ratio.denominator == 1 and ratio and steps > AGREEING_SHARE * ratios.total():
        return ratio.numerator
    # Batches that are fetched ahead, or split over several steps, agree only in total.
    total = sum(sizes[step] for step in compared) / sum(delivered[step] for step in compared)
    is_split = max(ratios) < 1 and total > 1
    expected = round(total) if is_split else 1
    return 1 if abs(total - expected) <= TOTALS_TOLERANCE else None


def _delivered_in_turn(steps: Sequence[Step], loaders: set[int]) -> list[int]:
    batches = [[b.size for b in step.batches if b.dataset in loaders] for step in steps]
    sizes = [size for of_step in batches for size in of_step]
    return samples_by_step(sizes, [len(of_step) for of_step in batches])


def samples_by_step(sizes: Sequence[int], counts: Sequence[int]) -> list[int]:
    """Give each batch to the step that trained on it. Trainer fetches batches ahead of that."""
    batches_per_step = min(multimode(filter(None, counts)))
    in_first_step = next(filter(None, counts))
    prefetched = max(0, in_first_step - batches_per_step)
    samples = []
    used = 0  # these two are numbers of batches
    fetched = 0
    for count in counts:
        fetched += count
        usual_end = min(used + batches_per_step, fetched)
        end = max(usual_end, fetched - prefetched)  # a step may take more batches than usual
        samples.append(sum(sizes[used:end]))
        used = end
    return samples


def _by_loaders_alone(steps: Sequence[Step], loaders: set[int], warmup: int) -> Count | None:
    """A step that took no batch is counted as a usual one, since it has used an earlier batch."""
    served = [step for step in steps if any(b.size and b.dataset in loaders for b in step.batches)]
    if len(served) < REGULAR_SHARE * len(steps):
        return None
    samples = _delivered_in_turn(steps, loaders)
    batch = usual(samples[warmup:]) or usual(samples)
    return Count([each or batch for each in samples], "loader", batch, uncertainty="no model")


def _disagreement(
    steps: Sequence[Step], loaders: set[int], inputs: Inputs, loader_batch: int, warmup: int
) -> Count:
    """Take the model's count if the loaders' batches divide into it, and else the loaders'."""
    model_batch = usual(inputs.sizes[warmup:])
    count = _by_loaders_alone(steps, loaders, warmup)
    if not count or (model_batch > 1 and loader_batch % model_batch == 0):
        count = Count(inputs.sizes, "model", loader_batch, other_batch=loader_batch)
    else:
        count.other_batch = model_batch
    count.model_batch = model_batch
    count.uncertainty = "sources"
    return count


def _by_model_alone(
    steps: Sequence[Step], inputs: Sequence[Inputs], axes: Mapping[int, Axis], warmup: int
) -> Count:
    """With no loader to compare with, doubt whatever could be read in another way."""
    likely = [e for e in inputs if e.model is not None and e.axis == axes[e.model].number]
    likely = sorted(likely or inputs, key=lambda each: usual(each.sizes[warmup:]))
    chosen = likely[0]
    batch = usual(chosen.sizes[warmup:])
    count = Count(chosen.sizes, "model", model_batch=batch)
    calls = [[c for c in step.calls if chosen.model in (c.model, None)] for step in steps[warmup:]]
    one_call = usual([call.sizes[chosen.axis] for each in calls for call in each])
    passes = mode(len({call.backward_pass for call in each}) for each in calls)
    cached = {batch.size for step in steps for batch in step.batches} - {0}
    other_axis = [e for e in inputs if e.model == chosen.model and e.axis != chosen.axis]

    if (largest := usual(likely[-1].sizes[warmup:])) != batch:
        count.uncertainty = "several models"
        count.other_batch = largest
    elif cached and one_call not in cached:
        count.uncertainty = "sources"
        count.other_batch = max(1, batch * max(cached) // one_call)
    elif passes < mode(map(len, calls)):
        count.uncertainty = "views"
        count.other_batch = one_call * passes
    elif any(call.is_repeated for each in calls for call in each[1:]):
        count.uncertainty = "views"
        count.other_batch = one_call
    elif not cached and other_axis and chosen.model and axes[chosen.model].basis == "unknown":
        count.uncertainty = "axis"
        count.other_batch = usual(other_axis[0].sizes[warmup:])
    return count
