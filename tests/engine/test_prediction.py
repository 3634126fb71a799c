"""On a cluster, memory is predicted before a job holds its GPU."""

import pytest

from made_up import ONE_THREAD, TINY_VIT
from running import in_each_rank, run, write_spec
from timetrial.running.inputs import with_prepared_data
from timetrial.running.prediction import with_predictions
from timetrial.study.spec import read_spec

pytestmark = pytest.mark.slow


def test_a_prediction_that_was_made_ahead_is_recorded_and_not_made_again():
    files = {
        "first": write_spec(TINY_VIT, {"device": "cuda"}, probes=True),
        "second": write_spec(TINY_VIT, {"device": "cuda"}, probes=True, repeat=2),
        "cpu": write_spec(TINY_VIT, ONE_THREAD, probes=True),
    }
    prepared = [with_prepared_data(read_spec(file)) for file in files.values()]
    specs = dict(zip(files, with_predictions(prepared), strict=True))
    assert [name for name, spec in specs.items() if spec.predicted] == ["first"]
    peak, host = specs["first"].predicted

    broken = "from timetrial.measure.probes import throughput; throughput.predict = planted()"
    record = run(TINY_VIT, ONE_THREAD, in_each_rank(broken), probes=True, predicted=[peak, host])
    assert record.probes.predicted_host_bytes == host
    assert peak > 4 * 4 * record.effective.parameters  # weights, gradients and AdamW's two states
