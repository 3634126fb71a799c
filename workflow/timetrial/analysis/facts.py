"""The tables that only repeat what the records say."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from statistics import fmean

from timetrial.analysis.cells import Cells, Row, names
from timetrial.analysis.columns import column_types, true_or_false
from timetrial.analysis.coverage import coverage_row
from timetrial.analysis.doubts import Doubt
from timetrial.planning.repeats import counting_records
from timetrial.records.disturbance import counted_runs, disturbance
from timetrial.records.format import Record
from timetrial.records.parts import DatasetFacts
from timetrial.study.command import COMMAND
from timetrial.study.settings import Study


def label_rows(study: Study) -> Iterator[Row]:
    """Each name's label and position. `place` is empty for what `show` leaves out."""
    show = study.show
    targets = list(study.targets or {})
    chosen = [name for name in show.targets or targets if name in targets]
    typed = dict.fromkeys(map(study.typed_name, study.shown_workloads))
    for kind, every, shown in [
        ("workload", list(study.workloads), study.shown_workloads),
        ("sweep", list(study.sweeps), [name for name in typed if name in study.sweeps]),
        ("target", targets, chosen if study.baseline in chosen else [study.baseline, *chosen]),
        ("recipe", list(study.recipes), list(study.recipes)),
    ]:
        for name in every:
            place = shown.index(name) + 1 if name in shown else None
            yield {"kind": kind, "name": name, "label": study.label(name), "place": place}


def run_row(record: Record, doubts: Sequence[Doubt]) -> Row:
    workload = record.settings["workload"]
    clocks = record.clocks
    effective = record.effective
    rate = record.samples_per_second
    return {
        **record.model_dump(include=set(column_types("runs")) - {"dataset", "quality"}),
        "task": workload.get("task", COMMAND),
        **{key: workload.get(key) for key in ("model", "dataset")},
        "timed_by": record.script.timed_by if record.script else None,
        **{f"{name}_seconds": seconds for name, seconds in asdict(clocks).items()},
        "samples_per_second": rate,
        "device_busy": record.device_busy,
        "first_loss": next(iter(record.losses.first), None),
        "last_loss": record.losses.last,
        "quality_metric": record.quality.metric,
        "quality": record.quality.value,
        **{key: record.quality.scores.get(key) for key in ("ap50", "perplexity")},
        **real_rates([record], rate),
        **coverage_row([record]),
        "seed": workload.get("seed") if effective.seed is None else effective.seed,
        "seconds_to_quality": record.evaluations[-1].seconds if record.reached else None,
        **{k: getattr(effective, k) for k in ("precision", "input", "data_in", "micro_batch")},
        "compile": true_or_false(effective.compile),
        "doubts": [doubt for doubt in doubts if record.run_id in doubt.runs or not doubt.runs],
        **{key: getattr(record.turn, key, None) for key in ("round", "place")},
    }


def real_rates(runs: Sequence[Record], samples_per_second: float | None) -> Row:
    """The throughput in tokens or seconds of audio, without padding, and the share of padding."""
    row: Row = {}
    for unit in ("tokens", "audio_seconds"):
        sizes = [size for run in runs if (size := run.per_sample(unit))]
        if sizes and samples_per_second:
            row[f"{unit}_per_second"] = samples_per_second * fmean(sizes)
    if amounts := [run.amount for run in runs if run.amount]:
        row["padding_share"] = fmean(1 - each.real / each.padded for each in amounts)
    return row


def disturbed_rows(study: Study, cells: Cells) -> Iterator[Row]:
    """Every disturbed run, and whether it was left out of the other tables."""
    for cell, records in cells.items():
        for run in filter(disturbance, records):
            siblings = counting_records(
                study, [each for each in records if each.purpose == run.purpose]
            )
            is_counted = any(run is each for each in counted_runs(study, siblings))
            yield {
                **names(cell),
                **run.model_dump(include={"run_id", "repeat"}),
                **vars(run.usage),
                "cause": disturbance(run),
                "left_out": true_or_false(not is_counted),
                "samples_per_second": None if run.purpose.explain else run.samples_per_second,
            }


def dataset_rows(runs: Sequence[Record]) -> Iterator[Row]:
    """Describe each dataset as its newest run found it. A text has rows for each tokenisation."""
    read = [
        (run.started, _dataset_key(run, run.dataset), run.dataset) for run in runs if run.dataset
    ]
    newest = {key: facts for _, key, facts in sorted(read, key=lambda each: each[0])}
    for key in dict.fromkeys(key for _, key, _ in read):
        facts = newest[key]
        for split, counts in facts.splits.items():
            note = " ".join(facts.notes)
            yield {"dataset": key[0], "split": split, "note": note, **vars(facts), **vars(counts)}


def _dataset_key(run: Record, facts: DatasetFacts) -> tuple[str, str, str]:
    workload = run.settings["workload"]
    settings = [workload.get(key) for key in ("task", "sequence_length", "weights")]
    settings.append(workload.get("prefix") or "")
    if facts.annotation == "speech":
        settings.append(workload["max_seconds"])
    is_images = facts.annotation in ("labels", "boxes", "masks")
    tokenizing = "" if is_images else str([*settings, facts.classes])
    return workload["dataset"], facts.annotation, tokenizing


def system_rows(runs: Sequence[Record]) -> Iterator[Row]:
    systems: dict[str, Row] = {}
    for run in runs:
        row = {
            "target": run.target,
            "recipe": run.recipe,
            "gpu": ", ".join(dict.fromkeys(run.hardware.gpus)),
            "cpu": run.hardware.cpu,
            "arch": run.hardware.arch,
            "memory_gib": round(run.hardware.memory_bytes / 2**30),
            "torch": run.libraries.get("torch"),
            **{k: getattr(run.effective, k) for k in ("device", "processes", "threads")},
            "precision": run.effective.precision,
            "instruction_set": run.hardware.instruction_set,
            "page_bytes": run.hardware.page_bytes,
            "environment": " ".join(f"{k}={v}" for k, v in (run.environment or {}).items()),
        }
        systems.setdefault(str(row), row | {"runs": 0})["runs"] += 1
    return iter(systems.values())


def curve_rows(runs: Sequence[Record]) -> Iterator[Row]:
    for run in (run for run in runs if not run.script):  # a command's losses are not seen
        curve = run.losses.curve_steps, run.losses.curve_seconds, run.losses.curve_losses
        for step, seconds, loss in zip(*curve, strict=True):
            yield names(run.cell) | {
                "run_id": run.run_id,
                "step": step,
                "seconds": seconds,
                "loss": loss,
            }
