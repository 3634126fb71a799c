"""Lay a chat out with the model's template, and find what the assistant says in it.

The template sees a numbered placeholder for each text and name. That shows where each one goes,
and whether the template leaves any out. The real texts are laid out too, since a template may trim
them or, as Qwen3's does, drop the reasoning of earlier turns.
"""

import re
from collections.abc import Callable
from datetime import date
from functools import cache, partial
from os.path import commonprefix
from typing import Any, NamedTuple

from jinja2 import TemplateError

from timetrial.data.examples.encoding import UnusableError
from timetrial.data.examples.messages import Chat, Message

MARK = "\ue000"  # for private use, so that no template has it
PLACEHOLDER = re.compile(f"{MARK}[0-9]+{MARK}")
TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
FIX = "Name a model whose template takes these chats in 'tokenizer'."

Span = tuple[int, int]
Add = Callable[[str, str], str]  # takes a text, and what kind it is


class LaidOut(NamedTuple):
    text: str
    answers: list[Span]


class Template:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        added = filter(str.strip, map(str, tokenizer.added_tokens_decoder.values()))
        special = "|".join(map(re.escape, sorted(added, key=len, reverse=True)))
        self._end_of_turn = re.compile(rf"\s*({special})")  # that token is learned too

    def lay_out(self, chat: Chat) -> LaidOut:
        texts = Placeholders()
        turns, tools = _as_transformers_takes(chat, texts.add)
        marked = self._rendered(turns, tools)
        texts.require_all_in(marked)
        spans = []
        for number, (message, turn) in enumerate(zip(chat.messages, turns, strict=True)):
            if message.role != "assistant" or not message.is_learned:
                continue
            if message.calls:
                spans.append(self._span_of_calls(marked, turns[: number + 1], tools))
            if message.text:
                spans += self._spans_of_text(marked, turn["content"])
        real = _encodable(self._rendered(*_as_transformers_takes(chat, lambda text, _: text)))
        place = partial(texts.place, marked)
        if real != texts.filled(marked):
            ended = self._rendered(*_as_transformers_takes(chat, Placeholders().add_after))
            is_alike = PLACEHOLDER.findall(ended) == PLACEHOLDER.findall(marked)
            if not is_alike or _encodable(PLACEHOLDER.sub("", ended)) != real:
                raise UnusableError("the model's chat template hides where its answers are", FIX)
            place = partial(_place_in, ended, marked)
        return LaidOut(real, [(place(start), place(end)) for start, end in spans])

    def _spans_of_text(self, marked: str, placeholder: str) -> list[Span]:
        return [
            (found.start(), (self._end_of_turn.match(marked, found.end()) or found).end())
            for found in re.finditer(placeholder, marked)
        ]

    def _span_of_calls(self, marked: str, turns: list[dict[str, Any]], tools: list[Any]) -> Span:
        """From where the model would start to write the last turn, to where that turn ends.

        A template may lay a turn out differently once others follow, so only the text between
        neighbouring placeholders is compared.
        """
        names = [call["function"]["name"] for call in turns[-1]["tool_calls"]]
        first, last = marked.index(names[0]), marked.index(names[-1])
        header = marked[:first].rpartition(MARK)[2]
        start = first - len(header)
        if not turns[-1]["content"] or turns[-1]["content"] not in marked[:first]:
            prompt = self._rendered(turns[:-1], tools, add_generation_prompt=True)
            start += len(_shared_start(header, prompt.rpartition(MARK)[2]))
        _, name, rest = self._rendered(turns, tools).partition(names[-1])
        return start, last + len(_shared_start(marked[last:], name + rest).rstrip())

    def _rendered(self, turns: list[dict[str, Any]], tools: list[Any], **options: bool) -> str:
        if not self.tokenizer.chat_template:
            ends = {"assistant": self.tokenizer.eos_token or ""}
            return "\n\n".join(
                f"{turn['role'].title()}: {turn['content']}{ends.get(turn['role'], '')}"
                for turn in turns
            )
        try:
            template = _with_fixed_date(self.tokenizer.get_chat_template(tools=tools or None))
            return self.tokenizer.apply_chat_template(
                turns, tools=tools or None, chat_template=template, tokenize=False, **options
            )
        except (TemplateError, TypeError, ValueError, LookupError) as error:
            raise UnusableError(f"the model's chat template refuses it: {error}", FIX) from None


class Placeholders:
    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._kinds: dict[str, str] = {}

    def add(self, text: str, kind: str) -> str:
        placeholder = f"{MARK}{len(self._texts)}{MARK}"
        self._texts[placeholder] = text
        self._kinds[placeholder] = kind
        return placeholder

    def add_after(self, text: str, kind: str) -> str:
        """The text with its placeholder at its end, where a template that cuts it keeps it."""
        body = text.rstrip()
        return f"{body}{self.add(text, kind)}{text[len(body) :]}"

    def require_all_in(self, marked: str) -> None:
        for placeholder, kind in self._kinds.items():
            if placeholder not in marked:
                raise UnusableError(f"the model's chat template leaves out {kind}", FIX)

    def filled(self, marked: str) -> str:
        return _encodable(
            PLACEHOLDER.sub(lambda found: self._texts.get(found[0], found[0]), marked)
        )

    def place(self, marked: str, position: int) -> int:
        """Where a position in the marked text lies once it is filled."""
        return len(self.filled(marked[:position]))


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()  # JSON can hold half of an emoji


def _place_in(ended: str, marked: str, position: int) -> int:
    """Where a position in the marked text lies in the real one, which is `ended` less its marks.

    It is counted from the end of the text before, as far as the template's own words agree.
    """
    *before, since = PLACEHOLDER.split(marked[:position])
    parts = PLACEHOLDER.split(ended)
    real = parts[len(before)]
    shared = commonprefix([since.lstrip(), real.lstrip()])  # noqa: RUF071 (these are no paths)
    spaces = len(real) - len(real.lstrip()) if since else 0
    return sum(map(len, parts[: len(before)])) + spaces + len(shared)


def _as_transformers_takes(chat: Chat, add: Add) -> tuple[list[dict[str, Any]], list[Any]]:
    """The turns and the tools, with what `add` gives in place of each text and name."""
    turns = _turns(chat.messages, add)
    named = (tool | {"name": add(tool["name"], "a tool")} for tool in chat.tools)
    return turns, [{"type": "function", "function": tool} for tool in named]


def _turns(messages: list[Message], add: Add) -> list[dict[str, Any]]:
    """The messages as transformers spells them.

    Calls get new ids of nine letters and digits, since Mistral's template takes no others.
    """
    turns = []
    waiting: list[tuple[Any, dict[str, str]]] = []  # each call's own id, and its result's keys
    for number, message in enumerate(messages):
        turn: dict[str, Any] = {"role": message.role, "content": ""}
        if message.role == "tool":  # a template may quote a result, so it must see the text itself
            turn["content"] = add("", "a tool's result") + message.text
            if waiting:
                own_ids = [own for own, _ in waiting]
                place = own_ids.index(message.call_id) if message.call_id in own_ids else 0
                turn |= waiting.pop(place)[1]
        elif message.text or not message.calls:
            turn["content"] = add(message.text, f"a message with the role '{message.role}'")
        if message.calls:
            turn["tool_calls"] = []
            waiting = []
        for place, call in enumerate(message.calls):
            new_id = f"call{number:03}{place:02}"
            function = {"name": add(call.name, "a tool call"), "arguments": call.arguments}
            turn["tool_calls"].append({"id": new_id, "type": "function", "function": function})
            waiting.append((call.id, {"tool_call_id": new_id, "name": call.name}))
        turns.append(turn)
    return turns


def _shared_start(first: str, second: str) -> str:
    """Without the `<` that two different tags may share."""
    shared = commonprefix([first, second])  # noqa: RUF071 (these are no paths)
    return shared if shared == second else re.sub(r"<[^<>\s]*$", "", shared)


@cache
def _with_fixed_date(template: str) -> str:
    """Some templates write today's date, which would make each day's data differ."""
    return TODAY.sub(lambda call: call[1] + date(2025, 1, 1).strftime(call[2]) + call[1], template)
