"""A GPU's memory, by the names that clusters give it."""

import pytest

from made_up import LAPTOP
from timetrial.planning.capacity import device_capacity
from timetrial.study.settings import Target


@pytest.mark.parametrize(
    ("keys", "gib"),
    [
        ({"gpu_product": "NVIDIA-A100-80GB-PCIe-MIG-1g.10gb"}, 10),
        ({"expect": "A100", "gpu_type": "a100_3g.20gb"}, 20),
        ({"expect": "A100 80GB MIG"}, None),
        ({"expect": "A100", "gpu_product": "NVIDIA-A100-SXM4-80GB"}, 80),
        ({"gpu_product": "NVIDIA-H100-NVL"}, 93),
        ({"gpu_product": "NVIDIA-GH200-480GB"}, 96),
        ({"gpu_product": "NVIDIA-GH200-144G-HBM3e"}, 140),
    ],
)
def test_a_name_gives_the_memory_of_the_slice_or_the_card(keys, gib):
    capacity = device_capacity(Target(device="cuda", **keys), LAPTOP)
    assert (capacity and capacity.gib) == gib
