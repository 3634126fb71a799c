"""The hook's clock against a made-up GPU, which finishes each step long after the host."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from made_up import save
from timetrial.measure.hook import steps as hook

SECOND_GPU = SimpleNamespace(type="cuda", index=1)


@pytest.mark.parametrize("most_events", [100, 3])
def test_step_ends_come_from_the_gpu_that_trains(monkeypatch, tmp_path, most_events):
    gpu = SimpleNamespace(milliseconds=0)

    class Event(SimpleNamespace):
        def record(self, stream):
            assert stream == ("stream of", SECOND_GPU)
            self.time = gpu.milliseconds

        def elapsed_time(self, later):
            return later.time - self.time

        def synchronize(self):
            pass

    torch, process = MagicMock(), MagicMock()
    torch.cuda.Event, torch.cuda.current_stream = Event, lambda device: ("stream of", device)
    process.settings = {"warmup_steps": 2, "steps": 99, "seconds": None, "profiled_steps": 0}
    process.settings |= {"thin_to": None, "seed": 1, "changes": [], "workers": 1, "has_gpu": True}
    torch.distributed.is_initialized.return_value = False
    process.torch.device_of.return_value = SECOND_GPU
    monkeypatch.setattr(hook, "CHANNEL", save(tmp_path / "steps", bytes(8)).parent)
    monkeypatch.setattr(hook, "MOST_CUDA_EVENTS", most_events)
    steps = hook.Steps(torch, process)
    for _ in range(2 + 5):  # and then the script ends, before its 99 steps
        gpu.milliseconds += 1000
        steps._count()
    steps._at_exit()

    ends = [end - steps.result["ends"][2] for end in steps.result["ends"][3:]]
    assert (ends[0], ends[-1]) == pytest.approx((1, 5))
    assert most_events == 3 or ends == pytest.approx([1, 2, 3, 4, 5])
    torch.cuda.synchronize.assert_called_once_with(SECOND_GPU)
