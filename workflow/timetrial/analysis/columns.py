"""The tables and their columns. docs/reference/results.md describes each."""

# Columns are public: add at the end, and never rename or remove one.
COLUMNS = {
    "runs": "run_id fingerprint workload task model dataset target recipe repeat:n status "
    "samples:n train_seconds:x total_seconds:x samples_per_second:x first_loss:x last_loss:x "
    "quality_metric quality:x startup_seconds:x warmup_seconds:x evaluation_seconds:x ap50:x "
    "precision compile input data_in micro_batch:n tokens_per_second:x perplexity:x seed:n "
    "seconds_to_quality:x division scaling doubts round:n place:n timed_by "
    "audio_seconds_per_second:x padding_share:x timed_steps:n epoch_steps:n epoch_end_seconds:x "
    "device_busy:x",
    "disturbed": "run_id workload target recipe repeat:n cause left_out samples_per_second:x "
    "cpu_share_of_others:x cpu_share_stolen:x suspended_seconds:x",
    "speedup": "workload target recipe baseline repeats:n baseline_repeats:n speedup:x ci_low:x "
    "ci_high:x speedup_total:x comparable note task samples_per_second:x total_seconds:x "
    "quality_metric quality:x tokens_per_second:x repeats_needed:n speedup_compute:x cause "
    "division scaling verdict margin:x left_out:n doubts own_doubts baseline_recipe differences "
    "samples_per_second_low:x samples_per_second_high:x total_seconds_low:x total_seconds_high:x "
    "audio_seconds_per_second:x padding_share:x sweep status paper_note "
    "timed_steps:n epoch_steps:n epoch_end_seconds:x device_busy:x speedup_kernels:x",
    "overall": "target recipe baseline workloads:n speedup:x ci_low:x ci_high:x comparable "
    "repeats:n repeats_needed:n scaling samples_per_second:x baseline_samples_per_second:x "
    "verdict margin:x note doubts own_doubts baseline_recipe differences advice paper_note",
    "groups": "by group target recipe baseline workloads:n speedup:x ci_low:x ci_high:x comparable "
    "repeats:n repeats_needed:n scaling samples_per_second:x baseline_samples_per_second:x "
    "verdict margin:x note doubts own_doubts baseline_recipe differences paper_note",
    "gains": "workload target recipe baseline baseline_recipe workloads:n hardware:x "
    "hardware_low:x hardware_high:x software:x software_low:x software_high:x combined:x "
    "combined_low:x combined_high:x comparable scaling samples_per_second:x "
    "plain_samples_per_second:x baseline_samples_per_second:x verdict note doubts own_doubts "
    "differences paper_note",
    "datasets": "dataset split samples:n classes:n objects:n skipped:n annotation layout note",
    "systems": "target recipe device gpu cpu arch memory_gib:x processes:n threads:n precision "
    "torch runs:n instruction_set environment page_bytes:n",
    "curves": "run_id workload target recipe step:n seconds:x loss:x division scaling",
    "breakdown": "workload target recipe phase seconds:x share:x division scaling doubts "
    "total_seconds:x seconds_per_step:x step_seconds:x device_busy:x repeats:n",
    "efficiency": "workload target recipe samples_per_second:x compute_samples_per_second:x "
    "input_samples_per_second:x forward_flops_per_sample:x flops_per_second:x "
    "peak_flops_per_second:x utilisation:x peak_device_gib:x peak_host_gib:x joules:x energy_scope "
    "largest_batch:n division scaling backward_flops_per_sample:x note doubts "
    "host_to_device_bytes_per_second:x predicted_device_gib:x predicted_host_gib:x paper_note "
    "peak_precision repeats:n",
    "scaling": "workload target recipe scaling hardware devices:n global_batch:n reference "
    "reference_hardware speedup:x efficiency:x efficiency_low:x efficiency_high:x equals:x "
    "equals_low:x equals_high:x basis comparable samples_per_second:x "
    "reference_samples_per_second:x ci_low:x ci_high:x note doubts own_doubts sweep "
    "reference_devices:n reference_global_batch:n device_kind paper_note",
    "cost": "workload target recipe baseline currency price_per_hour:x hours:x cost:x cost_ratio:x "
    "break_even_price:x break_even_low:x break_even_high:x comparable division scaling "
    "note doubts own_doubts paper_note",
    "forecast": "workload target recipe baseline task share:x repeats:n baseline_repeats:n "
    "projected_samples_per_second:x projected_hours:x projected_cost:x projected_speedup:x "
    "projected_ci_low:x projected_ci_high:x projected_speedup_total:x spent_hours:x error:x "
    "comparable note division scaling verdict margin:x doubts own_doubts baseline_recipe "
    "sweep status paper_note",
    "time_to_quality": "workload target recipe baseline task division quality_metric "
    "quality_target:x runs:n reached:n seconds:x minutes:x samples:x seconds_per_sample:x "
    "speedup:x ci_low:x ci_high:x from_samples:x from_pace:x comparable note scaling verdict "
    "margin:x doubts own_doubts baseline_recipe paper_note",
    "evaluations": "run_id workload target recipe step:n samples:n seconds:x quality:x division "
    "scaling",
    "published": "source system benchmark division accelerator accelerators:n host_cpus:n runs:n "
    "minutes:x origin round submitter submission note",
    "comparison": "source workload target recipe published_minutes:x measured_minutes:x "
    "measured_as difference:x division scaling note doubts paper_note",
    "graphcore": "benchmark division system accelerators:n host_cpus:n minutes:x "
    "previous_minutes:x software_gain:x over_dgx:x scaling_efficiency:x open_gain:x "
    "accelerators_per_cpu:x",
    "announced": "benchmark division system quantity announced:x recomputed:x reproduced",
    "sweep": "workload point target recipe status samples_per_second:x tokens_per_second:x unit "
    "throughput:x throughput_low:x throughput_high:x baseline_point speedup:x ci_low:x ci_high:x "
    "verdict margin:x best levels_off peak_device_gib:x peak_host_gib:x repeats:n "
    "baseline_repeats:n key value series point_workload commit comparable note doubts own_doubts "
    "paper_note",
    "best": "workload target recipe baseline baseline_recipe point baseline_point unit "
    "throughput:x baseline_throughput:x speedup:x ci_low:x ci_high:x verdict margin:x division "
    "comparable note doubts own_doubts paper_note",
    "allocation": "workload target recipe job_length:x job_unit job_runs:n hours:x hours_low:x "
    "hours_high:x device_hours:x device_hours_low:x device_hours_high:x node_hours:x "
    "node_hours_low:x node_hours_high:x hours_per_run:x cost:x hardware device_kind devices:n "
    "nodes:n samples_per_second:x global_batch:n repeats:n timed_seconds:x startup_seconds:x "
    "division scaling note doubts sweep from_forecasts paper_note",
    "profiles": "workload target recipe operator kind module seconds_per_step:x share:x "
    "step_seconds:x overhead:x device_busy:x note doubts",
    "operators": "workload target recipe baseline_workload baseline baseline_recipe operator kind "
    "module seconds_per_step:x baseline_seconds_per_step:x difference:x step_seconds:x "
    "baseline_step_seconds:x scale:x overhead:x baseline_overhead:x device_busy:x "
    "baseline_device_busy:x note doubts",
    "labels": "kind name label place:n",
}
_CELL = "workload target recipe"
# The columns that tell a table's rows apart.
ROW_NAMES = {
    **dict.fromkeys(["speedup", "gains", "efficiency", "scaling", "cost", "forecast"], _CELL),
    **dict.fromkeys(["time_to_quality", "best", "allocation"], _CELL),
    "sweep": "workload point target recipe",
    "profiles": f"{_CELL} operator",
    "operators": f"{_CELL} baseline_workload operator",
    "breakdown": f"{_CELL} phase",
    "comparison": f"source {_CELL}",
    **dict.fromkeys(["runs", "disturbed"], f"{_CELL} run_id"),
    **dict.fromkeys(["curves", "evaluations"], "run_id step"),
    **dict.fromkeys(["overall", "systems"], "target recipe"),
    "groups": "group target recipe",
    "datasets": "dataset annotation split",
    "published": "source round system benchmark division",
    "graphcore": "benchmark division system",
    "announced": "benchmark division system quantity",
    "labels": "kind name",
}
_TYPES = {"": "str", "n": "Int64", "x": "float64"}  # text, a count, a measurement


def column_types(table: str) -> dict[str, str]:
    entries = (entry.partition(":") for entry in COLUMNS[table].split())
    return {name: _TYPES[kind] for name, _, kind in entries}


def true_or_false(flag: bool | None) -> str | None:
    """A flag as the tables spell it. An unknown one stays empty."""
    return None if flag is None else str(flag).lower()
