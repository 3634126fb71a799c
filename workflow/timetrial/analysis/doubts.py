"""Doubts: reasons to trust a number less. Each goes into every row that depends on its runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from timetrial.analysis.cells import Row
from timetrial.analysis.columns import true_or_false
from timetrial.common.messages import listed

MOST_NAMED = 4


@dataclass(frozen=True)
class Doubt:
    kind: str  # a few words, for the `doubts` column, captions and sentences
    note: str  # the detail, for a table's note
    comparable: bool | None = True  # what it leaves of a ratio. None: that cannot be known
    is_own: bool = True  # False if it is about the other side of a ratio, or about the two
    runs: tuple[str, ...] = ()  # the ids of the runs at fault, if it is about single runs
    advice: str = ""  # follows the note, for the study's author and not for a paper's reader
    side: str = ""  # names the other side of a ratio, if it is about that alone
    is_on_both_sides: bool = False

    @property
    def text(self) -> str:
        side = f"{self.side}: " if self.side else ""
        return f"{side}{self.note}{self.advice}{', on both sides' if self.is_on_both_sides else ''}"


@dataclass(frozen=True)
class Advice:
    """A remark that tells the study's author what to do. A paper gets only its `fact`."""

    text: str
    fact: str = ""

    def __str__(self) -> str:
        return self.text


Remark = str | Advice


def both_sides(own: Sequence[Doubt], other: Sequence[Doubt], where: str) -> list[Doubt]:
    """The doubts about the two sides of a ratio. `where` names the other side."""
    doubts = [replace(doubt, is_on_both_sides=_is_among(doubt, other)) for doubt in own]
    for doubt in other:
        if not _is_among(doubt, own):
            doubts.append(replace(doubt, side=where, is_own=False))
    return doubts


def _is_among(doubt: Doubt, others: Sequence[Doubt]) -> bool:
    return doubt.note in (other.note for other in others)


def merged(by_workload: dict[str, list[Doubt]]) -> list[Doubt]:
    """The doubts about an average: those of all its parts, each noted with its workloads."""
    doubts = []
    for doubt in (doubt for found in by_workload.values() for doubt in found):
        names = [w for w, found in by_workload.items() if any(d.kind == doubt.kind for d in found)]
        note = f"{doubt.kind} on {listed(names, MOST_NAMED)}"
        doubts.append(Doubt(doubt.kind, note, doubt.comparable, doubt.is_own, doubt.runs))
    return doubts


def doubt_columns(doubts: Sequence[Doubt], remarks: Sequence[Remark], is_ratio: bool) -> Row:
    """The one place where doubts become text: a row's kinds of doubt, notes and `comparable`."""
    doubts = sorted(doubts, key=lambda doubt: doubt.comparable is not False)  # the gravest first
    effects = {doubt.comparable for doubt in doubts}
    comparable: bool | None = True
    if False in effects:
        comparable = False
    elif None in effects:
        comparable = None
    facts = [each.fact if isinstance(each, Advice) else each for each in remarks]
    return {
        "doubts": _joined(doubt.kind for doubt in doubts),
        "own_doubts": _joined(doubt.kind for doubt in doubts if doubt.is_own),
        "note": _joined([*map(str, remarks), *(doubt.text for doubt in doubts)]),
        "paper_note": _joined([*facts, *(replace(doubt, advice="").text for doubt in doubts)]),
        "comparable": true_or_false(comparable if is_ratio else None),
    }


def _joined(texts: Iterable[str]) -> str:
    return "; ".join(filter(None, dict.fromkeys(texts)))
