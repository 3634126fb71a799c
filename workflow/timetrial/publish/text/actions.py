"""What the user can do about each kind of doubt, for the last lines in the terminal."""

from collections.abc import Iterable

from timetrial.analysis.busy import HOST_BOUND
from timetrial.analysis.comparability import NOT_REBUILT, UNCHECKED_COMMAND, UNSEEN_WORK
from timetrial.analysis.coverage import PART

REDO = "Measure the older runs again, with `timetrial redo`."
SET_SAMPLES = "Set 'samples_per_step' (--samples-per-step), since the samples could not be counted."
# The most pressing come first.
ACTIONS = {
    "different counting": REDO,
    NOT_REBUILT: "Set 'setup' (--setup) to the line that builds the compiled code.",
    "different rules of tuned": REDO,
    "sample count": SET_SAMPLES,
    UNSEEN_WORK: SET_SAMPLES,
    "timed whole": "Set 'progress' (--progress), so that the steps alone are timed.",
    "busy machine": "Measure again on an idle machine, since other programs were running.",
    "throttled": "Give the target fewer 'threads' than its CPU quota allows.",
    "ended early": "Lower 'steps' (--steps), or let the script train for longer.",
    PART: "To time more of the job, raise 'steps' (--steps). If you chose them, let timetrial.",
    "slow start": "Measure again with `timetrial redo`, or with more 'steps' if the doubt stays.",
    "short runs": "Raise 'steps' (--steps), since training took under a second.",
    "trend": "Raise 'steps' (--steps), since the pace was still changing.",
    "long pauses": "Raise 'steps' (--steps), so that the timed steps hold a fair share of pauses.",
    HOST_BOUND: "The GPU is often idle. Try a larger batch, 'cuda_graph', or `timetrial tune`.",
    "outlier": "Add repeats, since one run lay far from the others.",
    "failed compilation": "See the run's log for why torch.compile failed.",
    "no CUDA graph": "See the run's log for why it trained eagerly, or set `cuda_graph: false`.",
    "different cores": "Set the target's 'threads', so that every run has the same cores.",
    "steps as samples": SET_SAMPLES,
    "different timing": REDO,
    "different total clocks": REDO,
    "unchecked settings": REDO,
}


def actions_for(kinds: Iterable[str]) -> list[str]:
    found = set(kinds)
    return [action for kind, action in ACTIONS.items() if kind in found]


def worth_saying(kinds: Iterable[str]) -> list[str]:
    """Less the doubt that every command has, and that nobody can lift. The report gives it."""
    return [kind for kind in dict.fromkeys(kinds) if kind != UNCHECKED_COMMAND.kind]
