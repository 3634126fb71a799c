"""The lean output layer gives the loss and the gradients of the whole one."""

import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

from examples import KINDS, InProcess, made_up_examples, tiny
from feeding import model_for
from texts import GPT, saved_model
from timetrial.measure.distributed import with_divisors
from timetrial.study.workload import Workload
from timetrial.tasks._shared import output_layer
from timetrial.tasks._shared.output_layer import ends_in_a_plain_layer, use_lean_output
from timetrial.tasks.base import load_task


def loss_and_gradients(task, model, batch):
    loss = task.loss(model, *with_divisors(task, model, [batch]))
    trained = [each for each in model.parameters() if each.requires_grad]
    return loss, torch.autograd.grad(3 * loss, trained, allow_unused=True)


def rows_of_logits(model, layer, work):
    rows = []
    with layer.register_forward_hook(lambda _, __, out: rows.append(out[..., 0].numel())):
        return work(), rows


@pytest.mark.parametrize(
    "changes", [{}, {"lora": {"rank": 2}}, {"packing": True}], ids=["whole", "lora", "packed"]
)
def test_only_the_answers_of_chats_reach_the_output_layer(monkeypatch, changes):
    monkeypatch.setattr(output_layer, "FEWEST_ROWS", 1)  # so a chunk has 32 rows, as it has states
    run = InProcess(
        tiny("causal-lm", tie_word_embeddings=True) | changes, made_up_examples("causal-lm")
    )
    batch = next(run.data.steps(0, 1))[0].content
    whole = loss_and_gradients(run.task, run.model, batch)
    use_lean_output(run.model, in_chunks=True)
    layer = run.model.model.lm_head
    lean, rows = rows_of_logits(
        run.model, layer, lambda: loss_and_gradients(run.task, run.model, batch)
    )
    torch.testing.assert_close(lean, whole)
    assert sum(rows) == (batch["truth"] != -100).sum() > max(rows) == 32


@pytest.mark.parametrize("name", ["gpt2", "roberta"])
def test_plain_text_gives_the_same_gradients(monkeypatch, name):
    monkeypatch.setattr(output_layer, "FEWEST_ROWS", 50)
    workload = Workload(**GPT if name == "gpt2" else saved_model(name)[0])
    task, model = load_task(workload.task), model_for(workload, 300, (22,))
    batch = task.blank_batch(8, (22,), training=True)
    batch["tokens"] = torch.randint(5, 300, (8, 22))
    whole = loss_and_gradients(task, model, batch)
    use_lean_output(model, in_chunks=True)
    layer = model.model.get_output_embeddings()
    lean, rows = rows_of_logits(model, layer, lambda: loss_and_gradients(task, model, batch))
    torch.testing.assert_close(lean, whole)
    assert rows == ([50, 50, 50, 18] if name == "gpt2" else [8 * 3])


@pytest.mark.parametrize(
    ("kind", "is_plain"),
    [
        ("llama", True),
        ("qwen2", True),
        ("gpt2", True),
        ("opt", True),
        ("gemma2", False),
        ("cohere", False),
        ("granite", False),
    ],
)
def test_a_model_that_scales_or_caps_its_logits_keeps_its_own_way(kind, is_plain):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 300}
    sizes |= {"intermediate_size": 16, "num_key_value_heads": 2, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(kind, **sizes)
    assert ends_in_a_plain_layer(transformers.AutoModelForCausalLM.from_config(config)) == is_plain


@pytest.mark.parametrize("task", sorted(set(KINDS) - {"speech-recognition"}))
def test_a_step_on_real_tensors_reads_no_value(task):
    """transformers skips its reads for fake tensors, so a test on those would not see them."""
    reads = []

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, words=(), keys=None):
            if function.overloadpacket.__name__ in ("_local_scalar_dense", "nonzero", "equal"):
                reads.append(function)
            return function(*words, **keys or {})

    run = InProcess(tiny(task) | {"lora": {"rank": 2}}, made_up_examples(task))
    step = next(run.data.steps(0, 1))
    with Counting():
        run.trainer.backward(step)
    assert reads == []
