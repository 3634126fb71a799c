"""Encode instructions and conversations, so that the loss is on the assistant's answers alone."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from timetrial.data.examples.encoding import Sample, TooLongError, UnusableError
from timetrial.data.examples.messages import Chat, chat_of, is_glaive, turns_in
from timetrial.data.examples.reading import Example
from timetrial.data.examples.rewrites import REWRITES, Rewrite
from timetrial.data.examples.templates import LaidOut, Template
from timetrial.data.store.examples import IGNORED

FEWEST_FIRST = [each for size in range(len(REWRITES) + 1) for each in combinations(REWRITES, size)]


class ChatEncoder:
    def __init__(self, tokenizer: Any, length: int) -> None:
        self.tokenizer = tokenizer
        self.length = length
        self.template = Template(tokenizer)
        self._by_shape: dict[str, tuple[Rewrite, ...]] = {}  # what worked for chats of that shape

    def __call__(self, example: Example) -> list[Sample]:
        chat = chat_of(example)
        (text, answers), rewrites = self._laid_out(chat)
        plain = not self.tokenizer.chat_template  # a template writes its own first token
        encoded = self.tokenizer(text, add_special_tokens=plain, return_offsets_mapping=True)
        whole = len(encoded["input_ids"])
        tokens = np.array(encoded["input_ids"][: self.length])
        lows, highs = np.reshape(encoded["offset_mapping"][: self.length], (-1, 2)).T
        is_answer = np.any([(lows < end) & (highs > start) for start, end in answers], axis=0)
        if not is_answer[1:].any():
            raise TooLongError("its answer starts after 'sequence_length' tokens", whole)
        notes = [*chat.notes, *filter(None, map(REWRITES.get, rewrites))]
        fields = {"tokens": tokens, "truth": np.where(is_answer, tokens, IGNORED)}
        return [Sample({**fields}, None, whole > self.length, notes)]

    def _laid_out(self, chat: Chat) -> tuple[LaidOut, tuple[Rewrite, ...]]:
        """With the fewest rewrites under which the template shows the whole chat."""
        roles = [(each.role, bool(each.text), len(each.calls)) for each in chat.messages]
        shape = str([roles, bool(chat.tools)])
        tried = []
        errors = []
        for rewrites in [self._by_shape.get(shape, ()), *FEWEST_FIRST]:
            rewritten = chat
            for rewrite in rewrites:
                rewritten = rewrite(rewritten)
            if rewritten in tried:
                continue
            tried.append(rewritten)
            try:
                laid_out = self.template.lay_out(rewritten)
            except UnusableError as error:
                errors.append(error)
                continue
            self._by_shape[shape] = rewrites
            return laid_out, rewrites
        raise errors[-1]  # what no rewrite could mend


def has_messages(examples: Sequence[Example]) -> bool:
    return any(turns_in(each.input) or is_glaive(each) for each in examples[:100])
