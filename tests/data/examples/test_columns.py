"""Columns that are found by what they hold, and aligned files that are found by their names."""

import re
from pathlib import Path

import pytest
import yaml

from examples import jsonl, source_for, stored, tiny, tone
from made_up import save
from timetrial.common.errors import InputError
from timetrial.data.examples.reading import read_examples

CELLS = {  # of row n
    "number": str,
    "code": lambda n: f"gj0{n % 2}",
    "text": lambda n: f"kettle {n} is cold, they say",
    "other": lambda n: f"der Kessel {n} ist kalt",
    "chinese": lambda n: f"第{n}个水壶是冷的",
    "class": lambda n: str(n % 3 - 1),
    "mood": lambda n: ["glad", "very sad"][n % 2],
    "clip": lambda n: f"clips/c{n}.wav",
    "stem": lambda n: f"c{n}",
    "speaker": lambda n: ["Ann Lee", "Bo"][n % 2],
    "command": lambda n: ["go", "stop", "left"][n % 3],
    "spelled": lambda n: f"k e t t l e | {n} |",
    "paragraph": lambda n: f"Long ago and far away, the kettle {n} stood on a stove.",
    "quote": lambda n: f"kettle {n}",
    "order": lambda n: ["Go.", "Run!"][n % 2],
    "login": lambda n: ["theo", "lucas"][n % 2],
    "digit": lambda n: ["Zero", "One", "Two"][n % 3],
    "time": lambda n: f"Mon Apr 06 22:19:{n:02} PDT 2009",
    "address": lambda n: f"http://example.org/{n}",
    "formula": lambda n: f"C1=C{'C' * n}(O)C1",
}


def table(kinds, header="", name="a.tsv", rows=24):
    lines = ["\t".join(CELLS[kind](n) for kind in kinds.split()) for n in range(rows)]
    save(f"set/{name}", "\n".join(filter(None, [header.replace("|", "\t"), *lines])))
    for number in range(rows if {"clip", "stem"} & set(kinds.split()) else 0):
        tone(f"set/clips/c{number}.wav", 0.1)


def found(task, **options):
    source = source_for({"task": task, "model": "a/b", "dataset": "mine"}, "set", **options)
    return read_examples(source.folder, source.annotation)


def rows(result):
    examples = sorted((e for split in result.splits.values() for e in split), key=lambda e: e.row)
    return [[cell for cell in each[2:] if cell is not None] for each in examples]


def expected(kinds):
    return [[CELLS[kind](n) for kind in kinds.split()] for n in range(24)]


def test_a_bare_table_of_numbers_texts_and_labels_needs_no_setting():
    table("number text class", name="train.tsv")
    table("number text class", name="dev.tsv", rows=6)
    manifest, splits = stored(tiny("text-classification"), "set")
    assert ([len(split) for split in splits.values()], manifest.classes) == (
        [24, 6],
        ["-1", "0", "1"],
    )
    assert "column '2' as the input and '3' as the output" in manifest.facts.notes[0]


@pytest.mark.parametrize(
    ("task", "kinds", "header", "read"),
    [
        ("text-classification", "mood text", "", "text mood"),
        ("text-classification", "number chinese class", "", "chinese class"),
        ("text-classification", "number text mood", "id|body|polarity", "text mood"),
        ("text-classification", "text class", "What they wrote (raw)|Stars, of 3", "text class"),
        ("text-classification", "text mood", "What they wrote (raw)|How they felt?", "text mood"),
        ("text-classification", "text class", "My kettles|\n\nbody|feel", "text class"),
        ("text-classification", "number text class", "My kettles", "text class"),
        ("causal-lm", "text", "My kettles\ntext", "text"),
        ("text-classification", "text class", "0|1", "text class"),
        ("text-classification", "speaker text mood", "author|text|feeling", "text mood"),
        ("seq2seq", "number text number other", "", "text other"),
        ("seq2seq", "code chinese text", "", "chinese text"),
        ("seq2seq", "order other paragraph", "", "order other"),
        ("seq2seq", "number text other", "id|question|reply", "text other"),
        ("text-classification", "class number time text", "", "text class"),
        ("causal-lm", "number text", "|body", "text"),
        ("causal-lm", "number text", "id|article", "text"),
        ("speech-recognition", "clip login digit", "", "clip digit"),
        ("speech-recognition", "clip login command", "", "clip command"),
        ("causal-lm", "number code text", "id|origin|body", "text"),
        ("question-answering", "quote text paragraph", "a|q|passage", "text quote paragraph"),
        ("speech-recognition", "stem text speaker", "", "stem text"),
        ("speech-recognition", "clip speaker text", "", "clip text"),
        ("speech-recognition", "clip command speaker", "", "clip command"),
        ("speech-recognition", "stem number", "", "stem number"),
        ("speech-recognition", "stem other text", "", "stem text"),
        ("speech-recognition", "number clip text spelled number mood", "", "clip text"),
        ("speech-recognition", "number clip text speaker", "id|wav|words|who", "clip text"),
    ],
)
def test_the_obvious_columns_are_read_with_no_hint(task, kinds, header, read):
    table(kinds, header)
    assert rows(found(task)) == expected(read)


@pytest.mark.parametrize(
    ("task", "kinds", "header", "read"),
    [
        ("text-classification", "number text class mood", "n|body|my label|feel", "text class"),
        (
            "text-classification",
            "class number text other",
            "Good|#1 ID|#1: A|no",
            "text class other",
        ),
        ("seq2seq", "number text other", "n|english|german", "text other"),
        ("causal-lm", "speaker text mood", "speaker|prompt|reply", "text mood"),
        ("causal-lm", "number text other", "n|ask|reply", "text other"),
        ("seq2seq", "mood text other", "", "text other"),
        ("speech-recognition", "clip command login", "", "clip command"),
        ("speech-recognition", "clip speaker text other", "wav|who|en|de", "clip text"),
    ],
)
def test_a_hint_can_be_pasted_and_names_columns_that_suit(task, kinds, header, read):
    table(kinds, header)
    with pytest.raises(InputError, match="Say which to read") as refusal:
        found(task)
    hint = yaml.load(re.search("`(columns: .*?)`", str(refusal.value))[1], yaml.BaseLoader)
    assert rows(found(task, **hint)) == expected(read)


@pytest.mark.parametrize(
    ("task", "kinds", "header", "columns", "message"),
    [
        (
            "text-classification",
            "number text class",
            "",
            (1, 3),
            "such as '0'.*input: 2, output: 3",
        ),
        ("speech-recognition", "stem text speaker", "", (1, 3), "'Ann Lee'.*input: 1, output: 2"),
        (
            "speech-recognition",
            "clip speaker",
            "path|speaker",
            (),
            "none seems to hold transcripts",
        ),
        ("speech-recognition", "clip speaker", "path|who", (), "none seems to hold transcripts"),
        ("text-classification", "number text", "n|text", (), "none seems to hold a few classes"),
    ],
)
def test_columns_that_do_not_suit_are_refused(task, kinds, header, columns, message):
    table(kinds, header)
    given = {"columns": dict(zip(("input", "output"), columns, strict=True))} if columns else {}
    with pytest.raises(InputError, match=message):
        found(task, **given)


@pytest.mark.parametrize("kind", ["address", "formula"])
def test_a_given_column_of_addresses_or_formulas_is_read(kind):
    table(f"{kind} text class", "item|about|label")
    result = found("text-classification", columns={"input": "item", "output": "label"})
    assert rows(result) == expected(f"{kind} class")


@pytest.mark.parametrize(
    ("task", "more"),
    [
        ("causal-lm", {}),
        ("seq2seq", {"title": "text"}),
        ("seq2seq", {"title": "mood", "context": "paragraph"}),
    ],
)
def test_answers_in_a_list_are_not_silently_passed_over(task, more):
    cells = ({k: CELLS[v](n) for k, v in (more | {"question": "other"}).items()} for n in range(24))
    jsonl("set/a.jsonl", [row | {"answers": ["yes"]} for row in cells])
    with pytest.raises(InputError, match="Say which to read"):
        found(task)


def test_a_column_of_chats_is_found_under_any_name():
    chats = [[{"role": "user", "content": f"Say {n}"}] for n in range(9)]
    jsonl("set/a.jsonl", [{"topic": f"on the number {n}", "talk": c} for n, c in enumerate(chats)])
    assert found("causal-lm").roles == {"input": "talk"}


@pytest.mark.parametrize("header", ["text\n", "What was said\n", ""])
@pytest.mark.parametrize("mark", ";|,")
def test_a_single_column_is_not_split_at_a_mark_in_its_texts(header, mark):
    texts = [f"First this{mark} then that.", "It rained.", "Cold, and wet.", "So it goes.", "Yes."]
    save("set/a.csv", header + "\n".join(texts).replace("Cold, and wet.", '"Cold, and wet."'))
    assert [text for (text,) in rows(found("causal-lm"))][-5:] == texts


def aligned(*names):
    for name in names:
        kind = "text" if re.search(r"src|source|(?<![a-z-])eng?(?![a-z-])", name) else "other"
        table(kind, name=name)


@pytest.mark.parametrize(
    ("names", "columns"),
    [
        ("news-src.eng.txt news-ref.deu.txt LANGUAGES.tsv", {}),
        ("news-src.eng.txt news-ref.deu.txt news-ref-2.deu.txt", {"output": "ref.deu"}),
        ("news-src.eng.txt news-ref.deu.txt news-ref.fra-CA.txt", {"output": "deu"}),
        ("wmt.en-de.src.en wmt.en-de.ref.A.de", {}),
        ("wmt-ende-src.en wmt-ende-ref.de", {}),
        ("Books.en-de.en Books.en-de.de Books.en-de.xml", {}),
        ("source.txt target.txt", {}),
        ("src-train.txt tgt-train.txt", {"input": "src-train", "output": "tgt-train"}),
        ("eng_Latn.dev deu_Latn.dev metadata_dev.tsv", {"input": "eng_Latn", "output": "deu_Latn"}),
        ("train_en.txt train_de.txt", {"input": "en", "output": "de"}),
        ("en/train.txt de/train.txt", {"input": "en", "output": "de"}),
    ],
)
def test_aligned_files_are_paired_by_their_names(names, columns):
    aligned(*names.split())
    result = found("seq2seq", **{"columns": columns} if columns else {})
    assert rows(result) == expected("text other")


def test_aligned_files_keep_their_splits():
    for split, count in {"train": 9, "val": 4}.items():
        table("text", name=f"src-{split}.txt", rows=count)
        table("other", name=f"tgt-{split}.txt", rows=count)
    result = found("seq2seq")
    assert [len(split) for split in result.splits.values()] == [9, 4]
    assert result.roles == {"input": "src", "output": "tgt"}


def test_a_first_row_with_an_empty_cell_is_no_title_where_there_is_no_header():
    table("text other", header="the kettle is gone|", name="a.tsv")
    save("set/a.csv", Path("set/a.tsv").read_text().replace(",", "").replace("\t", ","))
    Path("set/a.tsv").unlink()
    assert rows(found("seq2seq"))[0] == ["the kettle is gone", ""]
