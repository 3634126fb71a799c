"""`timetrial fit`. The counts of weights are the models' published ones."""

import csv
from pathlib import Path

import pytest

from made_up import RESNET, save
from running import command, write_study

pytestmark = pytest.mark.slow

GIB = 2**30
LLAMA_2_7B = {"model_type": "llama"}  # it is the library's default
WEIGHTS = 6_738_415_616


def fitted(workloads, targets, recipes):
    study = {"name": "s", "workloads": workloads, "targets": targets, "recipes": recipes}
    file = write_study(study, from_nothing=True)
    output = command("timetrial", "fit", "--configfile", file, "--csv", "out.csv").stdout
    rows = csv.DictReader(Path("out.csv").read_text().splitlines())
    return output, {(row["workload"], row["target"], row["recipe"]): row for row in rows}


def test_a_7b_model_needs_offload_on_one_gpu_and_shards_on_four():
    save("llama/config.json", LLAMA_2_7B)
    large = {"task": "causal-lm", "model": "./llama", "pretrained": False, "batch_size": 4}
    large |= {"dataset": "wikitext103", "steps": 10, "micro_batch": 1}
    gpu = {"device": "cuda", "device_memory_gb": 80}
    targets = {"one": gpu, "four": gpu | {"processes": 4}}
    recipes = {"large": {"shard": True, "offload": "one-process"}, "tuned": None}
    output, rows = fitted({"llama": large}, targets, recipes)
    plain = rows["llama", "one", "tuned"]
    parts = [float(plain[f"{part}_gib"]) * GIB for part in ("weights", "gradients", "optimizer")]
    assert parts == pytest.approx([4 * WEIGHTS, 4 * WEIGHTS, 8 * WEIGHTS], rel=1e-4)
    assert (plain["fits"], plain["change"]) == ("false", "`offload: true`")
    assert "it would fit with `shard: true`" in output
    offloaded, sharded = (rows["llama", target, "large"] for target in targets)
    assert (offloaded["fits"], sharded["fits"]) == ("true", "true")
    assert float(offloaded["host_gib"]) * GIB > 16 * WEIGHTS
    assert float(sharded["optimizer_gib"]) * GIB == pytest.approx(2 * WEIGHTS, rel=1e-4)


def test_it_names_a_micro_batch_and_says_what_it_cannot_know():
    save("train.py", "")
    workloads = {
        "net": RESNET | {"image_size": 224, "batch_size": 1024, "steps": 5},
        "script": {"command": "python train.py"},
    }
    targets = {"t4": {"device": "cuda", "expect": "T4"}, "new": {"device": "cuda", "expect": "Z9"}}
    _, rows = fitted(workloads, targets, ["stock"])
    assert rows["net", "t4", "stock"]["change"] == "`micro_batch: 512`"
    assert "set 'device_memory_gb'" in rows["net", "new", "stock"]["note"]
    script = rows["script", "t4", "stock"]
    assert (script["peak_gib"], script["fits"]) == ("", "")
    assert script["note"].startswith("unknown")
    output = command("timetrial", "check", "net", "--configfile", "study.yaml", ok=None).stdout
    assert "Warning: net on t4 (stock) is predicted not to fit" in output


def test_a_model_needs_no_study_and_fits_a_login_nodes_address_space():
    save("llama/config.json", LLAMA_2_7B | {"architectures": ["LlamaForCausalLM"]})
    line = "timetrial fit llama --gpu A100,H100 --lora 8 --batch-size 8 --csv o.csv --markdown o.md"
    output = command("bash", "-c", f"ulimit -v 12000000; {line}").stdout
    a100, h100 = csv.DictReader(Path("o.csv").read_text().splitlines())
    assert float(h100["weights_gib"]) == pytest.approx(2 * WEIGHTS / GIB, rel=0.01)
    assert (a100["fits"], a100["change"], h100["fits"]) == ("false", "`micro_batch: 4`", "true")
    for text in (output, Path("o.md").read_text()):
        assert "a batch of 8 texts of 512 tokens, AdamW, and LoRA of rank 8" in text


def test_an_absurd_batch_is_carried_on_from_small_ones():
    def peak(batch):
        command("timetrial", "fit", "resnet18", "--gpu=T4", f"--batch-size={batch}", "--csv=o.csv")
        (row,) = csv.DictReader(Path("o.csv").read_text().splitlines())
        return float(row["activations_gib"])

    assert peak(10**9) == pytest.approx(peak(500) * 2e6, rel=0.02)


@pytest.mark.parametrize(
    ("words", "message"),
    [("resnet50 --gpu X9", "as in 'X9-80GB'"), ("a/b --lora 8", "name its GPUs too")],
)
def test_a_model_without_a_known_gpu_gets_the_fix(words, message):
    assert message in command("timetrial", "fit", *words.split(), ok=False).stdout
