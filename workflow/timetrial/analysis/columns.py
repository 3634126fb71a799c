"""The tables and their columns. docs/results.md describes each."""

# Columns are public: add at the end, and never rename or remove one.
COLUMNS = {
    "runs": "run_id fingerprint workload task model dataset target recipe repeat:n status "
    "samples:n train_seconds:x total_seconds:x samples_per_second:x first_loss:x last_loss:x "
    "quality_metric quality:x startup_seconds:x warmup_seconds:x evaluation_seconds:x ap50:x "
    "precision compile input data_in micro_batch:n",
    "speedup": "workload target recipe baseline repeats:n baseline_repeats:n speedup:x ci_low:x "
    "ci_high:x speedup_total:x comparable note task samples_per_second:x total_seconds:x "
    "quality_metric quality:x",
    "overall": "target recipe baseline workloads:n speedup:x ci_low:x ci_high:x comparable",
    "groups": "by group target recipe baseline workloads:n speedup:x ci_low:x ci_high:x comparable",
    "gains": "workload target recipe baseline baseline_recipe workloads:n hardware:x "
    "hardware_low:x hardware_high:x software:x software_low:x software_high:x combined:x "
    "combined_low:x combined_high:x comparable",
    "datasets": "dataset split samples:n classes:n objects:n skipped:n annotation layout note",
    "systems": "target recipe device gpu cpu arch memory_gib:x processes:n threads:n precision "
    "torch runs:n",
    "curves": "run_id workload target recipe step:n seconds:x loss:x",
}
_TYPES = {"": "str", "n": "Int64", "x": "float64"}  # text, a count, a measurement


def column_types(table: str) -> dict[str, str]:
    entries = (entry.partition(":") for entry in COLUMNS[table].split())
    return {name: _TYPES[kind] for name, _, kind in entries}
