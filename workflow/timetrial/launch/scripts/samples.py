"""A command's samples over all its processes, with the user's own count if there is one."""

from collections.abc import Iterable, Sequence

from timetrial.launch.scripts.counting import Count, usual
from timetrial.launch.scripts.measurement import Report
from timetrial.launch.scripts.ranks import OwnBatches, own_batches
from timetrial.launch.scripts.timing import Timing
from timetrial.records.parts import Measurement, Script
from timetrial.records.protocol import COUNTING
from timetrial.study.command import Command


def add_samples(
    result: Measurement, command: Command, timings: Sequence[Timing], reports: Sequence[Report]
) -> None:
    """The user's count comes first. If what was seen agrees, that adds the short batches."""
    script = result.script
    assert script
    ranks = result.effective.processes or 1
    steps = result.effective.steps or 0
    own = _own_batches(command, timings, reports, ranks)
    script.counting = COUNTING
    script.distinct_batches = len(own.ranks)
    if reports and ranks > 1:
        script.has_group = all(report["has_group"] for report in reports)

    # A trial may hear from only one rank, which then stands for them all.
    counts = [timings[rank % len(timings)].count for rank in own.ranks]
    seen = _together(list(filter(None, counts))) if all(counts) else None
    samples_by_step = seen.samples[timings[0].warmup_steps :] if seen else []
    seen_batch = usual(samples_by_step)
    stated_batch = command.global_batch(len(own.ranks))
    result.effective.global_batch = stated_batch or seen_batch or None
    if seen and stated_batch in (None, seen_batch):
        script.samples_from = seen.source
        result.samples = sum(samples_by_step)
    elif stated_batch:
        script.samples_from = "samples_per_step"
        result.samples = steps * stated_batch
    else:
        script.samples_from = "steps"
        result.samples = steps * command.batches(len(own.ranks))

    if seen:
        _describe(script, seen)
        script.sequence_length = timings[0].sequence_length
    if seen and not stated_batch:
        script.uncertainty = seen.uncertainty
        script.other_batch = seen.other_batch
    elif seen and stated_batch and not _fits(stated_batch, seen, seen_batch, timings):
        script.uncertainty = "stated"
        script.other_batch = seen_batch
    states_whole_batch = bool(stated_batch) and command.scaling == "strong"
    if not (own.is_sure or states_whole_batch or script.uncertainty):
        _doubt_the_ranks(script, result.effective.global_batch or 0, len(own.ranks), ranks)


def _doubt_the_ranks(script: Script, global_batch: int, counted_ranks: int, ranks: int) -> None:
    """If every rank was counted, they may share one batch. Otherwise each may have its own."""
    one_batch = global_batch // counted_ranks
    script.uncertainty = "ranks"
    script.other_batch = one_batch if counted_ranks == ranks else one_batch * ranks


def _own_batches(
    command: Command, timings: Sequence[Timing], reports: Sequence[Report], ranks: int
) -> OwnBatches:
    everyone = list(range(ranks))
    if len(timings) < ranks or len(reports) != len(timings):
        return OwnBatches(everyone, True)
    own = own_batches(reports, [timing.loaders for timing in timings])
    if not own.is_sure and command.samples_per_step and command.scaling == "weak":
        # The user has said that each process has so many, which settles it if it is our guess too.
        return OwnBatches(everyone, is_sure=own.ranks == everyone)
    return own


def _together(counts: Sequence[Count]) -> Count:
    """The sum of several ranks' counts, which is as uncertain as any of them."""

    def total(batches: Iterable[int | None]) -> int | None:
        return sum(filter(None, batches)) or None

    least_sure = next((count for count in counts if count.uncertainty), counts[0])
    samples = [0] * max(len(count.samples) for count in counts)
    for count in counts:
        for step, each in enumerate(count.samples):
            samples[step] += each
    other = least_sure.other_batch
    return Count(
        samples,
        least_sure.source,
        loader_batch=total(count.loader_batch for count in counts),
        model_batch=total(count.model_batch for count in counts),
        views=least_sure.views,
        updates_per_batch=least_sure.updates_per_batch,
        uncertainty=least_sure.uncertainty,
        other_batch=other * len(counts) if other else None,
    )


def _describe(script: Script, seen: Count) -> None:
    script.loader_batch = seen.loader_batch
    script.model_batch = seen.model_batch
    script.views = seen.views
    script.updates_per_batch = seen.updates_per_batch


def _fits(stated: int, seen: Count, batch: int, timings: Sequence[Timing]) -> bool:
    """Whether the user's count is one that was seen, or is in tokens of those samples."""
    tokens = batch * (timings[0].length or 1)
    return stated in (batch, seen.other_batch, seen.loader_batch, seen.model_batch, tokens)
