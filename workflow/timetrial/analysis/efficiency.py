"""How much of its hardware a run uses: arithmetic, memory and energy."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from timetrial.analysis.cells import Cells, Row, mean_of, names, rates
from timetrial.analysis.evidence import Evidence
from timetrial.analysis.statistics import geometric_mean
from timetrial.planning.capacity import GIB
from timetrial.records import older
from timetrial.records.format import Record

USUAL_BACKWARD = 2  # forward passes; assumed for records in which it was not counted
FLOOR = "a limit of torch or of the search set the largest batch, and memory would allow more"
IMPOSSIBLE = "no utilisation, since the FLOPs would exceed the measured peak"
ASSUMED = "utilisation assumes that no weights are frozen"
LOW_PEAK = "utilisation may be twice too high, since these records measured the peak with MKL alone"
RECOMPUTED = "no utilisation, since these records count recomputation as the model's FLOPs"


def efficiency_rows(evidence: Evidence, batch_probes: Cells) -> Iterator[Row]:
    peaks = defaultdict[str, float](float)
    for run in (run for cell in evidence.records for run in evidence.runs(cell)):
        key = _peak_key(run)
        peaks[key] = max(peaks[key], run.probes.matmul_flops_per_second or 0)
    for cell in evidence.records:
        runs = evidence.runs(cell)
        row = names(cell)
        probes = [
            each for each in batch_probes[cell] if not runs or each.rules in (runs[0].rules, None)
        ]
        if probes:  # one that ran out of memory found no batch that fits
            row["largest_batch"] = min(probe.probes.largest_batch or 0 for probe in probes)
        if runs:
            peak = max(peaks[_peak_key(run)] for run in runs)
            row |= _arithmetic_row(runs, peak) | usage_row(runs)
            row["doubts"] = evidence.doubts(cell)
            is_assumed = row["flops_per_second"] and row["backward_flops_per_sample"] is None
            if reason := _why_no_utilisation(runs, row):
                row |= {"utilisation": None, "flops_per_second": None, "remarks": [reason]}
            elif is_assumed and evidence.study.built_in[cell[0]].has_model_file:
                row["remarks"] = [ASSUMED]
            if row["utilisation"] and all(map(older.has_a_low_peak, runs)):
                row["remarks"] = [*row.get("remarks", []), LOW_PEAK]
        if any(probe.probes.largest_batch_is_a_floor for probe in probes):
            row["remarks"] = [*row.get("remarks", []), FLOOR]
        if runs or probes:
            yield row


def _why_no_utilisation(runs: list[Record], row: Row) -> str | None:
    runs = older.with_best_flops(runs)
    unknown = sorted({name for run in runs for name in run.probes.uncounted_operators or ()})
    if unknown:
        return f"no utilisation, since the FLOPs of {', '.join(unknown)} cannot be counted"
    if any(map(older.counted_recomputation, runs)):
        return RECOMPUTED
    return IMPOSSIBLE if (row["utilisation"] or 0) > 1 else None


def _peak_key(run: Record) -> str:
    """Runs with the same key share one peak FLOP/s: the best that any of them measured."""
    hardware = run.hardware
    return str(
        [run.target, hardware.cpu, hardware.gpus, _peak_precision(run), run.effective.threads]
    )


def _peak_precision(run: Record) -> str | None:
    """A language model has no convolutions, so their TF32 setting does not count for it."""
    effective = run.effective
    has_convolutions = not (effective.sequence_length or run.amount)
    has_tf32 = effective.tf32_matmul or (effective.tf32_cudnn and has_convolutions)
    return "TF32" if effective.precision == "fp32" and has_tf32 else effective.precision


def _arithmetic_row(runs: list[Record], peak: float) -> Row:
    rate = geometric_mean(rates(runs))
    counted = older.with_best_flops(runs)
    flops = mean_of(run.probes.forward_flops_per_sample for run in counted)
    backward = mean_of(run.probes.backward_flops_per_sample for run in counted)
    if any(map(older.counted_recomputation, counted)):
        backward = None
    achieved = flops
    if flops and backward is None:
        achieved = rate * (flops + USUAL_BACKWARD * flops)
    elif flops and backward is not None:
        achieved = rate * (flops + backward)
    return {
        "samples_per_second": rate,
        "compute_samples_per_second": _typical(r.probes.compute_samples_per_second for r in runs),
        "input_samples_per_second": _typical(r.probes.input_samples_per_second for r in runs),
        "host_to_device_bytes_per_second": _typical(
            run.probes.host_to_device_bytes_per_second for run in runs
        ),
        "forward_flops_per_sample": flops,
        "backward_flops_per_sample": backward,
        "flops_per_second": achieved,
        "peak_flops_per_second": peak or None,
        "peak_precision": _peak_precision(runs[0]) if peak else None,
        "repeats": len(runs),
        "utilisation": achieved / peak if achieved and peak else None,
    }


def _most_gib(sizes: Iterable[int | None]) -> float | None:
    return max(size or 0 for size in sizes) / GIB or None


def usage_row(runs: list[Record]) -> Row:
    usages = [run.usage for run in runs]
    return {
        "peak_device_gib": _most_gib(usage.peak_device_bytes for usage in usages),
        "peak_host_gib": _most_gib(usage.peak_host_bytes for usage in usages),
        "predicted_device_gib": _most_gib(run.probes.predicted_device_bytes for run in runs),
        "predicted_host_gib": _most_gib(run.probes.predicted_host_bytes for run in runs),
        "joules": mean_of(usage.joules for usage in usages),
        "energy_scope": next(filter(None, (usage.energy_scope for usage in usages)), None),
    }


def _typical(values: Iterable[float | None]) -> float | None:
    known = list(filter(None, values))
    return geometric_mean(known) if known else None
