"""`fast_layers` against the libraries' own layers: the same outputs and gradients."""

from copy import deepcopy
from functools import partial

import pytest
import segmentation_models_pytorch as smp
import torch
from timm.layers import Conv2dSame
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from torchvision.ops import MultiScaleRoIAlign
from transformers.activations import NewGELUActivation

from timetrial.measure import products
from timetrial.measure.layers import use_fast_layers, use_original_layers

LAYOUTS = [torch.contiguous_format, torch.channels_last]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same_values(layer, inputs, call=lambda layer, inputs: layer(*inputs), tolerance=1e-4):
    """Returns the operators that only the fast layer used."""
    fast, found, used = deepcopy(layer), [], []
    use_fast_layers(fast, on_cpu=True)
    for each in (layer, fast):
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        call(each, leaves)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            output = call(each, leaves)
        loss = (output * torch.arange(output.numel()).sin().view(output.shape)).sum()
        wrt = [*leaves, *each.parameters()]
        found.append([output, *torch.autograd.grad(loss, wrt, materialize_grads=True)])
        used.append({event.key for event in profile.key_averages()})
    torch.testing.assert_close(*found, rtol=tolerance, atol=tolerance)
    assert list(fast.state_dict()) == list(layer.state_dict())
    return used[1] - used[0]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("options", "size", "is_product"),
    [
        ({"kernel_size": 3, "padding": 1}, (1, 1), True),
        ({"kernel_size": (5, 3), "padding": (2, 1), "stride": 2}, (1, 1), True),
        ({"kernel_size": 2, "padding": 1}, (1, 1), True),
        ({"kernel_size": 3, "padding": 2, "dilation": 2}, (1, 1), True),
        ({"kernel_size": 3, "padding": 1, "stride": 2, "bias": False}, (4, 3), True),
        ({"kernel_size": (3, 2), "dilation": (2, 1), "padding": (1, 0)}, (3, 4), True),
        ({"kernel_size": 1, "stride": 2}, (2, 2), True),
        ({"kernel_size": 3, "padding": 1}, (3, 3), False),
        ({"kernel_size": 3, "padding": 1, "groups": 2}, (2, 2), False),
        ({"kernel_size": 3, "padding": 1, "padding_mode": "reflect"}, (2, 2), False),
        ({"kernel_size": 3, "padding": "same"}, (2, 2), False),
    ],
)
def test_a_convolution_on_a_tiny_map(options, size, is_product, layout):
    conv = nn.Conv2d(4, 6, **options).to(memory_format=layout)
    images = torch.randn(3, 4, *size).to(memory_format=layout)
    assert ("aten::linear" in assert_same_values(conv, [images])) == is_product


def test_a_convolution_as_a_product_counts_the_same_flops():
    use_fast_layers(conv := nn.Conv2d(4, 6, 3, padding=1), on_cpu=True)
    with FlopCounterMode(display=False) as counter:
        conv(torch.randn(3, 4, 2, 2))
    assert counter.get_total_flops() == 2 * (3 * 2 * 2) * (6 * 4 * 3 * 3)


@pytest.mark.parametrize("levels", [1, 3])
@pytest.mark.parametrize("ratio", [1, 2, 0])
def test_roi_align_also_at_the_edges_and_for_an_image_without_boxes(levels, ratio):
    names = list("abc"[:levels])
    maps = [torch.randn(3, 5, 16 >> level, 24 >> level) for level in range(levels)]
    corners = torch.rand(40, 2) * 90 - 15
    boxes = torch.cat([corners, corners + torch.rand(40, 2) ** 2 * 80], 1).split([25, 0, 15])
    pooler = MultiScaleRoIAlign(names, (3, 4), ratio, canonical_scale=16, canonical_level=3)

    def pool(layer, inputs):
        features = {**dict(zip(names, inputs, strict=True)), "unused": torch.ones(3, 5, 1, 1)}
        return layer(features, list(boxes), [(64, 96)] * 3)

    assert ("aten::embedding_bag" in assert_same_values(pooler, maps, pool)) == (ratio > 0)


@pytest.mark.parametrize("backbone", ["mit_b0", "resnet18"])
@pytest.mark.parametrize("depth", [3, 5])
def test_segformers_decoder(backbone, depth):
    model = smp.Segformer(backbone, depth, None, decoder_segmentation_channels=8)
    features = model.encoder(torch.randn(2, 3, 64, 96))
    used = assert_same_values(model.decoder, features, lambda layer, x: layer(x), tolerance=2e-3)
    assert "aten::chunk" in used


@pytest.fixture
def by_onednn(monkeypatch):
    monkeypatch.setattr(products, "prefers_onednn", lambda: True)
    monkeypatch.setattr(products, "FEWEST_MULTIPLICATIONS", 1)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(6,), (5, 6), (2, 5, 6)])
def test_a_linear_layer_by_onednn(shape, bias, by_onednn):
    used = assert_same_values(nn.Linear(6, 7, bias), [torch.randn(shape)])
    assert "mkldnn::_linear_pointwise" in used


@pytest.mark.parametrize(
    "transform", [torch.vmap, partial(torch.compile, backend="eager", fullgraph=True)]
)
def test_a_transformed_linear_layer_keeps_torchs_own_product(transform, by_onednn):
    use_fast_layers(layer := nn.Linear(6, 7), on_cpu=True)
    rows = torch.randn(5, 6)
    torch.testing.assert_close(transform(layer)(rows), rows @ layer.weight.T + layer.bias)


def test_a_gradient_penalty_by_onednn(by_onednn):
    def penalty(layer, inputs):
        (slope,) = torch.autograd.grad(layer(*inputs).square().sum(), inputs, create_graph=True)
        return slope.square()

    assert assert_same_values(nn.Linear(6, 7), [torch.randn(6, 5).T], penalty)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_max_pooling_also_among_equal_values(layout):
    images = torch.randn(2, 5, 9, 8).relu().to(memory_format=layout)
    used = assert_same_values(nn.MaxPool2d(3, 2, 1, ceil_mode=True), [images])
    assert ("aten::clone" in used) == (layout == torch.contiguous_format)


def test_gpt2s_activation():
    assert "aten::gelu" in assert_same_values(NewGELUActivation(), [torch.linspace(-6, 6, 99)])


def test_a_subclass_keeps_its_own_forward_pass():
    class Doubled(nn.Conv2d):
        def forward(self, images):
            return 2 * super().forward(images)

    assert not assert_same_values(Doubled(2, 2, 1), [torch.randn(1, 2, 1, 1)])


def test_a_gpu_keeps_its_convolutions():
    use_fast_layers(conv := nn.Conv2d(2, 2, 1), on_cpu=False)
    assert conv.forward.__func__ is nn.Conv2d.forward


@pytest.mark.parametrize("kind", [nn.Conv2d, Conv2dSame])
def test_a_depthwise_convolution_is_computed_in_fp32_under_autocast(kind):
    conv, images = kind(8, 8, 3, groups=8), torch.randn(2, 8, 9, 9).bfloat16()
    exact = conv(images.float())
    use_fast_layers(conv, on_cpu=True)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(conv(images), exact.bfloat16())
    assert torch.equal(conv(images.float()), exact)


def test_flops_are_counted_on_the_original_layers():
    model, counts = smp.Segformer("mit_b0", encoder_weights=None), []
    for change in (
        id,
        lambda model: use_fast_layers(model, on_cpu=True),
        use_original_layers,
    ):
        change(model)
        with FlopCounterMode(display=False) as counter:
            model(torch.zeros(2, 3, 64, 64))
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[2] > counts[1]


def test_a_users_own_depthwise_convolution_is_left_alone():
    class Partial(nn.Conv2d):
        def forward(self, images):
            return super().forward(images), "mask"

    use_fast_layers(conv := Partial(4, 4, 1, groups=4), on_cpu=True)
    with torch.autocast("cpu", torch.bfloat16):
        assert conv(torch.zeros(1, 4, 3, 3))[1] == "mask"
