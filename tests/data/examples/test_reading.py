"""Text and speech in the files that people keep, against the values that were put into them."""

import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from examples import jsonl, source_for, stored, tiny, tone
from made_up import save
from timetrial.common.errors import InputError
from timetrial.data.examples.reading import read_examples
from timetrial.data.examples.speech import words_of

PAIRS = [
    ['"Stop, he said', "Halt"],
    ["Two cafés; one | bar", "Zwei"],
    ["NA", "007"],
    ['He said "no".', 'Er sagte "nein"'],
    ["# one\u2028line", "null"],
]
FRAME = pd.DataFrame(PAIRS, columns=["source", "target"])
BARE = "".join(f"{a}\t{b}\n" for a, b in PAIRS)
WRITERS = {
    "a.csv": lambda path: FRAME.to_csv(path, index=False),
    "with-index.csv": FRAME.to_csv,
    "excel.csv": lambda path: FRAME.to_csv(path, index=False, sep=";", encoding="utf-8-sig"),
    "windows.tsv": lambda path: FRAME.to_csv(
        path, index=False, sep="\t", encoding="utf-16", lineterminator="\r\n"
    ),
    "all-quoted.tsv": lambda path: FRAME.to_csv(path, index=False, sep="\t", quoting=csv.QUOTE_ALL),
    "sep.csv": lambda path: save(path, "sep=;\n" + FRAME.to_csv(index=False, sep=";")),
    "title.tsv": lambda path: save(path, f"My pairs\n\nsource\ttarget\n{BARE}"),
    "bare.tsv": lambda path: save(path, f"Source\tTarget\n{BARE}"),
    "no-header.txt": lambda path: save(path, BARE.replace("\n", "\tCC-BY\n")),
    "a.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True, force_ascii=False),
    "lines.json": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "list.json": lambda path: FRAME.to_json(path, orient="records", indent=1),
    "a.parquet": FRAME.to_parquet,
    "a.en-de.de": lambda path: [
        save(path.with_suffix(suffix), "\r\n".join(FRAME[column]))
        for suffix, column in {".en": "source", ".de": "target"}.items()
    ],
}


def found(path="set", task="seq2seq", **options):
    source = source_for({"task": task, "model": "a/b", "dataset": "mine"}, path, **options)
    return read_examples(source.folder, source.annotation)


def pairs(result):
    examples = sorted((e for split in result.splits.values() for e in split), key=lambda e: e.row)
    return [[each.input, each.output] for each in examples]


@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_of_file_gives_the_same_pairs(name):
    save("set/README.txt", "Not\tdata")
    WRITERS[name](Path("set", name))
    assert pairs(found()) == PAIRS
    assert name in found().notes[0]


def test_two_bare_quotation_marks_do_not_swallow_the_rows_between():
    save("set/a.tsv", 'input\toutput\n"a\t1\nb\t2\nc"\t3\n')
    assert pairs(found()) == [['"a', "1"], ["b", "2"], ['c"', "3"]]


@pytest.mark.parametrize("separator", ",\t")
def test_a_quoted_text_may_span_lines(separator):
    rows = [["one\ntwo", "1"], ["x" * 200_000, "2"]]
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([["input", "output"], *rows])
    save("set/a.csv", text.getvalue())
    assert pairs(found()) == rows


def test_columns_are_chosen_by_name_or_number_and_are_named():
    jsonl("hub/a.jsonl", [{"translation": {"en": a, "de": b}} for a, b in PAIRS])
    result = found("hub", columns={"input": "en", "output": "de"})
    assert pairs(result) == PAIRS
    assert result.notes[0] == "Read a.jsonl, with column 'en' as the input and 'de' as the output."
    save("set/a.tsv", "Go\tVa\nRun\tCours\n")
    assert pairs(found(columns={"input": 2, "output": 1})) == [["Va", "Go"], ["Cours", "Run"]]


def test_splits_come_from_names_or_a_column_and_unread_files_are_named():
    for name in ("train", "dev", "test", "extra"):
        jsonl(f"set/{name}.jsonl", [{"input": name, "output": "x"}])
    result = found()
    assert {k: v[0].input for k, v in result.splits.items()} == {"train": "train", "val": "dev"}
    assert result.notes[-1] == "Not read: extra.jsonl, test.jsonl."
    file = jsonl("one.jsonl", [{"input": n, "output": "x", "Split": n} for n in ("test", "train")])
    assert {k: v[0].input for k, v in found(file).splits.items()} == {
        "train": "train",
        "val": "test",
    }


def test_questions_on_one_paragraph_are_held_out_together():
    rows = [{"question": f"q{n}", "context": f"c{n % 20}", "answer": "c"} for n in range(100)]
    splits = found(jsonl("a.jsonl", rows), "question-answering").splits
    train, val = ({each.context for each in splits[name]} for name in splits)
    assert (len(train), len(val), train & val) == (18, 2, set())


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"a.csv": 'input,output\na,b\n"c,d\ne,f\n'}, {}, "a.csv, line 3: a quotation mark"),
        ({"a.csv": "input,output\na,b\nc,d,e\n"}, {}, "a.csv, line 3: it has more cells"),
        ({"a.csv": "english,french\na,b\nc,d\n"}, {}, "its columns are english, french. Say which"),
        ({"a.csv": "english,french\na,b\n"}, {"columns": {"input": "englsh"}}, "mean 'english'?"),
        ({"a.csv": "input,input\na,b\n"}, {}, "two columns named 'input'"),
        ({"a.csv": "input,output\n"}, {}, "a.csv has no rows"),
        ({"a.csv": "input,output\na,b\n"}, {}, "only one example"),
        ({"a.jsonl": '{"input": "a"}\n{"input": \n'}, {}, "a.jsonl, line 2: it is not valid JSON"),
        ({"a.json": '[{"input": "a"},'}, {}, "a.json is not valid JSON"),
        ({"a.json": "[1, 2]"}, {}, "must be an object"),
        ({"a.parquet": "no"}, {}, "cannot be read as Parquet"),
        ({"a.de": "a\nb\nc\n", "a.en": "a\nb\n"}, {}, "a.de has 3, a.en has 2"),
        ({"a.de": "a\nb\n", "a.en": "a\nb\n"}, {}, "`columns: {input: de, output: en}`"),
        (
            {"a.csv": "src,tgt\na,b\n", "b.csv": "input,output\na,b\n"},
            {},
            "has a column 'src', and b.csv has not",
        ),
        ({"a.csv": "Nr.;Englisch;Französisch\n1;a;b\n2;c;d\n"}, {}, "Say which to read"),
        ({"notes.md": "x"}, {}, "no examples were found"),
    ],
)
def test_a_file_that_cannot_be_read_rightly_is_refused(files, options, message):
    for name, text in files.items():
        save(f"set/{name}", text)
    with pytest.raises(InputError, match=re.escape(message)):
        found(**options)


def test_truncated_and_unusable_rows_are_counted():
    rows = [
        {"text": text, "label": n % 2}
        for n, text in enumerate(["cat " * 50, "", "</s>", "dog", None])
    ]
    jsonl("set/train.jsonl", rows)
    jsonl("set/val.jsonl", [{"text": "cat", "label": 1.0}])
    manifest, splits = stored(tiny("text-classification") | {"sequence_length": 16}, "set")
    assert manifest.classes == ["0", "1"]
    assert [problem.file for problem in manifest.skipped] == ["train.jsonl:2", "train.jsonl:5"]
    assert "Truncated: 1 training and 0 validation rows." in manifest.facts.notes[-1]
    long, special = (splits["train"].values("tokens", index).tolist() for index in (0, 1))
    assert (len(long), long[-1], special.count(2)) == (16, 2, 1)


@pytest.mark.parametrize(
    ("train", "val", "message"),
    [
        (["cat", "Cat", "dog"], ["cat"], "has both 'Cat' and 'cat'"),
        ([n / 7 for n in range(30)], [0], "does not hold one class a row"),
        ([0, 1], [-1], "labels are hidden"),
    ],
)
def test_labels_that_are_not_classes_are_refused(train, val, message):
    for name, labels in {"train": train, "test": val}.items():
        jsonl(f"set/{name}.jsonl", [{"text": "a", "label": label} for label in labels])
    with pytest.raises(InputError, match=message):
        stored(tiny("text-classification"), "set")


def tokenizer_of(settings):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(settings["model"])


def test_windows_cover_the_paragraph_and_point_at_the_stated_answer():
    context = "blue " + "cat dog " * 30 + "blue bird"
    answers = {"text": ["blue bird"], "answer_start": [len(context) - 9]}
    rows = [{"question": "red " * 40, "context": context, "answers": answers}] * 2
    rows += [rows[0] | {"answers": {"text": [], "answer_start": []}}] * 3
    for name in ("train", "val"):
        jsonl(f"set/{name}.jsonl", rows)
    settings = tiny("question-answering") | {"sequence_length": 32}
    manifest, splits = stored(settings, "set")
    split, decode, covered, spans = splits["train"], tokenizer_of(settings).decode, set(), set()
    for index in range(len(split)):
        tokens, (first, last) = split.values("tokens", index), split.values("span", index)
        spans.add(decode(tokens[first : last + 1].tolist()).strip())
        for start, end in zip(*(split.values(f, index) for f in ("starts", "ends")), strict=True):
            covered |= set(range(start, end))
    assert (spans, covered) == ({"<s>", "blue bird"}, set(range(len(context))))
    assert split.lengths["tokens"].max() == 32
    assert manifest.skipped[0].reason == "it has no answer"


TEMPLATE = "{% for m in messages %}[{{ m.role }}] {{ m.content }}</s>\n{% endfor %}"


@pytest.mark.parametrize("template", [None, TEMPLATE])
def test_only_the_answers_and_their_ends_have_a_loss(template):
    turns = {"system": "one", "human": "dog", "gpt": "dog", "user": "two", "assistant": "café"}
    rows = [{"conversations": [{"from": k, "value": v} for k, v in turns.items()]}]
    for name in ("train", "val"):
        jsonl(f"set/{name}.jsonl", rows)
    settings = tiny("causal-lm", template=template)
    truth = stored(settings, "set")[1]["train"].values("truth", 0)
    assert tokenizer_of(settings).decode(truth[truth >= 0].tolist()) == " dog</s> café</s>"


def test_alpaca_and_messages_give_the_same_data(samples):
    settings = tiny("causal-lm") | {"sequence_length": 2048}
    alpaca, messages = (
        stored(settings, samples / f"self_instruct/{name}.jsonl")[0]
        for name in ("alpaca", "messages")
    )
    assert alpaca.data_hash == messages.data_hash
    assert sum(each.samples + each.skipped for each in alpaca.facts.splits.values()) == 407


def test_a_column_of_plain_text_gives_the_data_of_a_text_file():
    lines = [f"cat {number} dog" for number in range(60)]
    for name in ("train", "val"):
        save(f"plain/{name}.txt", "\n".join(lines))
        jsonl(f"rows/{name}.jsonl", [{"text": line, "label": 1} for line in lines])
    settings = tiny("causal-lm") | {"sequence_length": 16}
    assert len({source_for(settings, path).prepare().data_hash for path in ("plain", "rows")}) == 1


@pytest.mark.parametrize(
    ("task", "folder", "rows"),
    [
        ("text-classification", "banking77", 10_003 + 3_080),
        ("question-answering", "xquad", 1_190),
        ("seq2seq", "tatoeba_cmn_eng", 4_398),
        ("seq2seq", "tatoeba_deu_eng", 1_000),
        ("speech-recognition", "librispeech", 6),
        ("speech-recognition", "ljspeech", 8),
    ],
)
def test_real_samples_have_their_published_counts(samples, task, folder, rows):
    assert len(pairs(found(samples / folder, task))) == rows


def test_sound_of_any_rate_keeps_its_length_and_pitch():
    clips = {"a.wav": (8_000, 1), "deep/b.flac": (44_100, 2), "c.ogg": (22_050, 1)}
    for name, (rate, channels) in clips.items():
        tone(f"set/train/{name}", 0.5, rate, channels=channels)
    tone("set/train/long.wav", 3)
    rows = "".join(
        f"{name},Hi\n" for name in ["a.wav", "deep\\b.flac", "c", "long.wav", "gone.wav"]
    )
    save("set/train/metadata.csv", f"file_name,transcription\n{rows}")
    tone("set/test/a.wav", 0.25)
    save("set/test/metadata.csv", 'file_name,transcription\na.wav,"Well, it\u2019s half-done!"\n')
    manifest, splits = stored(tiny("speech-recognition") | {"max_seconds": 2}, "set")
    assert [splits[name].lengths["audio"].tolist() for name in splits] == [[8_000] * 3, [4_000]]
    for index in range(3):
        assert 2 * np.abs(np.fft.rfft(splits["train"].values("audio", index))).argmax() == 440
    reasons = ["it is longer than 'max_seconds', which is 2", "gone.wav is not found"]
    assert [problem.reason for problem in manifest.skipped] == reasons
    assert splits["val"].references == ["WELL IT'S HALF DONE"]


def test_parquet_may_hold_the_sound_itself():
    for number in (1, 2):
        tone(f"{number}.flac", number / 4)
    audio = [{"bytes": Path(f"{number}.flac").read_bytes(), "path": "x"} for number in (1, 2)]
    pd.DataFrame({"audio": audio, "text": ["a", "b"]}).to_parquet("clips.parquet")
    splits = stored(tiny("speech-recognition"), "clips.parquet")[1].values()
    assert sorted(split.lengths["audio"][0] for split in splits) == [4_000, 8_000]


def test_a_transcript_keeps_its_letters_and_digits():
    assert words_of('\'Tis 1455: "naïve" हिन्दी') == "Tis 1455 naïve हिन्दी"


def test_a_stray_carriage_return_does_not_shift_aligned_files():
    save("set/a.src", b"1\rx\n2\n3\n")
    save("set/a.tgt", b"1\n2\n3\ry\n")
    assert pairs(found()) == [["1\rx", "1"], ["2", "2"], ["3", "3\ry"]]


@pytest.mark.parametrize("as_text", [json.dumps, str])
def test_chats_in_a_csv_file_are_still_chats(as_text):
    chats = [[{"role": "user", "content": w}, {"role": "assistant", "content": "a"}] for w in "bcd"]
    pd.DataFrame({"messages": map(as_text, chats)}).to_csv("chats.csv")
    jsonl("chats.jsonl", [{"messages": chat} for chat in chats])
    settings = tiny("causal-lm")
    assert len({stored(settings, f"chats.{kind}")[0].data_hash for kind in ("csv", "jsonl")}) == 1


def test_the_folders_of_clips_give_their_split_and_a_missing_clip_takes_no_others_sound():
    names = ["train/a/1.wav", "train/b/1.wav", "train/b/2.wav", "test/3.wav"]
    for name in names:
        tone(f"set/{name}", 0.2)
    jsonl("set/metadata.jsonl", [{"file_name": n, "text": "a"} for n in [*names, "train/a/2.wav"]])
    manifest, splits = stored(tiny("speech-recognition"), "set")
    assert [len(split) for split in splits.values()] == [3, 1]
    assert [problem.reason for problem in manifest.skipped] == ["2.wav is not found"]


@pytest.mark.parametrize(("count", "classes"), [(1, ["0", "1"]), (50, ["-1", "0", "1"])])
def test_minus_one_is_a_class_only_if_it_is_common(count, classes):
    labels = [0, 1] * 100 + [-1] * count
    save("set/logo.png", b"")
    jsonl("set/a.jsonl", [{"text": f"t{n}", "label": label} for n, label in enumerate(labels)])
    assert stored(tiny("text-classification"), "set")[0].classes == classes


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_texts_beside_their_labels_are_read_also_from_the_studys_own_data_folder(ending):
    for split, count in {"train": 60, "val": 12}.items():
        save(f"data/{split}_text.txt", "".join(f"red\tcat {n}{ending}" for n in range(count)))
        save(f"data/{split}_labels.txt", "".join(f"{n % 3}{ending}" for n in range(count)))
    save("data/mapping.txt", ending.join(["0\tcross", "1; calm", '"2","glad"']))
    save("data/models/some/model/config.revision", "1")
    save("data/models/some/model/config.json", {"dim": 3})
    first, again = (stored(tiny("text-classification"), "data")[0] for _ in range(2))
    assert [split.samples for split in first.facts.splits.values()] == [60, 12]
    assert (first.classes, again) == (["calm", "cross", "glad"], first)
    assert len(list(Path("data/prepared").glob("*/*/manifest.json"))) == 1
