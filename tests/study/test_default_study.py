"""Which study a plain `snakemake --cores all` runs."""

from pathlib import Path

import pytest

from made_up import LAPTOP, SERVER, save
from timetrial.commands.init import make_study_folder
from timetrial.common.errors import InputError
from timetrial.planning.targets import with_targets
from timetrial.records.store import StoredRecords
from timetrial.study import loading


@pytest.fixture
def with_gpus(monkeypatch):
    monkeypatch.setattr(loading, "this_machine", lambda: SERVER)
    make_study_folder(Path())


@pytest.mark.usefixtures("with_gpus")
def test_a_machine_with_gpus_compares_them_on_full_sized_models():
    """If this fails after an edit of config/config.yaml, update DEMONSTRATION."""
    study = loading.load_study([], {"measure": "vit"})
    assert (study.name, study.workloads["vit"].image_size) == ("gpu", (224, 224))
    targets = with_targets(study, StoredRecords(), SERVER).targets
    assert [(each.device, each.processes) for each in targets.values()] == [
        ("cuda", 1),
        ("cuda", 4),
    ]
    with pytest.raises(InputError, match="this study needs a GPU"):
        with_targets(study, StoredRecords(), LAPTOP)


@pytest.mark.usefixtures("with_gpus")
@pytest.mark.parametrize("use", ["edited", "measured"])
def test_a_default_study_that_the_user_has_used_stays(use):
    file = Path("config/config.yaml")
    if use == "edited":
        save(file, file.read_text().replace("repeats: 3", "repeats: 4"))
    else:
        Path("results/default/runs").mkdir(parents=True)
    assert loading.load_study([]).name == "default"
