import pytest

from made_up import ONE_THREAD, RESNET, TWO_PROCESSES
from timetrial.common.errors import InputError
from timetrial.launch.resolve import run_config
from timetrial.measure.preflight import check_model
from timetrial.study.spec import Spec

DETECTOR = {"task": "detection", "backbone": "resnet18"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "resnt18"}, "w.model: timm has no model 'resnt18'. Did you mean 'resnet18'?"),
        (DETECTOR | {"model": "faster_rcnn"}, "w.model: unknown model 'faster_rcnn'. Did you mean"),
        (DETECTOR | {"model": "detr", "backbone": "resnet-18"}, "w.backbone: timm has no model"),
        (
            DETECTOR | {"model": "detr", "model_args": {"num_querys": 5}},
            "Did you mean 'num_queries'",
        ),
        (DETECTOR | {"model": "retinanet", "model_args": {"fpn_chanels": 8}}, "'fpn_channels'"),
        (
            {"task": "segmentation", "model": "resnet18"},
            "Choose from unet, deeplabv3plus, segformer",
        ),
        ({"task": "segmentation", "model": "unet", "model_args": {"wdth": 1}}, "wdth"),
        ({"task": "segmentation", "model": "segformer", "image_size": 50}, "image_size"),
        ({"model_args": {"wdth": 1}}, "wdth"),
        ({"batch_size": 2}, "w.batch_size: 'resnet18' fails at 32×32"),
    ],
)
def test_a_model_that_cannot_train_is_explained(settings, message):
    spec = Spec(
        workload_name="w",
        workload=RESNET | {"image_size": 32} | settings,
        target_name="t",
        target=TWO_PROCESSES if "batch_size" in settings else ONE_THREAD,
        runs_dir="runs",
    )
    with pytest.raises(InputError, match=r"^workloads\.w\.") as error:
        check_model(run_config(spec))
    assert message in str(error.value)
