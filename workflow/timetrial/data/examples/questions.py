"""Encode a question with each window of its paragraph, as BERT was trained on SQuAD."""

from typing import Any, NamedTuple

import numpy as np

from timetrial.data.examples.encoding import Joined, Part, Sample, UnusableError, text_in
from timetrial.data.examples.reading import Example

NO_ANSWER = "it has no answer"  # as half of SQuAD 2's validation questions have not

Fields = dict[str, np.ndarray]  # each has a value for each token


class Paragraph(NamedTuple):
    text: str
    fields: Fields


class QuestionEncoder:
    """Tokenizes each paragraph once. The windows of all its questions refer to those tokens."""

    def __init__(self, tokenizer: Any, length: int) -> None:
        self.tokenizer = tokenizer
        self.length = length
        self._paragraphs: dict[str, Paragraph] = {}

    def __call__(self, example: Example) -> list[Sample]:
        """A question takes at most a third of a window, and windows overlap by as much."""
        question = text_in(example.input, "question")
        context, inside = self._paragraph(example.context)
        answers, start = _answers(example.output, context)
        end = start + len(answers[0])
        answer = np.flatnonzero((inside["ends"] > start) & (inside["starts"] < end))
        # The answer stands in for the paragraph, to show which tokens go around one.
        around, sides = self._encoded(question, answers[0])
        if not len(answer) or 1 not in sides:
            raise UnusableError("its answer has no tokens")
        third = self.length // 3
        asked = np.flatnonzero(sides == 0)
        kept = np.union1d(np.flatnonzero(sides == -1), asked[:third])
        frame = {name: values[kept] for name, values in around.items()}
        gap = int(np.searchsorted(kept, np.argmax(sides == 1)))
        room = self.length - len(kept)
        overlap = min(third, room // 2)
        firsts = range(0, max(1, len(inside["tokens"]) - overlap), room - overlap)
        with_answer = {
            first for first in firsts if first <= answer[0] and answer[-1] < first + room
        }
        is_truncated = len(asked) > third or not with_answer
        reference = {"question": question, "context": context, "answers": answers}
        samples = []
        for first in firsts:
            span = answer[[0, -1]] - first + gap if first in with_answer else np.zeros(2, int)
            window = {
                name: _window(frame[name], gap, values, first, room)
                for name, values in inside.items()
            }
            fields = {"tokens": window.pop("tokens"), "span": span, **window}
            samples.append(Sample({**fields}, reference | {"is_first": not first}, is_truncated))
        return samples

    def _paragraph(self, cell: Any) -> Paragraph:
        if not isinstance(cell, str) or cell not in self._paragraphs:
            text_in(cell, "context")
            text = str(cell).encode(errors="replace").decode()  # unstripped, for the offsets
            fields, sides = self._encoded("?", text)
            inside = {name: values[sides == 1] for name, values in fields.items()}
            self._paragraphs[cell] = Paragraph(text, inside)
        return self._paragraphs[cell]

    def _encoded(self, question: str, context: str) -> tuple[Fields, np.ndarray]:
        """The fields, and whether each token is of the question (0), the context (1) or neither."""
        encoded = self.tokenizer(question, context, return_offsets_mapping=True)
        sides = np.array([-1 if side is None else side for side in encoded.sequence_ids()])
        offsets = np.where(sides[:, None] == 1, np.reshape(encoded["offset_mapping"], (-1, 2)), -1)
        fields = {"tokens": encoded["input_ids"], "starts": offsets[:, 0], "ends": offsets[:, 1]}
        if "token_type_ids" in encoded:
            fields["types"] = encoded["token_type_ids"]
        return {name: np.array(values, np.int32) for name, values in fields.items()}, sides


def _window(frame: np.ndarray, gap: int, paragraph: np.ndarray, first: int, room: int) -> Joined:
    middle = Part(paragraph, first, min(first + room, len(paragraph)))
    return Joined([Part(frame, 0, gap), middle, Part(frame, gap, len(frame))])


def stored_references(references: list[dict[str, Any]]) -> dict[str, Any]:
    """Each paragraph once, and each question once, with the number of its windows."""
    contexts: dict[str, int] = {}
    questions = []
    for window in references:
        if window["is_first"]:
            number = contexts.setdefault(window["context"], len(contexts))
            questions.append({"context": number, "answers": window["answers"], "windows": 0})
        questions[-1]["windows"] += 1
    return {"contexts": list(contexts), "questions": questions}


def _answers(cell: Any, context: str) -> tuple[list[str], int]:
    """All accepted answers, and where the first starts. They are a list, or a dict of lists."""
    if isinstance(cell, dict):
        texts = _as_list(cell.get("text"))
        starts = _as_list(cell.get("answer_start"))
    else:
        each = [one if isinstance(one, dict) else {"text": one} for one in _as_list(cell)]
        texts, starts = ([one.get(key) for one in each] for key in ("text", "answer_start"))
    if not texts:
        raise UnusableError(NO_ANSWER)
    answers = [text_in(text, "answer") for text in texts]
    stated = next(iter(starts), None)
    stated = stated if isinstance(stated, int) else 0
    places = context.find(answers[0], stated), context.rfind(answers[0])
    if max(places) < 0:
        raise UnusableError("its answer is not in its context")
    return answers, next(place for place in places if place >= 0)


def _as_list(cell: Any) -> list[Any]:
    if cell is None:
        return []
    return cell if isinstance(cell, list) else [cell]
