"""Check the options of `timetrial compare`, and choose between measuring and reading logs."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from timetrial.commands.compare import compare
from timetrial.commands.compare_logs import compare_logs
from timetrial.commands.comparison import Wishes, conclude
from timetrial.common.errors import InputError, about
from timetrial.common.files import require_output
from timetrial.study.fields import validated
from timetrial.study.loading import parsed_overrides
from timetrial.study.settings import Study

SETTINGS = ("margin", "max_repeats", "disturbed", "order_seed", "stall_minutes", "name")
FOR_LOGS = {"progress", "steps", "warmup_steps", "tag", "margin"}
OF_A_COMMAND = ("samples_per_step", "warmup_steps", "steps", "progress", "writes", "setup")


def compare_command(
    words: list[str],
    options: Mapping[str, Any],
    settings: list[str],
    *,
    reads_logs: bool,
    fail_if_slower: str | None,
    csv: Path | None,
    markdown: Path | None,
) -> int:
    """`options` are those that were given. Returns the exit status."""
    overrides = parsed_overrides(settings)
    if unknown := [key for key in overrides if key not in SETTINGS]:
        raise InputError(
            f"--config: `compare` takes {', '.join(SETTINGS)}, but not '{unknown[0]}'."
        )
    with about("--fail-if-slower: "):
        limit = None if fail_if_slower is None else _share(fail_if_slower)
    for path in filter(None, (csv, markdown)):
        require_output(path)
    margin = _margin(overrides.get("margin", limit or None))
    seconds = _seconds(options["time_limit"]) if "time_limit" in options else None
    wishes = Wishes(margin, limit, csv, markdown, seconds)
    if reads_logs:
        _require_options_for_logs(options, overrides)
        steps = options.get("warmup_steps", 0), options.get("steps")
        return conclude(
            compare_logs(words, options.get("progress"), options.get("tag"), *steps), wishes
        )
    if "explain" in options and "progress" in options:
        raise InputError("--explain needs a torch optimiser's steps. Leave out --progress.")
    if "setup" in options and "revisions" not in options:
        raise InputError("--setup builds each revision. Add --revisions, or build before you time.")
    if "tag" in options:
        raise InputError("--tag is for TensorBoard's files. Add --logs, or leave it out.")
    overrides |= {key: options[key] for key in ("repeats", "explain") if key in options}
    keys = {key: options[key] for key in OF_A_COMMAND if key in options}
    hardware = {key: options[key] for key in ("device", "processes") if key in options}
    return compare(words, options.get("revisions"), keys, hardware, overrides, wishes)


def _share(typed: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(%?)", typed.strip())
    share = float(found[1]) / (100 if found[2] else 1) if found else 1
    if share >= 1:
        raise InputError(f"write a share below 100%, such as 5% or 0.05, and not '{typed}'.")
    return share


def _seconds(typed: str) -> float:
    found = re.fullmatch(
        r"(?:(\d{1,4}\.?\d*)h)?(?:(\d{1,6}\.?\d*)m(?:in)?)?(?:(\d{1,7})s)?", typed.replace(" ", "")
    )
    hours, minutes, seconds = map(float, found.groups("0")) if found else (0, 0, 0)
    if not (total := 3600 * hours + 60 * minutes + seconds):
        raise InputError(
            f"--time-limit: write a time such as 90s, 20m or 1h30m, and not '{typed}'."
        )
    return total


def _margin(typed: Any) -> float:
    """Checked as a study's is."""
    settings = {"name": "compare", "workloads": {"any": {"command": "true"}}}
    return validated(Study, settings | ({} if typed is None else {"margin": typed})).margin


def _require_options_for_logs(options: Mapping[str, Any], overrides: Mapping[str, Any]) -> None:
    unused = [f"--{key.replace('_', '-')}" for key in options if key not in FOR_LOGS]
    unused += [f"--config {key}" for key in overrides if key not in FOR_LOGS]
    if "progress" in options and "tag" in options:
        unused.append("--tag")
    if unused:
        raise InputError(f"{unused[0]} has no effect on these logs. Leave it out.")
    if options.get("warmup_steps", 0) < 0 or options.get("steps", 1) < 1:
        raise InputError("--steps must be at least 1, and --warmup-steps at least 0.")
