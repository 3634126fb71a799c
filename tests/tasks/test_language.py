"""Text from files to tokens, and the two language tasks."""

import math
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

from feeding import config_for, model_for, pipeline_for
from made_up import FP32, ONE_THREAD, TWO_PROCESSES, TWO_THREADS, save
from running import needs_two_cores, notes, run, snakemake, table, write_study
from texts import BERT, GPT, corpus, prepared
from timetrial.common.errors import InputError
from timetrial.data.source import Source
from timetrial.data.store.tokens import Tokens
from timetrial.measure.input.order import BatchPlan, training_plans
from timetrial.records.store import read_records
from timetrial.study.fields import validated
from timetrial.study.settings import Dataset
from timetrial.study.workload import Workload
from timetrial.tasks.base import load_task

BOTH = pytest.mark.parametrize("settings", [GPT, BERT], ids=["gpt2", "bert"])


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
        model_for(workload := validated(Workload, GPT | changes), 300, (workload.sequence_length,))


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
        built = model_for(Workload(task=task, model=model, dataset="x"), 9, (128,))
    assert sum(p.numel() for p in built.parameters()) / 1e6 == pytest.approx(millions, rel=0.01)


def text_input(settings):
    source = Source.of(
        workload := Workload(**settings), Dataset(path=Path("text").absolute()), Path("data")
    )
    return pipeline_for(source, workload).source


def test_masks_follow_berts_shares_and_not_the_number_of_ranks():
    _, splits = prepared(BERT, corpus())
    feed = text_input(BERT)
    orders, mask = (
        training_plans(config_for(Workload(**BERT)).training, len(splits["train"]), 0, 1),
        splits["train"].mask_token,
    )
    assert mask not in splits["train"].rows
    kinds = Counter()
    for order, _ in zip(orders, range(200), strict=False):
        batch = feed.load(order).content
        halves = [feed.load(part).content["tokens"] for part in order.in_parts(4)]
        assert torch.equal(torch.cat(halves), batch["tokens"])
        restored = batch["tokens"].scatter(1, batch["places"], batch["truth"])
        assert restored.tolist() == splits["train"].rows[order.indices].tolist()
        assert batch["places"].shape == (8, 3)
        assert 1 <= batch["places"].min() <= batch["places"].max() <= 20
        shown = batch["tokens"].gather(1, batch["places"])
        kinds.update(masked=int((shown == mask).sum()), kept=int((shown == batch["truth"]).sum()))
    assert (kinds["masked"] / 4800, kinds["kept"] / 4800) == pytest.approx((0.8, 0.1), abs=0.02)
    scored = feed.load(BatchPlan(np.arange(4))).content
    assert (scored["tokens"].gather(1, scored["places"]) == mask).all()


@BOTH
def test_loss_and_perplexity_are_those_of_transformers_itself(settings):
    _, splits = prepared(settings, corpus())
    task = load_task(settings["task"])
    model = model_for(Workload(**settings), 300, (22,)).eval()
    batch = text_input(settings).load(BatchPlan(np.arange(5))).content
    labels = batch["tokens"]
    if "places" in batch:
        labels = torch.full_like(labels, -100).scatter(1, batch["places"], batch["truth"])
    expected = model.model(input_ids=batch["tokens"], labels=labels).loss.item()
    assert task.loss(model, batch).item() == pytest.approx(expected, rel=1e-5)
    scores = task.score(task.evaluate(model, batch), splits["val"])
    assert scores["perplexity"] == pytest.approx(math.exp(expected), rel=1e-4)


@pytest.mark.slow
@needs_two_cores
@BOTH
def test_from_scratch_two_processes_train_as_one_does(settings):
    more = {"dataset": {"path": corpus()}, "env": {"HF_HUB_OFFLINE": "1"}, **FP32}
    one, two = (
        run(settings | {"lr": 0.01}, target, data_dir=f"data{number}", probes=True, **more)
        for number, target in enumerate([ONE_THREAD, TWO_PROCESSES])
    )
    assert two.effective.processes == 2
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
    for record in read_records(Path("results/lm/runs")).live:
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
    assert (record.status, record.effective.pinned) == ("ok", True)
    assert record.losses.last < 0.8 * record.losses.first[0]
