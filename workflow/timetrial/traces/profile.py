"""Divide the mean step of a trace into parts that add up to it.

On a GPU the parts are each operator's kernels and the idle time. On a CPU they are each operator's
own time, the wait for input, and Python.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from timetrial.records.parts import Operator, Profile
from timetrial.traces import kinds
from timetrial.traces.intervals import Intervals, clock_of, length, union, without
from timetrial.traces.kinds import kind_of, stable_name
from timetrial.traces.nesting import MODULE, Call, Context, calls_of, exclude_closures
from timetrial.traces.reading import INPUT_MARKS, LAUNCH, OPERATORS, HostEvent, Trace, read_trace
from timetrial.traces.steps import Steps, steps_of

MOST_OPERATORS = 150
MOST_MODULES = 3
LONGEST_NAME = 100
HOST_AHEAD = 1.25  # times the host's steps, for the span of their kernels
# A Python function is a part of its own only above both of these. The profiler inflates the others.
SLOW_CALL = 200  # microseconds
PYTHON_SHARE = 0.02  # of a step


class Parts:
    """Microseconds by kind and name, and within those by module."""

    def __init__(self, trace: Trace) -> None:
        names = {event.name for events in trace.threads.values() for event in events}
        self._has_plain_attention = {"aten::bmm", "aten::_softmax"} <= names
        self.times = defaultdict[tuple[str, str], defaultdict[str, float]](
            lambda: defaultdict(float)
        )

    def add(self, kind: str, name: str, time: float, module: str = "") -> None:
        self.times[kind, name[:LONGEST_NAME]][module[:LONGEST_NAME]] += time

    def add_operator(self, name: str, time: float, context: Context) -> None:
        kind = kind_of(name, self._has_plain_attention)
        name = stable_name(name)
        if context.kind and kind not in (context.kind, kinds.COMMUNICATION):
            kind = context.kind
            name = f"{name} (in {'the ' if kind == kinds.OPTIMISER else ''}{kind})"
        self.add(kind, name, time, context.module)

    def total(self) -> float:
        return sum(sum(modules.values()) for modules in self.times.values())


def profile_of(path: Path) -> Profile:
    trace = read_trace(path)
    exclude_closures(trace)
    steps = steps_of(trace)
    parts = Parts(trace)
    seconds = 1e-6 / steps.number
    profile = Profile(steps.number, marked_by=steps.marked_by)
    window = steps.window
    if trace.device:
        window = _add_device_time(parts, trace, steps, profile)
    else:
        _add_host_time(parts, trace, steps)
    profile.seconds = length(window) * seconds
    profile.operators = _largest(parts, seconds)
    return profile


def _calls(trace: Trace, steps: Steps) -> Iterator[Call]:
    """The stepping thread comes first, since on a GPU another one runs its backward pass."""
    forward: dict[int, Context] = {}
    for thread in sorted(trace.threads, key=lambda thread: thread != steps.thread):
        yield from calls_of(trace.threads[thread], forward, steps.window)


def _add_device_time(parts: Parts, trace: Trace, steps: Steps, profile: Profile) -> Intervals:
    """Returns the time of the steps. If the host has run ahead, that is the device's."""
    seconds = 1e-6 / steps.number
    own, earlier = _add_kernels(parts, trace, steps)
    span = own[-1][1] - own[0][0] if own else 0
    window = steps.window
    if span > HOST_AHEAD * length(window):
        window = [(own[0][0], own[-1][1])]
    else:
        parts.add(kinds.REST, kinds.EARLIER, earlier)
    idle = without(window, union((event.start, event.end) for event in trace.device))
    _add_idle_time(parts, trace, idle)
    profile.device_busy = 1 - length(idle) / (length(window) or 1)
    profile.device_seconds = sum(e.end - e.start for e in trace.device) * seconds
    profile.device_span = span * seconds or None
    return window


def _add_kernels(parts: Parts, trace: Trace, steps: Steps) -> tuple[Intervals, float]:
    """Returns the times of the kernels that were launched within the trace, and the others' sum."""
    computing = clock_of(
        union((e.start, e.end) for e in trace.device if kind_of(e.name) != kinds.COMMUNICATION)
    )
    wanted = {event.operator for event in trace.device}
    by_operator: dict[int | None, Call] = {}
    by_launch: dict[int | None, Call] = {}
    for each in _calls(trace, steps):
        if each.event.category in OPERATORS and each.event.number in wanted:
            by_operator[each.event.number] = each
        elif each.event.category == LAUNCH:
            by_launch[each.event.number] = each
    own = []
    earlier = 0.0
    for event in trace.device:
        time = event.end - event.start
        call = by_operator.get(event.operator) if event.operator else by_launch.get(event.launch)
        if not call and trace.launches and event.launch not in trace.launches:
            earlier += time
            continue
        if kind_of(event.name) == kinds.COMMUNICATION:  # what is hidden by compute costs nothing
            time -= computing(event.end) - computing(event.start)
        own.append((event.start, event.end))
        if call and call.operator and not _hides_its_kernels(call.operator):
            parts.add_operator(call.operator.name, time, call.context)
        else:
            parts.add_operator(event.name, time, call.context if call else Context())
    return union(own), earlier


def _hides_its_kernels(operator: HostEvent) -> bool:
    """A compiled region or a CUDA graph holds kernels of every kind."""
    return "compiled" in stable_name(operator.name).lower()


def _add_idle_time(parts: Parts, trace: Trace, idle: Intervals) -> None:
    """By what the host was doing meanwhile."""
    events = [event for thread in trace.threads.values() for event in thread]
    loading = union((e.start, e.end) for e in events if e.name.startswith(INPUT_MARKS))
    operating = union((e.start, e.end) for e in events if e.category in OPERATORS)
    not_loading = without(idle, loading)
    in_python = length(without(not_loading, operating))
    parts.add(kinds.IDLE, kinds.IDLE_FOR_INPUT, length(idle) - length(not_loading))
    parts.add(kinds.IDLE, kinds.IDLE_IN_OPERATORS, length(not_loading) - in_python)
    parts.add(kinds.IDLE, kinds.IDLE_IN_PYTHON, in_python)


def _add_host_time(parts: Parts, trace: Trace, steps: Steps) -> None:
    events = trace.threads[steps.thread]
    loading = union((e.start, e.end) for e in events if e.name.startswith(INPUT_MARKS))
    training = without(steps.window, loading)
    parts.add(kinds.INPUT, kinds.WAITING_FOR_INPUT, length(steps.window) - length(training))

    # While another thread communicates, this one waits for it whenever it runs no operator.
    operating = union((e.start, e.end) for e in events if e.category in OPERATORS)
    others = (e for t, found in trace.threads.items() if t != steps.thread for e in found)
    sending = union((e.start, e.end) for e in others if e.name.startswith("gloo:"))
    counted = without(training, without(sending, operating))
    parts.add(kinds.COMMUNICATION, kinds.WAITING_FOR_OTHERS, length(training) - length(counted))

    functions = defaultdict[str, defaultdict[str, float]](lambda: defaultdict(float))
    times_called = Counter[str]()
    for call in calls_of(events, {}, counted):
        if call.own <= 0:
            continue
        if call.operator:  # some operators are written in Python
            parts.add_operator(call.operator.name, call.own, call.context)
        elif not call.event.name.startswith(MODULE):
            name = stable_name(call.event.name)
            functions[name][call.context.module] += call.own
            times_called[name] += 1
    for name, modules in functions.items():
        least = max(SLOW_CALL * times_called[name], PYTHON_SHARE * length(steps.window))
        if sum(modules.values()) >= least:
            for module, time in modules.items():
                parts.add(kinds.PYTHON, name, time, module)
    parts.add(kinds.PYTHON, kinds.OTHER_PYTHON, length(steps.window) - parts.total())


def _largest(parts: Parts, seconds: float) -> list[Operator]:
    """The largest parts, and then one for all the small ones of each kind."""
    operators = []
    for (kind, name), modules in parts.times.items():
        named = sorted(filter(None, modules), key=modules.__getitem__, reverse=True)
        by_module = {each: _rounded(modules[each] * seconds) for each in named[:MOST_MODULES]}
        if time := _rounded(sum(modules.values()) * seconds):
            operators.append(Operator(name, kind, time, by_module))
    operators.sort(key=lambda operator: -operator.seconds)
    small = defaultdict[str, float](float)
    for operator in operators[MOST_OPERATORS:]:
        small[operator.kind] += operator.seconds
    lumped = (Operator(f"(small parts: {kind})", kind, _rounded(s)) for kind, s in small.items())
    return [*operators[:MOST_OPERATORS], *lumped]


def _rounded(seconds: float) -> float:
    return round(seconds, 10)
