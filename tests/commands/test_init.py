from pathlib import Path

import pytest

from made_up import save
from timetrial.commands.init import make_study_folder
from timetrial.common.errors import InputError


def test_init_overwrites_nothing():
    save("mine/config/config.yaml", "mine")
    with pytest.raises(InputError, match="exists already"):
        make_study_folder(Path("mine"))
    assert [path.name for path in Path("mine").rglob("*.*")] == ["config.yaml"]
