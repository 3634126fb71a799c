"""What a column holds, judged by its cells: text, classes, chats, audio files or identifiers."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from timetrial.data.layouts._shared.folder import AUDIO_SUFFIXES, path_in

MOST_JUDGED = 2_000  # cells of a column
MOST = 0.8  # the share of them that must be alike
LONGEST_CLASS = 60  # characters
# In scripts without spaces, such as Chinese and Thai, two characters count as a word.
WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{2}|[^\W\d_]{2}\S*")
LETTER = re.compile(r"[^\W\d_]")
NUMBER = re.compile(r"[-+]?\d[\d.,:/ -]*(e[-+]?\d+)?", re.I)
CODE = re.compile(r"[\w#.:-]*\d[\w.:-]*", re.ASCII)
# A code, a formula, an address, or a time such as "Mon Apr 06 22:19:45 PDT 2009".
NO_WORDS = re.compile(r"[!-~]*\d[!-~]*|https?://\S+|\w{3},? .{6,11} \d\d:\d\d:\d\d.{0,12}")
SENTENCE_END = re.compile(r"[.!?\u3002\uff01\uff1f]$")
CHAT = re.compile(r"""\[\s*\{.{0,40}?["'](role|from|content|value)["']|USER:.*\nASSISTANT:""", re.S)
ABOUT_A_ROW = re.compile(  # names of columns that describe an example, and are no part of it
    r"(.*[\W_])?(id|idx|index|speaker|spk|author|reader|gender|sex|age|accents?|locale|lang"
    r"|language|date|time|timestamp|url|licen[cs]e|split)([\W_]?(id|name))?|(user_?)?name",
    re.I,
)


@dataclass(frozen=True)
class Column:
    name: str
    cells: list[Any]  # of evenly spaced rows
    clips: Collection[str] = ()  # the stems of the dataset's audio files

    @cached_property
    def texts(self) -> list[str]:
        """The cells that are not empty."""
        texts = (str(cell).strip() for cell in self.cells if cell is not None and cell == cell)
        return list(filter(None, texts))

    @cached_property
    def words(self) -> float:
        """In an average cell. Only its start is read."""
        return fmean([len(WORD.findall(text[:1000])) for text in self.texts] or [0])

    @property
    def is_about_the_row(self) -> bool:
        return bool(ABOUT_A_ROW.fullmatch(self.name))

    @property
    def is_codes(self) -> bool:
        """Such as `17` or `q17`. Formulas and addresses are none, since a model may learn them."""
        return self.is_numbers or self._mostly(CODE.fullmatch)

    @property
    def is_identifiers(self) -> bool:
        return len(set(self.texts)) == len(self.texts) > 1 and self.is_codes

    @property
    def is_numbers(self) -> bool:
        return self._mostly(NUMBER.fullmatch)

    @property
    def is_classes(self) -> bool:
        """Short values that recur, and are no measurements."""
        values = set(self.texts)
        are_measured = any(re.fullmatch(r"-?\d*\.\d*[1-9]\d*", value) for value in values)
        are_short = all(len(value) <= LONGEST_CLASS for value in values)
        recur = 2 <= len(values) <= len(self.texts) / 2
        return self._is_plain and recur and are_short and not are_measured

    @property
    def is_words(self) -> bool:
        """Any words, even a few that recur."""
        is_coded = self._mostly(NO_WORDS.fullmatch) or self.is_audio or self.is_chats
        has_letters = self._mostly(LETTER.search) or self.words >= 1
        return self._is_plain and has_letters and not is_coded and not self.is_about_the_row

    @property
    def is_text(self) -> bool:
        """Words that differ from row to row, or whole sentences."""
        differ = 2 * len(set(self.texts)) > len(self.texts)
        return self.is_words and (differ or self.words > 3 or self._mostly(SENTENCE_END.search))

    @property
    def is_chats(self) -> bool:
        return self._mostly(CHAT.match)

    @cached_property
    def is_audio(self) -> bool:
        if any(isinstance(cell, dict) and {"bytes", "path"} & cell.keys() for cell in self.cells):
            return True
        return bool(self.clips) and self._mostly(self.names_a_clip)

    def names_a_clip(self, text: str) -> bool:
        path = path_in(text)
        return path.suffix.lower() in AUDIO_SUFFIXES or path.name in self.clips

    def lies_in(self, other: "Column") -> bool:
        """Whether its cells are quoted from the other column, as answers are from a paragraph."""
        pairs = zip(map(_first_answer, self.cells), other.cells, strict=True)
        found = [answer in str(paragraph) for answer, paragraph in pairs if answer]
        return self is not other and sum(found) > len(found) / 2

    @property
    def _is_plain(self) -> bool:
        """Whether most rows have a cell, and none has a list or an object."""
        is_nested = any(isinstance(cell, list | dict | bytes) for cell in self.cells)
        return not is_nested and 2 * len(self.texts) > len(self.cells)

    def _mostly(self, fits: Any) -> bool:
        return sum(bool(fits(text)) for text in self.texts) > MOST * len(self.texts)


def columns_of(
    names: list[str], rows: list[dict[str, Any]], clips: Collection[str]
) -> list[Column]:
    judged = rows[:: len(rows) // MOST_JUDGED + 1]
    return [Column(name, [row.get(name) for row in judged], clips) for name in names]


def _first_answer(cell: Any) -> str:
    while cell and isinstance(cell, list | dict):
        cell = cell[0] if isinstance(cell, list) else cell.get("text")
    return str(cell or "").strip()
