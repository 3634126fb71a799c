"""Read a chat in any of its common spellings: OpenAI's, ShareGPT's, Anthropic's or Glaive's."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from timetrial.data.examples.encoding import UnusableError, prompt_of, text_in
from timetrial.data.examples.reading import Example

ROLES = {
    "human": "user",
    "developer": "system",
    **dict.fromkeys(["gpt", "model", "bot"], "assistant"),
    **dict.fromkeys(["function_call", "tool_call"], "call"),
    **dict.fromkeys(
        ["observation", "function", "function_response", "tool_response", "ipython"], "tool"
    ),
}
TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
CALL_PARTS = ("tool_call", "tool_use")
REASONING = ("reasoning", "reasoning_content", "thinking")  # as a key, or as a kind of part
NO_REASONING = "The assistant's separate reasoning is left out"
NAMELESS_TOOLS = "Tools that are not JSON with a 'name' are left out"
GLAIVE_CALL = "<functioncall>"


class Call(NamedTuple):
    name: str
    arguments: Any  # a dict, unless they were not valid JSON
    id: Any = None


class Message(NamedTuple):
    role: str
    text: str
    calls: tuple[Call, ...] = ()
    call_id: Any = None  # of the call whose result this is
    is_learned: bool = True
    had_reasoning: bool = False


class Chat(NamedTuple):
    messages: list[Message]
    tools: list[dict[str, Any]]  # each has a name, and usually a description and parameters
    notes: Sequence[str] = ()  # what was left out


def chat_of(example: Example) -> Chat:
    if example.file.suffix.lower() == ".parquet":
        example = Example(*map(_without_nulls, example))
    if turns := _glaive_turns(example.input) if is_glaive(example) else turns_in(example.input):
        messages = _joined_calls([m for t in turns + turns_in(example.output) for m in _read(t)])
    else:
        prompt = prompt_of(example)
        messages = [
            Message("user", prompt),
            Message("assistant", text_in(example.output, "output")),
        ]
    if not any(each.role == "assistant" and each.is_learned for each in messages):
        raise UnusableError("it has no message from the assistant to learn")
    system = "\n".join(map(_text_part, _as_list(example.system))).removeprefix("SYSTEM: ")
    if system and messages[0].role != "system":
        messages.insert(0, Message("system", system))
    tools = [_function(_parsed(tool)) for tool in _as_list(_parsed(example.tools))]
    notes = [NO_REASONING] if any(message.had_reasoning for message in messages) else []
    if None in tools:
        notes.append(NAMELESS_TOOLS)
    return Chat(messages, _unless_listed(list(filter(None, tools)), messages[0].text), notes)


def turns_in(cell: Any) -> list[Any]:
    """The messages in a cell. A CSV file holds them as JSON, or as pandas prints a list."""
    if not isinstance(cell, str):
        return cell if isinstance(cell, list) else []
    if re.match(r"""\[\s*\{\s*["'](role|from|content|value)""", cell):
        return _as_list(_parsed(cell))
    return []


def is_glaive(example: Example) -> bool:
    """Glaive writes a chat as one text, with each speaker's name in capitals."""
    return str(example.system).startswith("SYSTEM:") and str(example.input).startswith("USER:")


def _glaive_turns(text: str) -> list[dict[str, str]]:
    _, *parts = re.split(r"^(USER|ASSISTANT|FUNCTION RESPONSE):", text, flags=re.M)
    turns = []
    for role, said in zip(parts[::2], parts[1::2], strict=True):
        before, _, call = said.replace("<|endoftext|>", "").partition(GLAIVE_CALL)
        if before.strip():
            turns.append({"role": role, "content": before})
        if call:
            turns.append({"role": "function_call", "content": call})
    return turns


def _read(turn: Any) -> list[Message]:
    """One turn, after the results that Anthropic's form puts among its parts."""
    if not isinstance(turn, dict):
        raise UnusableError("a message has no 'role' and 'content'")
    role = re.sub("[- ]", "_", text_in(turn.get("role", turn.get("from")), "role").lower())
    role = ROLES.get(role, role)
    content = turn.get("content", turn.get("value"))
    if role == "call":
        return [Message("assistant", "", _calls(content))]
    if role == "tool":
        return [Message(role, _result(content), call_id=turn.get("tool_call_id"))]
    texts = []
    results = []
    calls = _calls(turn.get("tool_calls") or turn.get("function_call"))
    had_reasoning = any(map(turn.get, REASONING))
    for part in _as_list(content):
        kind = part.get("type", "text") if isinstance(part, dict) else "text"
        if kind in TEXT_PARTS:
            texts.append(_text_part(part))
        elif kind in CALL_PARTS:
            calls += _calls(part.get("value", part))
        elif kind == "tool_result":
            result = _result(part.get("content"))
            results.append(Message("tool", result, call_id=part.get("tool_use_id")))
        elif kind in REASONING:
            had_reasoning = True
        else:
            fix = "Remove the chats that hold anything but text and tool calls."
            raise UnusableError(f"a message has a part of the type '{kind}'", fix)
    text = "\n".join(filter(None, texts))
    if not text and not calls:
        if results or role == "system":
            return results
        raise UnusableError("its message is empty")
    is_learned = turn.get("weight", turn.get("loss_weight")) != 0
    return [*results, Message(role, text, calls, None, is_learned, had_reasoning)]


def _joined_calls(messages: list[Message]) -> list[Message]:
    """ShareGPT gives a call its own message, though it belongs to the assistant's turn before."""
    joined: list[Message] = []
    for message in messages:
        if message.calls and not message.text and joined and joined[-1].role == "assistant":
            joined[-1] = joined[-1]._replace(calls=joined[-1].calls + message.calls)
        else:
            joined.append(message)
    return joined


def _calls(stated: Any) -> tuple[Call, ...]:
    calls = []
    for call in _as_list(_parsed(stated)):
        if not (function := _function(call)):
            raise UnusableError("a tool call is not JSON with a 'name'", "Mend or remove them.")
        keys = (key for key in ("arguments", "parameters", "input") if key in function)
        arguments = _parsed(function.get(next(keys, ""))) or {}
        calls.append(Call(function["name"], arguments, call.get("id")))
    return tuple(calls)


def _unless_listed(tools: list[dict[str, Any]], prompt: str) -> list[dict[str, Any]]:
    """No tools, if the chat's own prompt lists them all, as in Hermes' datasets."""
    listed = re.findall(r"""["']name["']: ?["']([^"']+)""", prompt)
    return [] if all(tool["name"] in listed for tool in tools) else tools


def _function(stated: Any) -> dict[str, Any] | None:
    """A tool or a call without OpenAI's wrapping, or None if it has no name."""
    if isinstance(stated, dict) and stated.get("function"):
        stated = stated["function"]
    return stated if isinstance(stated, dict) and isinstance(stated.get("name"), str) else None


def _result(content: Any) -> str:
    """What a tool returned. It may be empty, or any JSON value."""
    if content is None or isinstance(content, str):
        return _text(content)
    parts = _as_list(content)
    if parts and all(isinstance(part, dict) and part.get("type") in TEXT_PARTS for part in parts):
        return "\n".join(map(_text_part, parts))
    return json.dumps(content, ensure_ascii=False, default=str)


def _text_part(part: Any) -> str:
    if not isinstance(part, dict):
        return _text(part)
    keys = [key for key in ("text", "value", "refusal") if key in part]
    return _text(part[keys[0]] if keys else part)


def _text(cell: Any) -> str:
    return text_in(cell, "message") if cell is not None and str(cell).strip() else ""


def _parsed(cell: Any) -> Any:
    """The value that a text spells in JSON or Python, or else the cell itself."""
    if isinstance(cell, str):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                return parse(cell.strip() or "null")
    return cell


def _as_list(value: Any) -> list[Any]:
    if value is None or value != value:  # NaN differs from itself
        return []
    return value if isinstance(value, list) else [value]


def _without_nulls(value: Any) -> Any:
    """Parquet gives each object the keys of all others, such as every tool's arguments."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
