"""Chats with tools, in each common spelling and under templates that can or cannot show them."""

import json
import re

import pandas as pd
import pytest
from transformers import AutoTokenizer

from examples import jsonl, stored, tiny
from timetrial.common.errors import InputError

TOOL = {"name": "weigh", "description": "Weigh a crate.", "parameters": {"type": "object"}}
CALL = {"name": "weigh", "arguments": {"crate": 7}}
OPENAI_CALL = {"id": "x", "type": "function", "function": CALL | {"arguments": '{"crate": 7}'}}
WITH_TOOLS = (
    "{% for t in tools or [] %}[tool {{ t.function.name }}] {{ t.function.description }}"
    "{% endfor %}{% for m in messages %}[{{ m.role }}]{{ m.content }}"
    "{% for c in m.tool_calls %}<call>{{ c.function.name }}{{ c.function.arguments | tojson }}"
    "{% endfor %}</s>{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}"
)
ANY_ROLE = "{% for m in messages %}[{{ m.role }}]{{ m.content }}</s>{% endfor %}"
TWO_ROLES = (
    "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}[{{ m.role }}]{{ m.content }}</s>"
    "{% endfor %}"
)


def said(*turns, keys=("role", "content")):
    return [
        dict(zip(keys, turn, strict=True)) if isinstance(turn, tuple) else turn for turn in turns
    ]


def openai(text=None, calls=(OPENAI_CALL,)):
    messages = said(
        ("system", "Be brief."),
        ("user", "Crate 7?"),
        {"role": "assistant", "content": text, "tool_calls": list(calls)},
        *({"role": "tool", "tool_call_id": call["id"], "content": "12"} for call in calls),
        ("assistant", "12 kg."),
    )
    return {"messages": messages, "tools": [{"type": "function", "function": TOOL}]}


def in_parts(key, call, result):
    def text(words):
        return [{"type": "text", key: words}]

    messages = said(
        ("developer", text("Be brief.")),
        ("user", text("Crate 7?")),
        ("assistant", [call]),
        result,
        ("assistant", text("12 kg.")),
    )
    return {"messages": messages, "tools": json.dumps([TOOL])}


SPELLINGS = {
    "openai": openai(),
    "openai, older": {
        "functions": [TOOL],
        "messages": said(
            ("system", "Be brief."),
            ("user", "Crate 7?"),
            {"role": "assistant", "function_call": OPENAI_CALL["function"]},
            {"role": "function", "name": "weigh", "content": 12},
            ("assistant", "12 kg."),
        ),
    },
    "sharegpt": {
        "system": "Be brief.",
        "tools": json.dumps([TOOL]),
        "conversations": said(
            ("human", "Crate 7?"),
            ("function_call", json.dumps(CALL)),
            ("observation", "12"),
            ("gpt", "12 kg."),
            keys=("from", "value"),
        ),
    },
    "llama-factory's parts": in_parts(
        "value",
        {"type": "tool_call", "value": json.dumps(CALL)},
        ("tool", [{"type": "text", "value": "12"}]),
    ),
    "anthropic": in_parts(
        "text",
        {"type": "tool_use", "id": "x", "name": "weigh", "input": {"crate": 7}},
        ("user", [{"type": "tool_result", "tool_use_id": "x", "content": "12"}]),
    ),
    "glaive": {
        "system": "SYSTEM: Be brief.",
        "tools": [TOOL],
        "chat": "USER: Crate 7?\n\n\nASSISTANT: <functioncall> "
        """{"name": "weigh", "arguments": '{"crate": 7}'} <|endoftext|>\n\n\n"""
        "FUNCTION RESPONSE: 12\n\n\nASSISTANT: 12 kg. <|endoftext|>",
    },
}


def prepared(row, template, length=512):
    """The whole text, the scored text, and the notes."""
    jsonl("set/train.jsonl", [row] * 8)
    jsonl("set/val.jsonl", [row] * 2)
    return decoded(tiny("causal-lm", template=template) | {"sequence_length": length}, "set")


def decoded(settings, path):
    manifest, splits = stored(settings, path)
    assert [len(split) for split in splits.values()] == [8, 2]
    decode = AutoTokenizer.from_pretrained(settings["model"]).decode
    tokens, truth = (splits["train"].values(field, 0) for field in ("tokens", "truth"))
    return decode(tokens.tolist()), decode(truth[truth >= 0].tolist()), manifest.facts.notes


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_is_laid_out_by_the_template_and_its_call_is_scored(spelling):
    text, scored, notes = prepared(SPELLINGS[spelling], WITH_TOOLS)
    assert text == (
        "[tool weigh] Weigh a crate.[system]Be brief.</s>[user]Crate 7?</s>"
        '[assistant]<call>weigh{"crate": 7}</s>[tool]12</s>[assistant]12 kg.</s>'
    )
    assert scored == '<call>weigh{"crate": 7}</s>12 kg.</s>'
    assert not any("template" in note or "not read" in note for note in notes)


def test_text_and_several_calls_in_one_turn_are_all_scored():
    second = {"id": "y", "function": {"name": "weigh", "arguments": {"crate": 8}}}
    _, scored, _ = prepared(openai("One moment.", [OPENAI_CALL, second]), WITH_TOOLS)
    assert scored == 'One moment.<call>weigh{"crate": 7}<call>weigh{"crate": 8}</s>12 kg.</s>'


def test_text_that_the_template_drops_beside_a_call_becomes_its_own_message():
    template = WITH_TOOLS.replace("{{ m.content }}", "{{ m.content if not m.tool_calls }}")
    _, scored, notes = prepared(openai("One moment."), template)
    assert scored == 'One moment.</s><call>weigh{"crate": 7}</s>12 kg.</s>'
    assert notes[-1].endswith("so the text is a message of its own (10 rows).")


@pytest.mark.parametrize(("template", "changes"), [(None, 2), (ANY_ROLE, 2), (TWO_ROLES, 4)])
def test_what_a_template_cannot_show_is_written_as_text_and_the_user_is_told(template, changes):
    text, scored, notes = prepared(openai("One moment."), template)
    assert scored.strip() == f"One moment.\n{json.dumps(CALL)}</s>12 kg.</s>"
    assert all(part in text for part in ("Be brief.", json.dumps(TOOL), "Crate 7?", "12"))
    assert sum("has no template for" in note for note in notes) == changes


def test_a_template_that_joins_arguments_as_text_gets_them_so():
    template = WITH_TOOLS.replace("c.function.arguments | tojson", "'=' + c.function.arguments")
    assert prepared(openai(), template)[1] == '<call>weigh={"crate": 7}</s>12 kg.</s>'


def test_tools_that_the_prompt_lists_itself_are_not_listed_twice():
    turns = ("system", f"<tools>{[TOOL]}</tools>"), ("user", "Crate 7?"), ("assistant", "No.")
    text, _, _ = prepared({"messages": said(*turns), "tools": json.dumps([TOOL])}, WITH_TOOLS)
    assert text.count("Weigh a crate.") == 1


def test_a_turn_of_no_weight_is_shown_but_not_learned_and_reasoning_is_said_to_be_left_out():
    rude = {"role": "assistant", "content": "Go away.", "weight": 0}
    kind = {"role": "assistant", "content": "Hello.", "reasoning_content": "Hm."}
    row = {"messages": said(("user", "Hi"), rude, ("user", "Kindly"), kind)}
    text, scored, notes = prepared(row, ANY_ROLE)
    assert ("Go away." in text, scored) == (True, "Hello.</s>")
    assert notes[-1] == "The assistant's separate reasoning is left out (10 rows)."


def test_a_column_of_tools_that_holds_none_is_said_to_be_left_out():
    _, scored, notes = prepared(openai() | {"tools": "a hammer"}, WITH_TOOLS)
    assert "weigh" in scored
    assert notes[-1] == "Tools that are not JSON with a 'name' are left out (10 rows)."


def test_parquet_adds_no_arguments_of_other_calls():
    calls = [{"id": "x", "function": {"name": "weigh", "arguments": {k: 7}}} for k in ("a", "b")]
    for name, count in {"train": 4, "val": 1}.items():
        jsonl("set/README", [])
        pd.DataFrame([openai(calls=[c]) for c in calls] * count).to_parquet(f"set/{name}.parquet")
    settings = tiny("causal-lm", template=WITH_TOOLS) | {"sequence_length": 512}
    assert decoded(settings, "set")[1] == '<call>weigh{"a": 7}</s>12 kg.</s>'


def test_a_template_that_writes_the_date_writes_the_same_one_each_day():
    text, _, _ = prepared(openai(), '{{ strftime_now("%d %b %Y") }}' + WITH_TOOLS)
    assert text.startswith("01 Jan 2025[tool")


def test_a_length_that_is_too_short_is_named_with_one_that_works():
    with pytest.raises(InputError, match="Raise the workload's 'sequence_length' to") as refusal:
        prepared(openai(), None, length=32)
    assert "columns" not in str(refusal.value)
    advised = int(re.search(r"to (\d+) or more", str(refusal.value))[1])
    assert prepared(openai(), None, advised)[1].endswith("12 kg.</s>")


@pytest.mark.parametrize(
    ("turn", "message"),
    [
        (("user", [{"type": "image_url", "image_url": {}}]), "type 'image_url'. Remove the chats"),
        (("function_call", "weigh(7)"), "a tool call is not JSON with a 'name'"),
        (("judge", "Fine."), "template refuses it: roles must alternate. Name a model"),
    ],
)
def test_a_chat_that_cannot_be_shown_whole_is_refused_with_its_own_fix(turn, message):
    with pytest.raises(InputError, match=message):
        prepared({"messages": said(turn, ("assistant", "Yes."))}, TWO_ROLES)


KEEPS_ONLY_THE_LAST_THOUGHT = (
    "{% for m in messages %}[{{ m.role }}]{% set thought, _, said = m.content.rpartition('</t>') %}"
    "{% if loop.last %}<t> {{ thought.replace('<t>', '') | trim }} </t>{% endif %}"
    "{{ said | trim }}</s>{% endfor %}"
)


def test_a_template_that_looks_inside_a_message_gives_its_own_tokens():
    turns = [("user", " Cat? \n"), ("assistant", "<t>red</t> One.\n"), ("user", "Dog?")]
    messages = said(*turns, ("assistant", "<t>blue</t> Two. "))
    settings = tiny("causal-lm", template=KEEPS_ONLY_THE_LAST_THOUGHT) | {"sequence_length": 256}
    jsonl("chats/val.jsonl", [{"messages": messages}])
    _, splits = stored(settings, jsonl("chats/train.jsonl", [{"messages": messages}] * 8).parent)
    tokenizer = AutoTokenizer.from_pretrained(settings["model"])
    tokens, truth = (splits["val"].values(field, 0) for field in ("tokens", "truth"))
    assert tokens.tolist() == tokenizer.apply_chat_template(messages)["input_ids"]
    assert tokenizer.decode(truth[truth >= 0]).strip() == "One.</s> blue </t>Two.</s>"
