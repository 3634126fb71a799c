"""The real records of an H200 still count for their study, and agree with published FLOPs."""

import pytest

from timetrial.common.files import PROJECT
from timetrial.records.matching import all_matching
from timetrial.records.store import read_records
from timetrial.study.loading import load_study


def test_the_h200s_records_count_for_their_study():
    study = load_study([PROJECT / "config/h200.yaml"])
    records = all_matching(study, read_records(PROJECT / "results/h200/runs").live)
    assert len({record.cell for record in records}) == 10
    for record in records:
        assert record.clocks.train_by_events == pytest.approx(record.clocks.train, rel=0.02)
        if record.workload == "resnet50":  # torchvision gives 4.089 GMACs
            assert record.probes.forward_flops_per_sample == pytest.approx(2 * 4.089e9, rel=0.01)
