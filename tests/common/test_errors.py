"""A suggestion is what the user meant, or else there is none."""

import pytest

from timetrial.common.errors import InputError, suggest
from timetrial.study.fields import validated
from timetrial.study.tasks import TASKS
from timetrial.study.workload import Workload

CHOICES = [*TASKS, *Workload.model_fields]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("segmantaton", "segmentation"),
        ("BatchSize", "batch_size"),
        ("setps", "steps"),
        ("seq_len", "sequence_length"),
        ("num_train_epochs", "epochs"),
        ("speech", "speech-recognition"),
        ("object-detection", "detection"),
    ],
)
def test_a_misspelt_or_shortened_name_is_recognised(typed, meant):
    assert suggest(typed, CHOICES) == f"Did you mean '{meant}'?"


@pytest.mark.parametrize(
    "typed", ["generation", "regression", "augmentation", "eval_steps", "token-classification"]
)
def test_a_word_that_only_looks_alike_gets_the_whole_list(typed):
    assert suggest(typed, CHOICES) == f"Choose from {', '.join(CHOICES)}."


def test_another_tools_name_for_a_task_is_recognised():
    with pytest.raises(InputError, match="Did you mean 'causal-lm'"):
        validated(Workload, {"task": "generation", "model": "gpt2", "dataset": "d"})
