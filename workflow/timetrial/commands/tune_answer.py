"""The answer of `timetrial tune`: what each change did, and the lines to write."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from timetrial.analysis.breakdown import SEEN_IN_A_COMMAND, command_shares
from timetrial.analysis.busy import device_busy, is_host_bound
from timetrial.analysis.statistics import verdict
from timetrial.analysis.tables import as_csv
from timetrial.analysis.tuning import ALTER_THE_ARITHMETIC, SMALLEST_GAIN, Outcome
from timetrial.common.files import write_output
from timetrial.common.messages import shortened
from timetrial.publish.text import wording
from timetrial.publish.text.actions import worth_saying
from timetrial.records.format import Record
from timetrial.records.parts import Edit
from timetrial.running.console import duration
from timetrial.running.terminal import WIDTH
from timetrial.running.terminal import answer as in_the_terminal

COLUMNS = ["change", "speedup", "ci_low", "ci_high", "verdict", "kept", "note"]  # they are public
WHERE = {
    "workers": "add to the DataLoader",
    "fused_optimizer": "add to the optimiser",
    "bf16": "call the model in this block, and then `.float()` on its output",
}
LARGE_SHARE = 0.2
LONGEST_NOTE = 66  # in the terminal
MEANT = ("different precision", "different TF32")  # which the notes say themselves


class Answer(NamedTuple):
    name: str
    outcomes: list[Outcome]  # the last is that of all kept changes
    runs: list[Record]  # of the script with those changes


def conclude(answer: Answer, folder: Path, csv: Path | None) -> None:
    rows = pd.DataFrame(list(map(_row, answer.outcomes)), columns=COLUMNS)
    for file in filter(None, (folder / "tune.csv", csv)):
        write_output(file, as_csv(rows))
    table = pd.DataFrame(
        {
            "Change": rows.change,
            "Speedup": [
                wording.column_with_span(r, "speedup", "ci", "×") for r in rows.itertuples()
            ],
            "Note": [_short_note(row) for row in rows.itertuples()],
        }
    )
    *changes, whole = answer.outcomes
    kept = [outcome for outcome in changes if outcome.is_kept]
    lines = ["No change surely makes it faster."]
    if kept:
        gain = table.Speedup.iloc[-1]
        lines = [f"With these edits, {answer.name} trains {gain} as fast, in fresh runs:"]
        for each in kept:
            lines += [line for edit in each.edits for line in _instruction(each.change, edit)]
    if kinds := _doubts(whole):
        lines.append(f"In doubt: {', '.join(kinds)}.")
    lines.append(_limit(answer.runs, is_what_is_left=bool(kept)))
    last_line = f"Records and whole notes: {folder / 'tune.csv'}"
    print(in_the_terminal(table, [], list(filter(None, lines)), [], last_line).rstrip())


def _row(outcome: Outcome) -> dict[str, Any]:
    notes = [outcome.fault, *outcome.notes]
    if outcome.gains and outcome.change in ALTER_THE_ARITHMETIC:
        notes.insert(0, "alters the arithmetic")
    if outcome.gains and outcome.seconds_to_repay is not None:
        notes.insert(0, f"repaid after {duration(outcome.seconds_to_repay)} of training")
    notes += [f"doubt: {kind}" for kind in _doubts(outcome)]
    row: dict[str, Any] = {
        "change": outcome.change,
        "kept": str(outcome.is_kept).lower(),
        "verdict": "",
    }
    if outcome.ratio:
        row |= outcome.ratio.named("speedup", "ci")
        row["verdict"] = verdict(outcome.ratio, SMALLEST_GAIN - 1)
    return row | {"note": "; ".join(filter(None, notes))}


def _doubts(outcome: Outcome) -> list[str]:
    return [kind for kind in worth_saying(d.kind for d in outcome.doubts) if kind not in MEANT]


def _short_note(row: Any) -> str:
    opening = "kept" if row.kept == "true" else row.verdict
    return shortened("; ".join(filter(None, [opening, row.note])), LONGEST_NOTE)


def _instruction(change: str, edit: Edit) -> list[str]:
    """One line, or two if the terminal would otherwise break the code."""
    place = f"{edit.file}:{edit.line}" if edit.file else "in your script"
    where = f"  {place}: {WHERE.get(change, 'add once the model is built')}:"
    line = f"{where} {edit.code}"
    return [line] if len(line) < WIDTH else [where, f"    {edit.code}"]


def _limit(runs: list[Record], is_what_is_left: bool) -> str:
    """What sets the pace. After a gain, it is said only if something besides the step does."""
    opening = "What is left:" if is_what_is_left else "The limit:"
    shares = command_shares(runs)
    phase = max(shares, key=shares.__getitem__, default=None)
    if phase and shares[phase] >= LARGE_SHARE:
        most = f"{1 / max(1 - shares[phase], 0.001):,.1f}×"
        return (
            f"{opening} {SEEN_IN_A_COMMAND[phase]} {shares[phase]:.0%} of the time. Without that, "
            f"it could train up to {most} as fast. `timetrial time --explain` names the code."
        )
    if any(map(is_host_bound, runs)):
        busy = f"the GPU is busy for only {device_busy(runs):.0%} of the time"
        return f"{opening} {busy}, and waits for Python. A larger batch would use it better."
    if is_what_is_left:
        return ""
    return f"{opening} the step's own work. `timetrial time --explain` shows its operators."
