"""Which columns hold an example's input, its context and its output."""

import json
import re
from collections import Counter
from typing import NamedTuple

from timetrial.common.errors import InputError, require_choice
from timetrial.common.messages import listed, shortened
from timetrial.data.examples.contents import NUMBER, Column
from timetrial.data.examples.guessing import Roles, guess


class Usual(NamedTuple):
    """The usual names of each column, best first. With no name, the column is not wanted."""

    input: str
    output: str = ""
    context: str = ""


PROMPTS = Usual(
    "instruction prompt question input input_text source_text article document dialogue text "
    "source src",
    "output response completion answer target tgt target_text summary highlights translation",
    "input context",
)
PLAIN_TEXT = "plain-text"  # what a masked model reads, where a causal one also takes chats
DOCUMENTS = Usual("text content")
CONVERSATIONS = Usual("messages conversations conversation")
USUAL = {  # by the task's annotation; the first that fits is used
    "labelled-text": [
        Usual(
            "text sentence1 premise question1 question sentence review content tweet message input",
            "label labels category class intent sentiment target output gold_label",
            "sentence2 hypothesis question2 sentence passage",
        )
    ],
    "questions": [Usual("question", "answers answer", "context")],
    "pairs": [PROMPTS],
    "speech": [
        Usual(
            "file_name audio audio_filepath path file filename wav_filename id",
            "transcription transcript normalized_text text sentence",
        )
    ],
    "text": [CONVERSATIONS, PROMPTS, DOCUMENTS],
    PLAIN_TEXT: [DOCUMENTS],
}
BESIDE_A_CHAT = {"system": "system system_prompt", "tools": "tools functions"}
WANTED = {  # what the column of each role must hold
    "labelled-text": {"input": "texts", "output": "a few classes"},
    "questions": {"input": "questions", "context": "paragraphs", "output": "answers from them"},
    "pairs": {"input": "texts", "output": "a second text"},
    "speech": {"input": "audio files", "output": "transcripts"},
    "text": {"input": "texts or chats"},
    PLAIN_TEXT: {"input": "texts"},
}
RECURS = 3  # times, for each class, before a value that stands alone is taken for a header
YAML_WORDS = ("null", "true", "false")
COLUMN_NAME = r"[A-Za-z_][\w/-]*( [\w/-]+)?"


def choose(columns: list[Column], kind: str, given: Roles) -> Roles:
    """The column for each role: as given, or else by its name, or else by what it holds."""
    names = [column.name for column in columns]
    known = {plain(name): name for name in names}
    chosen = {
        role: known.get(plain(name)) or require_choice(name, names, "column")
        for role, name in given.items()
    }
    by_name = dict(zip(names, columns, strict=True))
    for role, name in chosen.items():
        _require_suitable(by_name[name], role, columns, kind, chosen)
    if kind == "speech" and (clips := [each.name for each in columns if each.is_audio]):
        for usual in USUAL[kind][0].input.split():  # an `id` may name the clip, or count the rows
            if known.get(usual) not in clips:
                known.pop(usual, None)
    attempts = [_by_usual_names(known, usual, chosen) for usual in USUAL[kind]]
    roles = next((roles for roles, is_whole in attempts if is_whole), None)
    if roles is None:
        named = max((roles for roles, _ in attempts), key=len)
        roles = _by_contents(columns, kind, named)
    if kind == "text" and ("output" in roles or by_name[roles["input"]].is_chats):
        for role, candidates in BESIDE_A_CHAT.items():
            if beside := _first_free(candidates, known, roles):
                roles[role] = beside
    return roles


def _by_usual_names(known: dict[str, str], usual: Usual, chosen: Roles) -> tuple[Roles, bool]:
    """The roles, and whether they are all that is needed."""
    roles = dict(chosen)
    for role, candidates in usual._asdict().items():
        is_wanted = role != "context" or "input" not in chosen or candidates == "context"
        if is_wanted and (name := _first_free(candidates, known, roles)):
            roles.setdefault(role, name)
    needs = {"input"}
    if usual.output:
        needs.add("output")
    if usual.context == "context":
        needs.add("context")
    return roles, needs <= roles.keys()


def _first_free(candidates: str, known: dict[str, str], roles: Roles) -> str | None:
    names = (known[name] for name in candidates.split() if name in known)
    return next((name for name in names if name not in roles.values()), None)


def _by_contents(columns: list[Column], kind: str, known: Roles) -> Roles:
    roles, is_clear = guess(columns, kind, known)
    names = [column.name for column in columns]
    have = f"its columns are {listed(names, 20) or 'missing'}"
    if lacks := [what for role, what in WANTED[kind].items() if role not in roles]:
        raise InputError(
            f"{have}, and none seems to hold {lacks[0]}. Check the file and the task. If one does, "
            "name it in the dataset's 'columns'."
        )
    if is_clear:
        return roles
    starts = {each.name: shortened(next(iter(each.texts), ""), 40) for each in columns}
    taken = " and ".join(f"{starts[name]!r} as the {role}" for role, name in roles.items())
    numbers = "" if names[0] == "1" else " If there is no header, number them from 1."
    raise InputError(
        f"{have}. Say which to read, as in {_setting(roles)}, which takes {taken}.{numbers}"
    )


def _require_suitable(
    column: Column, role: str, columns: list[Column], kind: str, chosen: Roles
) -> None:
    """Refuse a given column that plainly holds no text, if another one does."""
    if role != ("output" if kind == "speech" else "input") or column.is_text or column.is_chats:
        return
    is_names = kind == "speech" and (column.is_about_the_row or column.is_classes)
    if not is_names and not column.is_identifiers:
        return
    if any(
        each.is_text and each.words >= 2 and each.name not in chosen.values() for each in columns
    ):
        better = guess(columns, kind, {}).roles
        raise InputError(
            f"column '{column.name}' holds {'names' if is_names else 'numbers or codes'} such as "
            f"{column.texts[0]!r}, and not {WANTED[kind][role]}. Try {_setting(better)}."
        )


def _setting(roles: Roles) -> str:
    """As YAML, which needs quotation marks around some names."""
    pairs = []
    for role in ("input", "output", "context"):
        if name := roles.get(role):
            is_bare = re.fullmatch(r"\w[\w.-]*", name) and name.lower() not in YAML_WORDS
            pairs.append(f"{role}: {name if is_bare else json.dumps(name, ensure_ascii=False)}")
    return f"`columns: {{{', '.join(pairs)}}}`"


def has_header(first: list[str], below: list[Column], kind: str, given: Roles) -> bool:
    """Columns given by number mean that there is none. Otherwise the first row must show it."""
    if given:
        return not all(name.isdigit() for name in given.values())
    if usual_among(first, kind):
        return True
    cells = [(cell, column) for cell, column in zip(first, below, strict=True) if cell]
    if any(_blends_in(cell, column) for cell, column in cells):
        return False
    if any(_is_uniform(column) for _, column in cells):
        return True
    return all(re.fullmatch(COLUMN_NAME, cell, re.ASCII) for cell, _ in cells)


def _blends_in(cell: str, column: Column) -> bool:
    is_number = column.is_numbers and NUMBER.fullmatch(cell)
    is_clip = column.is_audio and column.names_a_clip(cell)
    return bool(is_number or is_clip or cell in column.texts)


def _is_uniform(column: Column) -> bool:
    """Whether a cell that does not blend into this column must be its name."""
    return column.is_numbers or (
        column.is_classes and min(Counter(column.texts).values()) >= RECURS
    )


def usual_among(cells: list[str], kind: str) -> int:
    usual = {name for each in USUAL[kind] for names in each for name in names.split()}
    return len(set(map(plain, cells)) & usual)


def plain(name: str) -> str:
    return name.strip().lower().replace(" ", "_")
