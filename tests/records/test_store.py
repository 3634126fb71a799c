import json
import os
import shutil
from pathlib import Path

import pytest

import made_up
from timetrial.common.errors import InputError
from timetrial.common.files import PROJECT
from timetrial.records.format import FORMAT
from timetrial.records.store import read_record, read_records, retire, write_record
from timetrial.study.recipe import Recipe
from timetrial.study.settings import Dataset, Target
from timetrial.study.spec import fingerprint
from timetrial.study.workload import Workload

FIXTURES = PROJECT / "tests" / "fixtures"


@pytest.fixture
def saved():
    study = made_up.study()
    record = made_up.record(study)
    return record, read_records(study.runs_dir).paths[record.run_id]


def holds(whole, part):
    if not isinstance(part, dict):
        return whole == part
    return all(key in whole and holds(whole[key], value) for key, value in part.items())


@pytest.mark.parametrize("name", ["first-release", *(f"format-{n + 1}" for n in range(FORMAT))])
def test_a_real_record_of_each_format_opens_whole(name):
    record = read_record(path := FIXTURES / f"record-{name}.json")
    stored = json.loads(path.read_text())
    stored.pop("checksum", None)
    assert holds(record.model_dump(mode="json"), stored)
    # The other was measured before the first release, and was already stale then.
    assert record.protocol == (1 if name == "first-release" else None)
    settings = record.settings
    assert record.fingerprint == fingerprint(
        Workload(**settings["workload"]),
        Target(**settings["target"]),
        Recipe(**settings["recipe"]),
        Dataset(**settings["dataset"]),
        record.purpose,
    )


def test_the_path_names_the_run(saved):
    record, path = saved
    name = f"{record.fingerprint}-r1-{record.run_id}.json"
    assert path == Path("results/made-up/runs/net/slow/tuned") / name


@pytest.mark.parametrize("hard_links", [True, False])
def test_a_record_is_never_overwritten(saved, monkeypatch, hard_links):
    record, path = saved
    if not hard_links:
        monkeypatch.setattr(os, "link", lambda *_: os.close(-1))
    with pytest.raises(FileExistsError):
        write_record(record.model_copy(update={"samples": 1}), path)
    write_record(record, path.with_name("new.json"))
    assert read_record(path) == record
    assert {file.name for file in path.parent.iterdir()} == {path.name, "new.json"}


def test_a_record_survives_a_formatter_and_an_edit_that_removes_its_checksum(saved):
    record, path = saved
    values = json.loads(
        path.read_text(), parse_float=lambda t: float(t) if float(t) % 1 else int(float(t))
    )
    path.write_bytes(json.dumps(values, indent=4, sort_keys=True).replace("\n", "\r\n").encode())
    assert read_record(path) == record
    del values["checksum"]
    path.write_text(json.dumps(values | {"samples": 7}))
    assert read_record(path).samples == 7


def test_a_copy_counts_once_and_is_retired_with_its_original(saved):
    record, path = saved
    shutil.copy(path, path.with_name(f"{path.stem} copy.json"))
    made_up.save(path.with_name(f"._{path.name}"), "left by macOS")
    stored = read_records(Path("results"))
    assert (stored.live, stored.damaged) == ([record], [])
    retire(path)
    stored = read_records(Path("results"))
    assert (stored.live, stored.retired) == ([], [record])


@pytest.mark.parametrize(
    "damage",
    [
        lambda t: t[:100],
        lambda t: "[]",
        lambda t: t.replace("10.0", "0"),
        lambda t: t.replace("10.0", "18.0"),
    ],
)
def test_a_damaged_record_is_named_and_left_alone(saved, damage):
    path = saved[1]
    path.write_text(damage(path.read_text()))
    stored = read_records(Path("results"))
    assert (stored.live, stored.damaged) == ([], [path])


def test_a_record_from_a_later_version_asks_for_an_upgrade(saved):
    made_up.save(saved[1], {"format": FORMAT + 1})
    with pytest.raises(InputError, match="Upgrade timetrial"):
        read_records(Path("results"))


def test_linked_folders_are_followed_and_a_broken_link_is_named(saved):
    record, path = saved
    runs = path.parents[3]
    path.parent.symlink_to(path.parent.rename("elsewhere").absolute())
    Path("elsewhere/loop").symlink_to(runs.absolute())
    assert [each.run_id for each in read_records(runs).live] == [record.run_id]
    Path("elsewhere").rename("gone")
    with pytest.raises(InputError, match=f"{path.parent.name} cannot be read"):
        read_records(runs)


def test_two_different_files_of_one_run_are_both_named(saved):
    record, path = saved
    write_record(record.model_copy(update={"samples": 1}), path.with_name("other.json"))
    with pytest.raises(InputError, match=r"other\.json.* the same run, but differ"):
        read_records(path.parent)


@pytest.mark.parametrize("field", ["effective", "settings"])
def test_a_record_with_an_empty_part_counts_as_damaged(saved, field):
    _, path = saved
    path.write_text(json.dumps(json.loads(path.read_text()) | {field: {}, "checksum": None}))
    assert read_records(path.parent).damaged == [path]


def test_a_read_only_folder_is_refused_before_anything_is_written(saved, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write anywhere
    with pytest.raises(InputError, match="is read-only"):
        retire(saved[1])
