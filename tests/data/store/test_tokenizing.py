"""Text from files to tokens."""

import pytest

from made_up import save
from texts import BERT, GPT, corpus, prepared, prose
from timetrial.common.errors import InputError


def test_the_tokens_are_the_text():
    """With a list of words as the tokenizer, the ids are known."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "one", "two", "[", "]", "mask"]
    save("data/weights/some/bert/vocab.txt", "\n".join(words))
    save("text/train.txt", "One two\n[MASK] two one\n" * 3)
    save("text/test.txt", "two " * 7)
    settings = BERT | {"weights": "some/bert", "model_args": {}, "sequence_length": 9}
    manifest, splits = prepared(settings, "text")
    assert splits["train"].rows.tolist() == [[2, 5, 6, 7, 9, 8, 6, 5, 3]] * 3
    assert splits["val"].rows.tolist() == [[2, *[6] * 7, 3]]
    assert splits["train"].counts.tolist() == [0, 0, 0, 0, 0, 6, 6, 3, 3, 3]
    assert (splits["train"].mask_token, manifest.facts.classes) == (4, 10)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_a_text_gives_the_same_tokens_however_it_was_saved(encoding, newline):
    clean, _ = prepared(GPT, corpus())
    for name, text in {"Train/part.txt": prose(0), "validation.TXT": prose(1, 30).rstrip()}.items():
        save(f"other/{name}", "").write_text(text, encoding=encoding, newline=newline)
    assert prepared(GPT, "other", "other data")[0].data_hash == clean.data_hash


def test_the_end_of_a_single_file_is_held_out():
    manifest, splits = prepared(GPT, save("input.txt", "a b " * 9000 + "x y " * 1000))
    train, val = (set(splits[name].rows.ravel().tolist()) for name in ("train", "val"))
    assert not train & val - {220}  # but for the space
    assert "the last 10% is held out" in manifest.facts.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"caf\xe9 " * 999, "train.txt is not UTF-8"),
        (b"short", "Add text, or lower 'sequence_length'"),
    ],
)
def test_an_unusable_text_is_explained(content, message):
    save("text/train.txt", "").write_bytes(content)
    with pytest.raises(InputError, match=message):
        prepared(GPT, "text")
