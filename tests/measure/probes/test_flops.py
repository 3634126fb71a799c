"""FLOPs of layers that torch's counter misses or counts twice, against values worked by hand."""

from types import SimpleNamespace

import pytest
import torch
import transformers
from torch import nn

import made_up
from made_up import ONE_THREAD
from running import table
from studies import aggregate
from timetrial.measure.probes import flops
from timetrial.measure.sharding import checkpoint_activations


@pytest.fixture(autouse=True)
def with_no_divisors(monkeypatch):
    monkeypatch.setattr(flops, "with_divisors", lambda task, model, contents: contents)


def counts(model, forward):
    task = SimpleNamespace(loss=lambda *_: forward().float().sum())
    no_autocast = torch.autocast("cpu", enabled=False)
    return flops.forward_flops(task, model, {}), flops.backward_flops(task, model, {}, no_autocast)


@pytest.mark.parametrize(("kind", "gates"), [(nn.LSTM, 4), (nn.GRU, 3), (nn.RNN, 1)])
def test_a_recurrent_layer_has_two_products_for_each_gate_and_row(kind, gates):
    model = nn.ModuleList([kind(96, 256, batch_first=True), nn.Linear(256, 10)])
    forward, backward = counts(model, lambda: model[1](model[0](torch.ones(1, 32, 96))[0][:, -1]))
    assert forward == 2 * 32 * gates * 256 * (96 + 256) + 2 * 256 * 10
    assert kind is not nn.LSTM or forward == 23_073_792
    # Neither the input nor the first hidden state needs a gradient.
    assert backward == 2 * forward - 2 * gates * 256 * (32 * 96 + 256)
    assert torch.backends.mkldnn.enabled


@pytest.mark.parametrize("implementation", ["grouped_mm", "batched_mm", "eager"])
def test_each_token_counts_the_experts_that_it_meets(implementation):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2}
    sizes |= {"num_hidden_layers": 1, "vocab_size": 32, "num_local_experts": 4}

    def of_width(width):
        config = transformers.MixtralConfig(intermediate_size=width, **sizes)
        model = transformers.AutoModel.from_config(config, experts_implementation=implementation)
        return counts(model, lambda: model(torch.arange(8)[None]).last_hidden_state)

    narrow, wide = of_width(32), of_width(64)
    more = 8 * 2 * 3 * (2 * 16 * 32)  # tokens, experts for each, and matrices in an expert
    assert (wide[0] - narrow[0], wide[1] - narrow[1]) == (more, 2 * more)


def test_recomputation_is_not_the_models_work():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)) for _ in range(2)))
    assert checkpoint_activations(model)
    one_layer = 2 * 5 * 8 * 8
    assert counts(model, lambda: model(torch.ones(5, 8))) == (4 * one_layer, 7 * one_layer)


def test_an_operator_with_real_work_and_no_formula_is_named():
    model = nn.Bilinear(32, 32, 32)
    with pytest.raises(flops.UncountedError, match="aten::_trilinear"):
        counts(model, lambda: model(torch.ones(4, 32), torch.ones(4, 32)))


@pytest.mark.parametrize(
    ("changes", "forward", "note"),
    [
        (
            {"probes": {"flop_rules": 2, "uncounted_operators": ["aten::_trilinear"]}},
            "",
            "the FLOPs of aten::_trilinear cannot be counted",
        ),
        ({"effective": {"activation_checkpointing": True}}, "5", "count recomputation"),
    ],
)
def test_the_table_says_why_it_has_no_utilisation(changes, forward, note):
    study = made_up.study(targets={"slow": ONE_THREAD}, repeats=2)
    old = {"forward_flops_per_sample": 5, "backward_flops_per_sample": 15}
    old["matmul_flops_per_second"] = 1e6
    made_up.record(study, probes=old)
    made_up.record(study, **{"probes": old} | changes)
    aggregate(study)
    (row,) = table(study.name, "efficiency")
    assert (row["forward_flops_per_sample"], row["utilisation"]) == (forward, "")
    assert note in row["note"]


@pytest.mark.parametrize(
    ("cpu", "rules", "is_noted"),
    [("AMD EPYC", 2, True), ("AMD EPYC", flops.FLOP_RULES, False), ("Intel Xeon", 2, False)],
)
def test_a_peak_that_mkl_alone_gave_on_amd_is_noted(cpu, rules, is_noted):
    study = made_up.study(targets={"slow": ONE_THREAD}, repeats=1)
    probes = {"forward_flops_per_sample": 5, "matmul_flops_per_second": 1e6, "flop_rules": rules}
    hardware = {"cpu": cpu, "instruction_set": "AVX512"}
    made_up.record(study, probes=probes, hardware=hardware, effective={"precision": "fp32"})
    aggregate(study)
    (row,) = table(study.name, "efficiency")
    assert row["utilisation"]
    assert ("with MKL alone" in row["note"]) == is_noted
