import pytest

from timetrial.common.files import PACKAGE
from timetrial.study.modalities import Images, Text
from timetrial.study.tasks import METRICS, TASKS
from timetrial.tasks.base import ExampleTask, ImageTask, TextTask, load_task


def test_the_table_and_the_task_files_agree():
    files = {path.stem.replace("_", "-") for path in PACKAGE.glob("tasks/[a-z]*.py")}
    assert set(TASKS) == files - {"base"}
    for name, task in TASKS.items():
        assert task.metric in METRICS
        base = {Images: ImageTask, Text: TextTask}.get(type(task.modality), ExampleTask)
        assert base in type(load_task(name)).__mro__


@pytest.mark.parametrize(
    ("metric", "better", "worse"), [("top1", 0.6, 0.4), ("perplexity", 0.4, 0.6), ("wer", 0.4, 0.6)]
)
def test_a_goal_is_reached_in_the_metrics_own_direction(metric, better, worse):
    assert [METRICS[metric].reaches(value, 0.5) for value in (better, 0.5, worse)] == [
        True,
        True,
        False,
    ]
