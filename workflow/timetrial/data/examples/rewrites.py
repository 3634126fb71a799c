"""Ways to rewrite a chat for a template that would refuse it, or leave a part of it out."""

import json
from collections.abc import Callable
from itertools import groupby
from typing import Any

from timetrial.data.examples.messages import Chat, Message

Rewrite = Callable[[Chat], Chat]


def arguments_as_text(chat: Chat) -> Chat:
    """As OpenAI spells them, which DeepSeek's template expects."""
    messages = []
    for message in chat.messages:
        calls = (call._replace(arguments=_json(call.arguments)) for call in message.calls)
        messages.append(message._replace(calls=tuple(calls)))
    return chat._replace(messages=messages)


def text_before_calls(chat: Chat) -> Chat:
    messages = []
    for message in chat.messages:
        if message.text and message.calls:
            messages += [message._replace(calls=()), message._replace(text="")]
        else:
            messages.append(message)
    return chat._replace(messages=messages)


def tools_in_system_prompt(chat: Chat) -> Chat:
    if not chat.tools:
        return chat
    tools = "\n".join(["You can call these tools:", *map(_json, chat.tools)])
    first, *rest = chat.messages
    if first.role == "system":
        return Chat([first._replace(text=f"{first.text}\n\n{tools}"), *rest], [])
    return Chat([Message("system", tools), first, *rest], [])


def calls_as_text(chat: Chat) -> Chat:
    messages = []
    for message in chat.messages:
        calls = [_json({"name": call.name, "arguments": call.arguments}) for call in message.calls]
        text = "\n".join(filter(None, [message.text, *calls]))
        messages.append(message._replace(text=text, calls=()))
    return chat._replace(messages=messages)


def results_from_user(chat: Chat) -> Chat:
    """Several results become one message, since many templates want the roles to alternate."""
    messages = []
    for role, same in groupby(chat.messages, lambda message: message.role):
        if role == "tool":
            messages.append(Message("user", "\n".join(message.text for message in same)))
        else:
            messages += same
    return chat._replace(messages=messages)


def system_prompt_from_user(chat: Chat) -> Chat:
    if [message.role for message in chat.messages[:2]] != ["system", "user"]:
        return chat
    system, user, *rest = chat.messages
    return chat._replace(messages=[user._replace(text=f"{system.text}\n\n{user.text}"), *rest])


def _json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


# In the order in which they are applied, each with what the user is told.
REWRITES: dict[Rewrite, str] = {
    arguments_as_text: "",
    text_before_calls: (
        "The model has no template for text beside a tool call, so the text is a message of its own"
    ),
    tools_in_system_prompt: (
        "The model has no template for a list of tools, so the system prompt lists them as JSON"
    ),
    calls_as_text: (
        "The model has no template for these tool calls, so the assistant writes them as JSON, "
        "which is scored"
    ),
    results_from_user: "The model has no template for these tools' results, so the user gives them",
    system_prompt_from_user: (
        "The model has no template for a system prompt, so it starts the user's first message"
    ),
}
