"""Reading traces and comparing two. The figures for the real ones are from their SOURCE.md."""

import csv
import gzip
import json
from pathlib import Path

import pytest

from made_up import save
from running import command
from timetrial.analysis.differences import Step, difference_rows
from timetrial.common.errors import InputError
from timetrial.traces import reading
from timetrial.traces.intervals import clock_of, union, without
from timetrial.traces.kinds import EARLIER, kind_of
from timetrial.traces.profile import MOST_OPERATORS, profile_of

FLASH = "aten::_flash_attention_forward"


def microseconds(profile):
    return {each.name: round(each.seconds * profile.steps * 1e6) for each in profile.operators}


@pytest.mark.parametrize(
    ("name", "steps", "device_time", "parts"),
    [
        ("bert-h100", 1, 309, {"aten::addmm": 198, FLASH: 37}),
        ("bert-mi300", 1, 391, {"aten::addmm": 174, FLASH: 114}),
        ("qwen-h100", 1, 45_647, {EARLIER: 13_742}),
        ("qwen-mi300", 1, 43_063, {EARLIER: 13_319}),
        ("resnet-training-mi300", 3, 100_230, {"record_param_comms": 35_039, EARLIER: 31_834}),
    ],
)
def test_the_real_traces_give_their_known_figures(samples, name, steps, device_time, parts):
    profile = profile_of(samples / f"gpu_traces/{name}.json.gz")
    assert (profile.steps, round(profile.device_seconds * steps * 1e6)) == (steps, device_time)
    assert parts.items() <= microseconds(profile).items()
    kernels = sum(each.seconds for each in profile.operators if each.kind != "idle")
    # Of 47,200 µs of communication. The figure is from marking a grid of 0.1 µs.
    hidden = (47_200 - 35_039) / 3e6 if "record_param_comms" in parts else 0
    assert kernels + hidden == pytest.approx(profile.device_seconds, rel=1e-4)


def explained(samples, old, new):
    traces = (samples / f"gpu_traces/{name}.json.gz" for name in (old, new))
    output = command("timetrial", "explain", "--csv", "out.csv", *traces).stdout
    return output, list(csv.DictReader(Path("out.csv").read_text().splitlines()))


def test_the_bert_pair_is_bound_by_the_host_and_differs_most_in_attention(samples):
    output, rows = explained(samples, "bert-h100", "bert-mi300")
    assert "The 419 µs that a step gained are the host's" in output
    assert "The host is the limit, so a faster GPU will not help." in output
    assert f"Among the kernels, the largest difference is in {FLASH} (attention" in output
    for column, step in {"baseline_seconds_per_step": 4426, "seconds_per_step": 4007}.items():
        assert round(sum(float(row[column]) for row in rows) * 1e6) == step


def test_a_device_that_runs_behind_the_host_is_a_doubt(samples):
    output, rows = explained(samples, "qwen-h100", "qwen-mi300")
    assert "the device ran behind the host" in output
    assert "host is the limit" not in output
    assert round(sum(float(row["difference"]) for row in rows) * 1e6) == -4412


def event(name, start, length, category="cpu_op", thread=1, **facts):
    times = {"ts": start, "dur": length, "args": {k.replace("_", " "): v for k, v in facts.items()}}
    return {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": thread, **times}


def step(number, start, length):
    return event(f"ProfilerStep#{number}", start, length, "user_annotation")


def made_up_profile(*events):
    return profile_of(save("trace.json", {"traceEvents": list(events)}))


def test_on_a_cpu_each_operator_has_its_own_time_and_its_backward_pass_the_same_module():
    backward = "autograd::engine::evaluate_function: MmBackward0"
    profile = made_up_profile(
        step(1, 0, 10_000),
        event("enumerate(DataLoader)#_Iter.__next__", 0, 1000, "user_annotation"),
        event("aten::stack", 100, 500),
        event("nn.Module: Block_3", 1000, 4000, "python_function"),
        event("nn.Module: Linear_7", 1000, 2000, "python_function"),
        event("aten::linear", 1000, 2000, Sequence_number=5),
        event("aten::mm", 1100, 1800),
        event("<built-in function sleep>", 3000, 1500, "python_function"),
        event(backward, 5000, 3000, Sequence_number=5),
        event("aten::mm", 5000, 3000),
        event("gloo:all_reduce", 7000, 1700, "user_annotation", thread=2),
        event("Optimizer.step#SGD.step", 9000, 1000, "user_annotation"),
        event("aten::add_", 9100, 400),
        step(2, 10_000, 50),  # the profiler marks one more after a loop's last
    )
    assert microseconds(profile) == {
        "aten::mm": 4800,
        "sleep()": 1500,
        "(Python, outside any operator)": 1400,
        "(waiting for input)": 1000,
        "(waiting for communication)": 700,
        "aten::add_ (in the optimiser)": 400,
        "aten::linear": 200,
    }
    assert profile.operators[0].modules == {"Block > Linear": 0.0048}


def on_a_gpu(*operators):
    """Each operator launches one kernel, and they run one after another."""
    events = [step(1, 0, 1000), event("enumerate(DataLoader)#", 900, 100, "user_annotation")]
    start = 0
    for number, (name, kernel, length) in enumerate(operators, 1):
        ids = {"External_id": number, "correlation": 100 + number}
        if name:
            events.append(event(name, number, 1, **ids))
        events.append(event("cudaLaunchKernel", number, 1, "cuda_runtime", **ids))
        events.append(event(kernel, start, length, "kernel", **ids))
        start += length
    return Step(made_up_profile(*events), 0.001)


def test_a_kernel_that_repeats_its_launchs_number_goes_to_the_operator_around_the_launch():
    ids = {"External_id": 2, "correlation": 2}
    profile = made_up_profile(
        event("ProfilerStep#1", 0, 1000, "Operator"),  # its category before torch 1.12
        event("aten::mm", 0, 100, External_id=1),
        event("cudaLaunchKernel", 10, 5, "cuda_runtime", **ids),
        event("aten::view", 100, 100, External_id=2),
        event("gemm", 0, 150, "kernel", **ids),
    )
    assert microseconds(profile) == {
        "aten::mm": 150,
        "(device idle, host in operators)": 50,
        "(device idle, host in Python)": 800,
    }


def test_a_host_that_runs_ahead_leaves_the_step_to_the_device():
    def queued(microseconds, host):
        events = [step(1, 0, host)]
        for number in range(1, 6):
            ids = {"External_id": number, "correlation": number}
            events.append(event("aten::mm", 10 * number, 5, **ids))
            events.append(event("cudaLaunchKernel", 10 * number, 1, "cuda_runtime", **ids))
            events.append(event("sgemm", number * microseconds, microseconds, "kernel", **ids))
        profile = made_up_profile(*events)
        return Step(profile, profile.seconds)

    first = difference_rows(queued(12_000, host=80_000), queued(20_000, host=20_000))[0]
    assert (first["operator"], first["difference"]) == ("aten::mm", pytest.approx(-0.04))
    assert queued(20_000, host=20_000).seconds == pytest.approx(0.1)


def test_only_the_communication_that_compute_does_not_hide_counts():
    profile = made_up_profile(
        step(1, 0, 1000),
        event("sgemm", 0, 800, "kernel"),
        event("ncclDevKernel_AllReduce", 300, 700, "kernel", thread=2),
    )
    assert microseconds(profile) == {"sgemm": 800, "ncclDevKernel_AllReduce": 200}


def test_a_fused_kernel_is_not_taken_for_the_product_that_came_before_it():
    assert kind_of("triton_poi_fused_convolution_relu_3") == "elementwise"
    assert kind_of("triton_poi_fused_addmm_gelu_7") == "elementwise"
    assert kind_of("triton_per_fused_addmm_native_layer_norm_1") == "normalisation"
    assert kind_of("triton_tem_fused_addmm_2") == "matrix products"


def test_the_passes_in_an_optimisers_closure_are_not_the_optimisers():
    profile = made_up_profile(
        event("Optimizer.step#SGD.step", 0, 1000, "user_annotation"),
        event("aten::mm", 0, 300),
        event("autograd::engine::evaluate_function: MmBackward0", 300, 600),
        event("aten::mm", 300, 600),
        event("aten::add_", 900, 100),
    )
    assert microseconds(profile) == {"aten::mm": 900, "aten::add_ (in the optimiser)": 100}


def test_an_operator_keeps_its_match_when_its_kind_changes():
    old = on_a_gpu(("aten::bmm", "gemm", 500))
    new = on_a_gpu(("aten::bmm", "gemm", 500), ("aten::_softmax", "k", 5), ("aten::sort", "k", 90))
    assert difference_rows(new, old)[0]["operator"] == "aten::sort"


def test_operators_are_matched_across_vendors_and_compilation_by_their_kind():
    old = on_a_gpu(
        ("aten::cudnn_convolution", "sm90_xmma_fprop", 300),
        ("aten::add", "elementwise_kernel", 100),
        ("aten::gelu", "elementwise_kernel", 150),
        ("aten::mm", "gemm", 200),
    )
    new = on_a_gpu(
        ("aten::miopen_convolution", "igemm_fwd", 400),
        ("triton_poi_fused_add_gelu_12", "triton_poi_fused_add_gelu_12", 50),
        (None, "void cutlass::gemm_kernel<float>(Params)", 210),  # as from a CUDA graph
        ("aten::sort", "radix_sort", 30),
    )
    rows = difference_rows(new, old)
    assert [(row["operator"], round(row["difference"] * 1e6)) for row in rows] == [
        ("convolutions (aten::miopen_convolution for aten::cudnn_convolution)", 100),
        ("(device idle, host in Python)", 60),
        ("aten::sort", 30),
        ("matrix products (cutlass::gemm_kernel for aten::mm)", 10),
        ("(device idle, waiting for input)", 0),
        ("elementwise (triton_poi_fused_add_gelu for aten::gelu and 1 more)", -200),
        ("(the rest)", 0),
    ]


@pytest.mark.parametrize(
    ("kind", "names"),
    {
        "matrix products": "aten::addmm aten::_scaled_mm aten::bmm Cijk_Alik triton_tem_fused_mm",
        "convolutions": "aten::mkldnn_convolution aten::convolution_backward aten::conv2d",
        "attention": "aten::_efficient_attention_backward flash_attn::_flash_attn_forward",
        "normalisation": "aten::miopen_batch_norm triton_per_fused_native_layer_norm_backward",
        "optimiser": "aten::_fused_adamw_ aten::_foreach_mul_",
        "communication": "ncclDevKernel_AllReduce c10d::allgather_ record_param_comms",
        "copies": "aten::copy_ Memcpy",
        "elementwise": "aten::mul aten::gelu_backward aten::relu_",
        "other": "aten::sort aten::upsample_bilinear2d aten::_convert_indices aten::cummax",
    }.items(),
)
def test_an_operator_has_its_kind(kind, names):
    assert {kind_of(name) for name in names.split()} == {kind}


def test_a_profile_is_bounded_and_still_adds_up():
    profile = made_up_profile(*(event(f"mine::op{n}", 10 * n, 1 + n / 100) for n in range(500)))
    assert len(profile.operators) == MOST_OPERATORS + 1
    assert sum(each.seconds for each in profile.operators) == pytest.approx(profile.seconds)
    assert (profile.steps, profile.marked_by) == (1, "nothing")


TRACE = json.dumps(
    {"traceEvents": [event("aten::mm", n, 1, Dims=[[1]]) for n in range(50)]}
).encode()


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + TRACE + b"\r\n",
        gzip.compress(TRACE),
        TRACE.removeprefix(b'{"traceEvents": ')[:-1],
        TRACE.replace(b"Dims", b"\xff\xfe"),
        TRACE.replace(b"cpu_op", b"Operator"),
    ],
    ids=["mark", "gzipped", "bare list", "stray bytes", "old torch"],
)
def test_other_forms_of_a_trace_read_alike(content):
    assert microseconds(profile_of(save("trace", content))) == {"aten::mm": 50}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TRACE[:-100], "cut short"),
        (TRACE[:-2], "cut short"),
        (gzip.compress(TRACE)[:-20], "cut short"),
        (TRACE.replace(b"7,", b"7,,"), "its JSON is damaged"),
        (b"", "not a trace"),
        (b"step,loss", "not a trace"),
        (b'{"format": 1}', "not a trace"),
        (b'{"traceEvents": []}', "holds no operator"),
        (b'{"traceEvents": [{"ph": "X", "cat": "cpu_op"}]}', "not a trace"),
        (gzip.compress(TRACE + b" " * 2**22), "over the limit"),
    ],
    ids=range(10),
)
def test_a_file_that_cannot_be_read_is_named(content, message, monkeypatch):
    monkeypatch.setattr(reading, "LARGEST_TRACE", 2**21)
    with pytest.raises(InputError, match=f"trace.json: .*{message}"):
        profile_of(save("trace.json", content))


def test_intervals_are_joined_and_cut():
    joined = union([(5, 9), (0, 2), (1, 3), (12, 20)])
    assert without(joined, [(1, 2), (8, 13), (19, 30)]) == [(0, 1), (2, 3), (5, 8), (13, 19)]
    assert list(map(clock_of(joined), (-1, 2, 4, 6, 99))) == [0, 2, 3, 4, 15]
