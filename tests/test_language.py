"""Text from files to tokens, and the two language tasks."""

import math
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

from commands import needs_two_cores, notes, run, snakemake, table, write_study
from made_up import FP32, ONE_THREAD, TWO_PROCESSES, TWO_THREADS, save
from timetrial.data.source import Source
from timetrial.data.tokens import Tokens
from timetrial.measure import recipes
from timetrial.measure.loop import Trainer
from timetrial.measure.order import Order, training_orders
from timetrial.measure.team import Team
from timetrial.measure.text_input import TextInput
from timetrial.measure.trace import Trace
from timetrial.study.errors import InputError
from timetrial.study.fields import validated
from timetrial.study.settings import Dataset
from timetrial.study.shelf import read_shelf
from timetrial.study.workload import Workload
from timetrial.tasks import load_task
from timetrial.tasks.parts.shape import Shape

SMALL = {"dataset": "mine", "sequence_length": 22, "batch_size": 8, "steps": 20}
GPT = SMALL | {
    "task": "causal-lm",
    "model": "gpt2",
    "model_args": {"n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": 300}
    | dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0),
}
BERT = SMALL | {
    "task": "masked-lm",
    "model": "bert",
    "model_args": {
        "num_hidden_layers": 1,
        "hidden_size": 24,
        "intermediate_size": 32,
        "vocab_size": 300,
    }
    | dict.fromkeys(["hidden_dropout_prob", "attention_probs_dropout_prob"], 0),
}
BOTH = pytest.mark.parametrize("settings", [GPT, BERT], ids=["gpt2", "bert"])


def prose(seed, lines=150):
    words, random = (
        ["café", "the", "a", "cat", "sat", "on", "mat", "[MASK]", "naïve"],
        np.random.RandomState(seed),
    )
    return "".join(" ".join(random.choice(words, 12)) + "\n" for _ in range(lines))


def corpus(folder="text"):
    save(f"{folder}/wiki.train.raw", prose(0))
    save(f"{folder}/wiki.valid.raw", prose(1, 30))
    save(f"{folder}/README.txt", "Not a part of the data.")
    return Path(folder).absolute()


def prepared(settings, path, data="data"):
    source = Source.of(
        validated(Workload, settings), Dataset(path=Path(path).absolute()), Path(data)
    )
    return source.prepare(), {name: Tokens(source.store, name) for name in ("train", "val")}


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


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"image_size": 32}, "'image_size' has no meaning for causal-lm"),
        ({"task": "classification", "model_args": {}}, "'sequence_length' has no meaning"),
        ({"weights": "a/b"}, "the weights bring their own"),
        ({"model": "gpt-2"}, "Did you mean 'gpt2'?"),
        ({"model_args": {"n_layers": 1}}, "Did you mean 'n_layer'?"),
        ({"sequence_length": 2048}, "'gpt2' has 1024 positions"),
    ],
)
def test_bad_settings_are_explained(changes, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_task("causal-lm").build(validated(Workload, GPT | changes), Shape(300, (1, 22)))


@pytest.mark.parametrize(
    ("task", "model", "millions"),
    [
        ("masked-lm", "bert", 110),
        ("masked-lm", "bert-large", 335),
        ("causal-lm", "gpt2", 124),
        ("causal-lm", "gpt2-medium", 355),
        ("causal-lm", "gpt2-large", 774),
    ],
)
def test_the_named_models_have_their_published_sizes(task, model, millions):
    with torch.device("meta"):
        built = load_task(task).build(
            Workload(task=task, model=model, dataset="x"), Shape(9, (1, 128))
        )
    assert sum(p.numel() for p in built.parameters()) / 1e6 == pytest.approx(millions, rel=0.01)


def test_masks_follow_berts_shares_and_not_the_number_of_ranks():
    _, splits = prepared(BERT, corpus())
    feed, workload = TextInput(splits, load_task("masked-lm"), pin=False), Workload(**BERT)
    orders, mask = training_orders(workload, len(splits["train"]), 0, 1), splits["train"].mask_token
    assert mask not in splits["train"].rows
    kinds = Counter()
    for order, _ in zip(orders, range(200), strict=False):
        batch = feed.made(order).content
        halves = [feed.made(part).content["tokens"] for part in order.in_parts(4)]
        assert torch.equal(torch.cat(halves), batch["tokens"])
        restored = batch["tokens"].scatter(1, batch["places"], batch["truth"])
        assert restored.tolist() == splits["train"].rows[order.indices].tolist()
        assert batch["places"].shape == (8, 3)
        assert 1 <= batch["places"].min() <= batch["places"].max() <= 20
        shown = batch["tokens"].gather(1, batch["places"])
        kinds.update(masked=int((shown == mask).sum()), kept=int((shown == batch["truth"]).sum()))
    assert (kinds["masked"] / 4800, kinds["kept"] / 4800) == pytest.approx((0.8, 0.1), abs=0.02)
    scored = feed.made(Order(np.arange(4))).content
    assert (scored["tokens"].gather(1, scored["places"]) == mask).all()


@BOTH
def test_loss_and_perplexity_are_those_of_transformers_itself(settings):
    _, splits = prepared(settings, corpus())
    task = load_task(settings["task"])
    model = task.build(Workload(**settings), Shape(300, (1, 22))).eval()
    batch = TextInput(splits, task, pin=False).made(Order(np.arange(5))).content
    labels = batch["tokens"]
    if "places" in batch:
        labels = torch.full_like(labels, -100).scatter(1, batch["places"], batch["truth"])
    expected = model.model(input_ids=batch["tokens"], labels=labels).loss.item()
    assert task.loss(model, batch).item() == pytest.approx(expected, rel=1e-5)
    scores = task.score(task.assess(model, batch), splits["val"])
    assert scores["perplexity"] == pytest.approx(math.exp(expected), rel=1e-4)


@BOTH
def test_the_timed_loop_never_reads_from_the_device(settings):
    _, splits = prepared(settings, corpus())
    task, workload, team = (
        load_task(settings["task"]),
        Workload(**settings),
        Team(torch.device("meta")),
    )
    batch = (
        TextInput(splits, task, pin=False).made(Order(np.arange(2))).changed(lambda t: t.to("meta"))
    )
    trainer = Trainer(
        task, workload, recipes.Choices(), team, task.build(workload, Shape(300, (1, 22)))
    )
    trainer.train([[batch]], trace := Trace(1, team), lambda: False)
    assert trace.done == 1


@pytest.mark.slow
@needs_two_cores
@BOTH
def test_from_scratch_two_processes_train_as_one_does(settings):
    more = {"dataset": {"path": corpus()}, "env": {"HF_HUB_OFFLINE": "1"}, **FP32}
    one, two = (
        run(settings | {"lr": 0.01}, target, data_dir=f"data{number}", probes=True, **more)
        for number, target in enumerate([ONE_THREAD, TWO_PROCESSES])
    )
    assert two.effective["processes"] == 2
    assert two.losses.first == pytest.approx(one.losses.first, abs=1e-3)
    assert two.losses.last < 0.8 * two.losses.first[0]
    assert one.hashes == two.hashes
    assert two.quality.scores == pytest.approx(one.quality.scores, rel=1e-2)
    assert one.probes.forward_flops_per_sample == two.probes.forward_flops_per_sample > 0


@pytest.mark.slow
@needs_two_cores
@pytest.mark.long
def test_both_beat_a_unigram_model_on_held_out_wikitext(samples):
    """The BERT's weights come from Hugging Face."""
    save("wiki/train.txt", "").write_bytes((samples / "wikitext2/valid.txt").read_bytes())
    save("wiki/test.txt", (samples / "wikitext2/test.txt").read_text(encoding="utf-8")[:60_000])
    shared = {"dataset": "wiki", "sequence_length": 32, "batch_size": 16}
    small = {"n_layer": 2, "n_embd": 64, "n_head": 2, "vocab_size": 1024}
    workloads = {
        "gpt": shared
        | {"task": "causal-lm", "model": "gpt2", "model_args": small, "steps": 150, "lr": 3e-3},
        "bert": shared | {"task": "masked-lm", "model": "bert", "steps": 20, "lr": 1e-4},
    }
    workloads["bert"]["weights"] = "google/bert_uncased_L-2_H-128_A-2"
    study = {"name": "lm", "repeats": 1, "datasets": {"wiki": {"path": "wiki"}}}
    snakemake(
        "--configfile",
        write_study(study | {"workloads": workloads, "targets": {"here": TWO_THREADS}}),
    )
    rows = {row["workload"]: row for row in table("lm", "runs")}
    for record in read_shelf(Path("results/lm/runs")).live:
        source = Source.of(
            Workload(**workloads[record.workload]),
            Dataset(path=Path("wiki").absolute()),
            Path("data"),
        )
        inner = slice(1, -1) if record.workload == "bert" else slice(1, None)
        train, val = (
            Tokens(source.store, n).rows[:, inner].ravel().tolist() for n in ("train", "val")
        )
        counts, total = Counter(train), len(train) + record.dataset.classes
        unigram = math.exp(-np.mean([math.log((counts[token] + 1) / total) for token in val]))
        commonest = val.count(counts.most_common(1)[0][0]) / len(val)
        row, scores = rows[record.workload], record.quality.scores
        print(record.workload, scores, unigram, commonest)
        assert float(row["perplexity"]) < 0.7 * unigram
        assert scores.get("masked_accuracy", scores.get("accuracy")) > 2 * commonest
        assert scores["unigram_perplexity"] == pytest.approx(unigram, rel=0.15)
        assert float(row["tokens_per_second"]) == pytest.approx(
            32 * float(row["samples_per_second"])
        )
    assert [notes(row) for row in table("lm", "speedup")] == [[], []]
    assert len(table("lm", "datasets")) == 4


@pytest.mark.gpu
@BOTH
def test_language_models_train_on_a_gpu(settings):
    record = run(
        settings | {"lr": 0.01}, {"device": "cuda"}, dataset={"path": corpus()}, probes=True
    )
    assert (record.status, record.effective["pinned"]) == ("ok", True)
    assert record.losses.last < 0.8 * record.losses.first[0]
