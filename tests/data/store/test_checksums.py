import os
from pathlib import Path

import pytest

import made_up
from made_up import class_folders, flip_a_bit
from timetrial.data.store.decoding import decoded_for, write_decoded
from timetrial.study.recipe import Recipe
from timetrial.study.workload import Workload


@pytest.mark.parametrize("name", ["train.blobs", "val.npz", "manifest.json", "decoded/8x8/images"])
@pytest.mark.parametrize("damage", [flip_a_bit, Path.unlink, lambda path: os.truncate(path, 10)])
def test_a_damaged_store_is_made_again(name, damage):
    class_folders("pets", {"train": {"cat": 6, "dog": 6}, "val": {"cat": 2, "dog": 2}})

    def files():
        (found := made_up.source("pets", "labels")).verified(print)
        write_decoded(decoded_for(Workload(**made_up.RESNET, image_size=8), Recipe(), found.store))
        return found.store, (found.store / name).read_bytes()

    store, whole = files()
    damage(store / name)
    assert files() == (store, whole)
