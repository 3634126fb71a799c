"""Long paragraphs are stored once, and still give the windows and the hash that records hold."""

import json

import numpy as np

from examples import WORDS, stored, tiny
from made_up import save
from timetrial.data.store import example_hash

SETTINGS = {"sequence_length": 64}


def articles(words, folder="set"):
    text = np.random.RandomState(0).choice(WORDS, words).tolist()
    questions = [
        {"question": f"{'red ' * n}what?", "answers": [{"text": " ".join(text[n * 40 :][:5])}]}
        for n in range(20)
    ]
    document = {"data": [{"paragraphs": [{"context": " ".join(text), "qas": questions}]}]}
    for name in ("train", "val"):
        save(f"{folder}/{name}.json", document)
    return " ".join(text)


def test_an_article_is_stored_once():
    article = articles(4_000)
    splits = stored(tiny("question-answering") | SETTINGS, "set")[1]
    references = splits["val"].references
    assert (references["contexts"], len(references["questions"])) == ([article], 20)
    assert sum(each["windows"] for each in references["questions"]) == len(splits["val"]) > 2_000
    windows = splits["val"].lengths["tokens"].sum() * 4  # the bytes of their tokens alone
    assert sum(file.stat().st_size for file in splits["val"].store.glob("val.*")) < windows / 4


def test_the_hash_is_that_of_a_store_with_every_window_written_out():
    articles(1_000)
    assert stored(tiny("question-answering") | SETTINGS, "set")[0].data_hash == "74483b736e38"


def test_past_the_limit_the_hash_still_follows_the_references(monkeypatch):
    monkeypatch.setattr(example_hash, "MOST_REPEATED", 0)
    references = [[{"context": text}] for text in ("a", "b")]
    hashes = {example_hash.example_hash(8, [], r, json.dumps(r), ["0"]) for r in references}
    assert len(hashes) == 2


def test_an_answer_that_no_window_holds_names_the_sequence_length():
    paragraph = {"context": "cat dog " * 200, "qas": [{"question": "?", "answer": "cat dog " * 50}]}
    for name in ("train", "val"):
        save(f"set/{name}.json", {"data": [{"paragraphs": [paragraph]}]})
    notes = stored(tiny("question-answering") | SETTINGS, "set")[0].facts.notes
    assert "Truncated: 1 training and 1 validation rows. Raise 'sequence_length'" in notes[-1]
